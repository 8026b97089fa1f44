"""Turn the start of each string into a number that sorts as the string does."""

import numpy as np

from mpilb.kernels.jit import Bytes, In, Int64s, UInt64s, kernel
from mpilb.kernels.machine import index, load_word


@kernel
def first_words(offsets: In[Int64s], text: In[Bytes], words: UInt64s) -> None:
    """Each string's first eight bytes, padded with zeros, the first in the lowest bits."""
    for row in range(len(words)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        if length >= 8:
            words[row] = load_word(text, start)
        else:
            words[row] = 0
            for at in range(length):
                words[row] |= np.uint64(text[index(start + at)]) << np.uint64(8 * at)
