"""Find which rows of a join's build side have a key."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.arrays.columns import Strings
from mpilb.errors import JobError
from mpilb.operators.keys import Keys

_SLOTS_PER_ROW, _LEAST_SLOTS_PER_ROW = 2, 1.3
_MOST_PLACES_PER_ROW = 8
_BLOCK_ROWS = 1024
_MOST_SEEDS = 20


class Matches(NamedTuple):
    """For each probe row: the last of its matches, and how many it has."""

    last_rows: np.ndarray
    counts: np.ndarray


class Run(NamedTuple):
    """Pairs, by the numbers of their rows."""

    probe_rows: np.ndarray
    build_rows: np.ndarray
    next_row: int | None  # of the probe side, unless these end among one row's matches


class KeyTable:
    """Unique whole numbers that lie close together, as ids do, are their own places in an array.

    Other keys go into a hash table. Its seed is one with which no two of them have the same hash,
    so a probe has at most one key to be compared with.
    """

    def __init__(self) -> None:
        self._earlier = np.empty(0, np.int32)  # for each row, the one before it with the same key
        self._known: Keys | None = None  # where they are more than the words in the slots
        self._places: np.ndarray | None = None
        self._slots = np.empty(0, kernels.joining.SLOT)
        self._seekers = np.empty(_BLOCK_ROWS, kernels.joining.SEEKER)
        self._least = self._seed = 0

    def extend(self, keys: Keys) -> None:
        """`keys` start with those that it has already."""
        is_new = self._places is None and not len(self._slots)
        self._places = self._place_directly(keys) if is_new else None
        self._known = None if keys.is_word else keys
        while self._places is None and not self._insert(keys):
            if self._seed == _MOST_SEEDS:
                raise JobError("two different keys have the same hash with every seed")
            self._seed, self._slots = self._seed + 1, self._slots[:0]

    def look_up(self, keys: Keys) -> Matches:
        matches, joining = Matches(*np.zeros((2, len(keys)), np.int32)), kernels.joining
        if self._places is not None:
            joining.look_up_directly(self._places, self._least, keys.words(), keys.valid, *matches)
        elif len(self._slots):
            words = keys.words(self._seed)
            joining.look_up(self._slots, words, keys.valid, *matches, self._seekers)
            if self._known is not None:
                _keep_same(self._known, keys, matches)
        return matches

    def pairs(self, matches: Matches, room: int) -> Iterator[Run]:
        """Runs of at most `room` pairs, which end among a row's only if those do not fit."""
        ends, row = np.cumsum(matches.counts, dtype=np.int64), 0
        while row < len(ends):
            before = ends[row] - matches.counts[row]
            end = int(ends.searchsorted(before + room, "right"))
            if end == row:
                yield from self._pairs_of_one(matches, row, room)
            else:
                probe_rows, build_rows = np.empty((2, ends[end - 1] - before), np.int32)
                lists = probe_rows, build_rows, self._seekers
                kernels.joining.list_pairs(self._earlier, *matches, row, end, *lists)
                yield Run(probe_rows, build_rows, end)
            row = max(end, row + 1)

    def _pairs_of_one(self, matches: Matches, row: int, room: int) -> Iterator[Run]:
        match = int(matches.last_rows[row])
        for left in range(matches.counts[row], 0, -room):
            build_rows = np.empty(min(left, room), np.int32)
            match = kernels.joining.follow(self._earlier, match, build_rows)
            yield Run(np.full_like(build_rows, row), build_rows, None if left > room else row + 1)

    def spread(self, marks: np.ndarray) -> None:
        """Pass each mark on the last row of a key on to its other rows."""
        if len(self._earlier):
            kernels.joining.spread_marks(self._earlier, marks.view(np.uint8))

    def _place_directly(self, keys: Keys) -> np.ndarray | None:
        if not keys.is_word or len(keys.valid):
            return None
        numbers = keys.words().view(np.int64)
        self._least, most = int(numbers.min()), int(numbers.max())
        if most - self._least >= _MOST_PLACES_PER_ROW * len(keys):
            return None
        places = _zeros(most - self._least + 2, np.dtype(np.int32))
        return places if kernels.joining.place_directly(places, keys.words(), self._least) else None

    def _insert(self, keys: Keys) -> bool:
        """Add the rows that are new. Returns whether all with the same hash have the same key."""
        joining, first, count = kernels.joining, len(self._earlier), len(keys)
        if count * _LEAST_SLOTS_PER_ROW >= len(self._slots):
            self._slots, first = _zeros(_SLOTS_PER_ROW * count + 1, joining.SLOT), 0
        self._earlier = np.pad(self._earlier[:first], (0, count - first), constant_values=-1)
        words = keys.words(self._seed)
        joining.insert(self._slots, self._earlier, words, keys.valid, first, self._seekers)
        return keys.is_word or _links_equal_keys(keys, self._earlier)


def _links_equal_keys(keys: Keys, earlier: np.ndarray) -> bool:
    """Checks each row against the one before it, as if it were a probe that had found that."""
    links = Matches(earlier.clip(0), (earlier >= 0).astype(np.int32))
    if count := np.count_nonzero(links.counts):
        _keep_same(keys, keys, links)
    return bool(np.count_nonzero(links.counts) == count)


def _zeros(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """From Arrow's pool, which uses the last table's pages again where NumPy would get new ones."""
    memory = np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), np.uint8)
    memory.fill(0)
    return memory.view(dtype)


def _keep_same(known: Keys, keys: Keys, matches: Matches) -> None:
    for ours, theirs in zip(known.columns, keys.columns, strict=True):
        if isinstance(ours, Strings) and isinstance(theirs, Strings):
            kernels.joining.keep_same_strings(*ours, *theirs, *matches)
        else:
            kernels.joining.keep_same_words(np.asarray(ours), np.asarray(theirs), *matches)
