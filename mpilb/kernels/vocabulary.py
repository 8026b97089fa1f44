"""Number distinct strings in the order in which they first appear."""

from typing import NamedTuple

import numpy as np

from mpilb.kernels.hashing import hash_bytes
from mpilb.kernels.jit import Bytes, In, Int32s, Int64s, UInt32s, UInt64s, kernel, routine
from mpilb.kernels.machine import index, load_word, low_bits, prefetch, scatter, signed
from mpilb.kernels.strings import same_bytes

_INLINE_BYTES = 7
_HASHED = np.uint64(0xFF << 56)
_SLOTS_PER_NAME = 4
_FIRST_SLOT_BITS = 10
_AHEAD = 16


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
    return hash_bytes(text, start, length, np.uint64(0)) | _HASHED


@routine
def _spells(vocabulary: Vocabulary, name: int, text: Bytes, start: int, length: int) -> bool:
    known = signed(vocabulary.offsets[index(name)])
    known_length = vocabulary.offsets[index(name + 1)] - known
    return bool(known_length == length and same_bytes(vocabulary.text, known, text, start, length))


@routine
def _double_slots(vocabulary: Vocabulary, names: int, bits: int) -> None:
    for slot in range(1 << bits):
        vocabulary.slots[slot] = 0
    for name in range(names):
        prefetch(vocabulary.slots, scatter(vocabulary.keys[min(name + _AHEAD, names - 1)], bits))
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


@routine
def _number(vocabulary: Vocabulary, key: np.uint64, text: Bytes, start: int, length: int) -> int:
    bits = vocabulary.size[1]
    slot = scatter(key, bits)
    while True:
        name = signed(vocabulary.slots[index(slot)]) - 1
        if name < 0:
            return _add(vocabulary, slot, key, text[start : start + length])
        if vocabulary.keys[index(name)] == key and (
            length <= _INLINE_BYTES or _spells(vocabulary, name, text, start, length)
        ):
            return name
        slot = (slot + 1) & low_bits(bits)


@routine
def _span(edges: UInt32s, token: int) -> tuple[int, int]:
    start = signed(edges[index(2 * token)])
    return start, edges[index(2 * token + 1)] - start


@routine
def _likely_name(vocabulary: Vocabulary, key: np.uint64) -> int:
    return max(signed(vocabulary.slots[index(scatter(key, vocabulary.size[1]))]) - 1, 0)


@kernel
def number_tokens(
    vocabulary: Vocabulary, text: In[Bytes], edges: In[UInt32s], numbers: UInt32s
) -> None:
    """Look up or add as many tokens as `numbers` holds. The text needs 8 bytes of slack."""
    for token in range(len(numbers)):
        start, length = _span(edges, token)
        numbers[token] = _number(vocabulary, _key_of(text, start, length), text, start, length)


@kernel
def number_among_many(
    vocabulary: Vocabulary,
    text: In[Bytes],
    edges: In[UInt32s],
    order: UInt32s,
    keys: UInt64s,
    numbers: UInt32s,
) -> None:
    """The same, in another order, for a vocabulary that outgrows the processor's cache.

    Short tokens go first, so that branches on the length are predictable, and each step of a
    lookup is prefetched. `order` and `keys` are room to work in.
    """
    short, last = 0, len(numbers) - 1
    long = last
    for token in range(len(numbers)):
        is_short = _span(edges, token)[1] <= _INLINE_BYTES
        order[index(short)] = order[index(long)] = token
        short, long = short + is_short, long - 1 + is_short
    for place in range(len(numbers)):
        start, length = _span(edges, order[place])
        keys[place] = _key_of(text, start, length)
    for place in range(len(numbers)):
        far = keys[index(min(place + 3 * _AHEAD, last))]
        prefetch(vocabulary.slots, scatter(far, vocabulary.size[1]))
        nearer = _likely_name(vocabulary, keys[index(min(place + 2 * _AHEAD, last))])
        prefetch(vocabulary.keys, nearer)
        if place >= short:
            prefetch(vocabulary.offsets, nearer)
            near = _likely_name(vocabulary, keys[index(min(place + _AHEAD, last))])
            prefetch(vocabulary.text, vocabulary.offsets[index(near)])
        start, length = _span(edges, order[place])
        numbers[index(order[place])] = _number(vocabulary, keys[place], text, start, length)
