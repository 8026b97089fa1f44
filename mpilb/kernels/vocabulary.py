"""Number distinct strings in the order in which they first appear."""

from typing import NamedTuple

import numpy as np

from mpilb.kernels.hashing import hash_bytes
from mpilb.kernels.jit import Bytes, In, Int32s, Int64s, UInt32s, UInt64s, kernel, routine
from mpilb.kernels.machine import index, load_word, low_bits, scatter, signed

_INLINE_BYTES = 7
_HASHED = np.uint64(0xFF << 56)
_SLOTS_PER_NAME = 4
_FIRST_SLOT_BITS = 10


class Vocabulary(NamedTuple):
    """An open hash table. The names are laid out as Arrow lays out strings."""

    size: Int64s  # the number of names, and the base-2 logarithm of the number of slots in use
    slots: UInt32s  # a name's number plus one
    keys: UInt64s  # a short name itself, with its length; a long name's hash
    offsets: Int32s
    text: Bytes


def empty_vocabulary(most_names: int, most_bytes: int) -> Vocabulary:
    """Room for the worst case, of which only the pages that get used become resident."""
    most_slot_bits = max(_FIRST_SLOT_BITS, (_SLOTS_PER_NAME * most_names).bit_length())
    vocabulary = Vocabulary(
        size=np.array([0, _FIRST_SLOT_BITS]),
        slots=np.empty(1 << most_slot_bits, np.uint32),
        keys=np.empty(most_names, np.uint64),
        offsets=np.empty(most_names + 1, np.int32),
        text=np.empty(most_bytes, np.uint8),
    )
    vocabulary.slots[: 1 << _FIRST_SLOT_BITS] = vocabulary.offsets[0] = 0
    return vocabulary


@routine
def _key_of(text: Bytes, start: int, length: int) -> np.uint64:
    if length <= _INLINE_BYTES:
        return load_word(text, start) & np.uint64(low_bits(8 * length)) | np.uint64(length << 56)
    return hash_bytes(text, start, length) | _HASHED


@routine
def _spells(vocabulary: Vocabulary, name: int, text: Bytes, start: int, length: int) -> bool:
    """Compare with a long name, word by word. The last two words may overlap."""
    known = signed(vocabulary.offsets[index(name)])
    if vocabulary.offsets[index(name + 1)] - known != length:
        return False
    for at in range(0, length - 8, 8):
        if load_word(vocabulary.text, known + at) != load_word(text, start + at):
            return False
    last = length - 8
    return bool(load_word(vocabulary.text, known + last) == load_word(text, start + last))


@routine
def _double_slots(vocabulary: Vocabulary, names: int, bits: int) -> None:
    for slot in range(1 << bits):
        vocabulary.slots[slot] = 0
    for name in range(names):
        slot = scatter(vocabulary.keys[name], bits)
        while vocabulary.slots[slot]:
            slot = (slot + 1) & low_bits(bits)
        vocabulary.slots[slot] = name + 1


@routine
def _add(vocabulary: Vocabulary, slot: int, key: np.uint64, spelling: Bytes) -> int:
    name, bits = vocabulary.size[0], vocabulary.size[1]
    start = vocabulary.offsets[name]
    for at in range(len(spelling)):
        vocabulary.text[index(start + at)] = spelling[at]
    vocabulary.offsets[name + 1], vocabulary.keys[name] = start + len(spelling), key
    vocabulary.size[0] = vocabulary.slots[slot] = name + 1
    if _SLOTS_PER_NAME * (name + 1) >= 1 << bits:
        vocabulary.size[1] += 1
        _double_slots(vocabulary, name + 1, bits + 1)
    return signed(name)


@kernel
def number_tokens(
    vocabulary: Vocabulary, text: In[Bytes], edges: In[UInt32s], numbers: UInt32s
) -> None:
    """Look up or add as many tokens as `numbers` holds. The text needs 8 bytes of slack."""
    slots, keys = vocabulary.slots, vocabulary.keys
    bits = vocabulary.size[1]
    for token in range(len(numbers)):
        start = signed(edges[index(2 * token)])
        length = edges[index(2 * token + 1)] - start
        key = _key_of(text, start, length)
        slot = scatter(key, bits)
        while True:
            name = signed(slots[index(slot)]) - 1
            if name < 0:
                name = _add(vocabulary, slot, key, text[start : start + length])
                bits = vocabulary.size[1]
                break
            if keys[index(name)] == key and (
                length <= _INLINE_BYTES or _spells(vocabulary, name, text, start, length)
            ):
                break
            slot = (slot + 1) & low_bits(bits)
        numbers[token] = name
