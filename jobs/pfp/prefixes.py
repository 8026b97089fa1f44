"""The stage gen: send each group the part of each basket that it needs."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.api import current_unit
from mpilb.jobs.pfp.baskets import Baskets
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking

_SLICE_ITEMS = 1 << 21
_LEAST_ROUND_ITEMS, _MOST_ROUND_ITEMS = 1 << 20, 1 << 23
_BYTES_PER_ROUND_ITEM = 32


def cut_prefixes(
    query: Query, batch: pa.RecordBatch, ranking: Ranking
) -> Iterator[list[pa.RecordBatch]]:
    """Yields rounds of a bounded size, since a long basket is copied to many groups."""
    baskets = Baskets.of(batch).holding(query.include)
    rank_of_code = ranking.ranks_of(baskets.names)
    if ranking.included and not query.needs_whole_baskets:
        # The search starts below these items. An empty row makes sure that the first group runs.
        rank_of_code = np.where(rank_of_code > ranking.included, rank_of_code, 0)
        yield [pa.record_batch({"rank": np.zeros(1, ranking.rank_type)})]
    room = current_unit().free_bytes() // _BYTES_PER_ROUND_ITEM
    round_items = min(max(room, _LEAST_ROUND_ITEMS), _MOST_ROUND_ITEMS)
    edges = baskets.offsets.searchsorted(range(_SLICE_ITEMS, len(baskets.codes), _SLICE_ITEMS))
    for first, last in itertools.pairwise([0, *edges, len(baskets.offsets) - 1]):
        rows, row_ends = _recode(baskets.offsets[first : last + 1], baskets.codes, rank_of_code)
        yield from _deal(rows, row_ends, ranking, round_items, query.needs_whole_baskets)


def _recode(
    offsets: np.ndarray, codes: np.ndarray, rank_of_code: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size = offsets[-1] - offsets[0] + len(offsets) + kernels.machine.LANES
    unsorted, rows = np.empty((2, size), rank_of_code.dtype)
    last_seen, row_ends = np.zeros(len(rank_of_code), np.uint32), np.empty(len(offsets), np.uint32)
    count = kernels.recoding.recode(
        offsets, codes, rank_of_code, last_seen, unsorted, rows, row_ends
    )
    return rows, row_ends[:count]


def _deal(
    rows: np.ndarray, row_ends: np.ndarray, ranking: Ranking, round_items: int, whole: bool
) -> Iterator[list[pa.RecordBatch]]:
    recoding = kernels.recoding
    cuts = np.empty(len(rows), recoding.CUT)
    cuts = cuts[: recoding.find_cuts(rows, row_ends, ranking.group_of_rank, whole, cuts)]
    while len(cuts):
        sizes = np.zeros(ranking.groups, np.int64)
        taken, cuts = np.split(cuts, [recoding.measure_cuts(cuts, round_items, sizes)])
        rooms = sizes + kernels.machine.LANES
        starts = np.cumsum(rooms) - rooms
        shares = np.empty(rooms.sum(), rows.dtype)
        recoding.copy_cuts(rows, taken, starts.copy(), shares)
        dealt = pa.record_batch({"rank": shares})
        yield [dealt.slice(*place) for place in zip(starts.tolist(), sizes.tolist(), strict=True)]
