"""Hash strings and words. The values are the same on every rank and in every run."""

import numpy as np

from mpilb.kernels.jit import Bytes, routine
from mpilb.kernels.machine import index, load_word


@routine
def mix(word: np.uint64) -> np.uint64:
    """A bijection in which every bit of the result depends on every bit of the word."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@routine
def hash_bytes(text: Bytes, start: int, length: int, seed: np.uint64) -> np.uint64:
    """Reads no byte outside the string."""
    state = np.uint64(length)
    if length < 8:
        for at in range(length):
            state = state << np.uint64(8) | np.uint64(text[index(start + at)])
        return mix(state + seed)
    state = mix(state + seed)  # or the length and the first byte could cancel, whatever the seed
    for at in range(0, length - 8, 8):
        state = mix(state + load_word(text, start + at))
    return mix(state + load_word(text, start + length - 8))
