"""Synthetic tables to join: a key `k`, unique or drawn with Zipf skew, and a payload `v`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from mpilb.api import Job, Options, Result, Source
from mpilb.api.options import check_whole
from mpilb.errors import InputError

MOST_KEYS = 3 * 10**9
_CHUNK_ROWS, _CHUNKS_PER_SPLIT = 1 << 19, 4


def generate_tables(
    rows: int,
    *,
    keys: int | None = None,
    zipf: float = 0,
    seed: int = 0,
    **options: Unpack[Options],
) -> Result:
    """Without `keys`, each key from 0 to `rows` - 1 occurs once. With it, keys are drawn from that
    many, the nth commonest in proportion to `n ** -zipf`."""
    job = Job(**options)
    check_whole(rows, "--rows", 10**12 if keys else MOST_KEYS)
    check_whole(seed, "--seed", least=0)
    if keys is not None:
        check_whole(keys, "--keys", MOST_KEYS)
    if not 0 <= zipf <= 10 or (zipf and keys is None):
        raise InputError("--zipf must be from 0 to 10, and needs --keys")
    return job.run(job.read(_Table(rows, keys, zipf, seed)).named("generate"))


@dataclass(frozen=True)
class _Table(Source):
    rows: int
    keys: int | None
    zipf: float
    seed: int

    def splits(self, workers: int) -> Iterator[tuple[range, int]]:
        starts = range(0, self.rows, _CHUNK_ROWS)
        for first in range(0, len(starts), _CHUNKS_PER_SPLIT):
            yield starts[first : first + _CHUNKS_PER_SPLIT], 16 * _CHUNKS_PER_SPLIT * _CHUNK_ROWS

    def read(self, split: range, *surveyed: Any) -> Iterator[pa.RecordBatch]:
        keys = self.keys or self.rows
        # A step that shares no factor with the number of keys visits each once, out of order.
        step = next(n for n in range(int(0.618 * keys) + 1, 2 * keys + 1) if math.gcd(n, keys) == 1)
        for start in split:
            random = np.random.RandomState(np.random.PCG64([self.seed, start, keys == self.keys]))
            count = min(_CHUNK_ROWS, self.rows - start)
            ranks = _zipf(random, count, keys, self.zipf) if self.keys else np.arange(count) + start
            yield pa.record_batch({"k": ranks * step % keys, "v": random.randint(0, 2**40, count)})


def _zipf(random: np.random.RandomState, count: int, keys: int, exponent: float) -> np.ndarray:
    """Ranks from 0, by rejection from the continuous law (Hörmann and Derflinger, 1996)."""
    power = 1 - exponent

    def area(x: Any) -> Any:
        return x**power / power if power else np.log(x)

    drawn = np.empty(0, np.int64)
    while len(drawn) < count:
        areas = random.uniform(area(1.5) - 1, area(keys + 0.5), count - len(drawn))
        ranks = np.rint((areas * power) ** (1 / power) if power else np.exp(areas)).clip(1, keys)
        accepted = areas >= area(ranks + 0.5) - ranks**-exponent
        drawn = np.concatenate([drawn, ranks[accepted].astype(np.int64) - 1])
    return drawn
