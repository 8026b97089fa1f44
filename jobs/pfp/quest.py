"""Synthetic baskets by the IBM Quest method (Agrawal and Srikant, VLDB 1994).

Customers tend to buy certain patterns of items, some more often than others, and often only in
part. A basket is filled with patterns until it has about the length that was drawn for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.api import Job, Options, Result, Source, current_unit
from mpilb.api.options import check_whole
from mpilb.errors import InputError
from mpilb.formats.plain import Plain

if TYPE_CHECKING:
    from mpilb.kernels.quest import Patterns

MOST_LENGTH = 10_000
_ITEMS_PER_CHUNK = 1 << 18
_MOST_CHUNKS_PER_SPLIT = 16
_CORRELATION = 0.25
_CORRUPTION_MEAN, _CORRUPTION_DEVIATION, _MOST_CORRUPTION = 0.25, 0.1, 0.9


def generate_baskets(
    baskets: int,
    *,
    items: int = 100_000,
    length: float = 10,
    patterns: int = 10_000,
    pattern_length: float = 4,
    seed: int = 0,
    **options: Unpack[Options],
) -> Result:
    """One basket a line. A file's bytes depend on these arguments only, not on the workers."""
    job = Job(**options)
    check_whole(baskets, "--baskets", 10**11)
    check_whole(items, "--items", 10**7)
    check_whole(patterns, "--patterns", 10**6)
    check_whole(seed, "--seed", least=0)
    for option, mean in {"--length": length, "--pattern-length": pattern_length}.items():
        if not 1 <= mean <= min(items, MOST_LENGTH):
            raise InputError(f"{option} must be from 1 to {min(items, MOST_LENGTH):,}, not {mean}")
    source = Quest(baskets, items, length, patterns, pattern_length, seed)
    return job.run(job.read(source).named("generate"), sinks=[Plain()])


@dataclass(frozen=True)
class Quest(Source):
    """Baskets come in chunks of a fixed size, each with random numbers of its own."""

    baskets: int
    items: int
    length: float
    patterns: int
    pattern_length: float
    seed: int

    @property
    def _chunk_baskets(self) -> int:
        return int(_ITEMS_PER_CHUNK / max(self.length, self.pattern_length))

    def splits(self, workers: int) -> Iterator[tuple[range, int]]:
        chunks = range(-(-self.baskets // self._chunk_baskets))
        step = min(len(chunks) // (4 * workers) + 1, _MOST_CHUNKS_PER_SPLIT)
        for first in chunks[::step]:
            yield chunks[first : first + step], step * _ITEMS_PER_CHUNK * self._item_bytes

    def read(self, split: range, *surveyed: Any) -> Iterator[pa.RecordBatch]:
        patterns = current_unit().cached(self, self._draw_patterns)
        longest = int(np.diff(patterns.offsets).max())
        for chunk in split:
            random = np.random.RandomState(np.random.PCG64([self.seed, 1, chunk]))
            count = min(self._chunk_baskets, self.baskets - chunk * self._chunk_baskets)
            lengths = random.poisson(self.length - 1, count) + 1
            state = random.randint(0, 2**63, 1, np.uint64)
            basket = np.empty(lengths.max() + longest, np.uint32)
            offsets = np.zeros(count + 1, np.int64)
            text = np.empty((lengths.sum() + count * longest) * self._item_bytes, np.uint8)
            kernels.quest.write_baskets(patterns, lengths, state, basket, offsets, text)
            buffers = pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])
            yield pa.record_batch({"basket": pa.LargeStringArray.from_buffers(count, *buffers)})

    @property
    def _item_bytes(self) -> int:
        return len(str(self.items)) + 1

    def _draw_patterns(self) -> "Patterns":
        """Each pattern takes some of its items from the one before, and the rest by popularity."""
        # RandomState's streams, unlike Generator's, are the same in every version of NumPy.
        random = np.random.RandomState(np.random.PCG64([self.seed, 0]))
        lengths = np.minimum(random.poisson(self.pattern_length - 1, self.patterns) + 1, self.items)
        shared = np.rint(lengths * random.exponential(_CORRELATION, self.patterns)).astype(int)
        fresh = self._popular_items(random)
        drawn: list[list[int]] = [[]]
        for length, inherited in zip(lengths.tolist(), shared.tolist(), strict=True):
            pattern = set(random.permutation(drawn[-1])[: min(inherited, length)].tolist())
            while len(pattern) < length:
                pattern.add(next(fresh))
            drawn.append(sorted(pattern))
        weights = np.cumsum(random.exponential(1, self.patterns))
        corruption = random.normal(_CORRUPTION_MEAN, _CORRUPTION_DEVIATION, self.patterns)
        return kernels.quest.Patterns(
            offsets=np.concatenate([[0], np.cumsum(lengths)]),
            items=np.concatenate(drawn[1:]).astype(np.uint32),
            cumulative_weight=weights / weights[-1],
            corruption=corruption.clip(0, _MOST_CORRUPTION),
        )

    def _popular_items(self, random: np.random.RandomState) -> Iterator[int]:
        popularity = np.cumsum(random.exponential(1, self.items))
        while True:
            yield from popularity.searchsorted(random.uniform(0, popularity[-1], 4096)).tolist()
