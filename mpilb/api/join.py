"""The three shapes that a join takes as a graph.

broadcast     one side fits in memory, and each split of the other is joined as it is read
partitioned   both sides are partitioned into buckets, and each bucket is a unit
tiled         the same, but rows that have arrived are joined while others are on their way
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from mpilb.api.draft import Draft, DraftStage
from mpilb.api.program import Argument, Call, Fork, PieceArgument, Pipeline
from mpilb.api.stream import Stream
from mpilb.channels.inputs import Partition
from mpilb.formats.source import Source
from mpilb.graph import Tile, Tiling
from mpilb.messages import Shard
from mpilb.operators.join import Joiner, Rows, Work
from mpilb.operators.join_spec import LEFT, RIGHT, JoinSpec
from mpilb.unit import Unit, current_unit


class _Piece(NamedTuple):
    """Part of a unit's work. `of` is what the unit was before: a split, a tile or None."""

    of: Any
    work: Work


@dataclass(frozen=True)
class _Chunks:
    """A channel's shards in the order of their commits, for the join to read what it needs."""

    channel: int

    def resolve(self, unit: Unit) -> list[Shard]:
        return sorted(unit.job.inputs.shards(self.channel), key=lambda shard: shard.number)


def join_buckets(
    draft: Draft,
    channels: Sequence[int],
    spec: JoinSpec,
    *,
    in_fixed_order: bool,
    tiling: Tiling | None = None,
) -> Stream:
    """Join two channels that are partitioned by key. A bucket can be shared among workers, by
    ranges of rows, only if a rerun of a producer gives them `in_fixed_order`."""
    head = partial(_join_bucket, spec, in_fixed_order)
    pipeline = Pipeline(Call(head, [PieceArgument(), *map(_Chunks, channels)]), Fork())
    stage = DraftStage("join", pipeline, reads=list(channels), tiling=tiling)
    return Stream(draft, draft.add_stage(stage), pipeline.then)


def join_to_broadcast(
    probe: Stream, source: Source, build: Stream, side: int, spec: JoinSpec
) -> None:
    """Make the stage that reads `source` yield its join with `build`, which is that `side`."""
    pipeline, channel = probe.stage.program, build.broadcast().channel
    assert isinstance(pipeline, Pipeline)
    arguments: list[Argument] = [_Chunks(channel), *pipeline.head.arguments]
    pipeline.head = Call(partial(_join_split, spec, source, side), arguments)
    probe.stage.reads.append(channel)


def _join_bucket(
    spec: JoinSpec, divisible: bool, piece: _Piece | Tile | None, *chunks: list[Shard]
) -> Iterator[pa.RecordBatch]:
    unit = current_unit()
    tile, work = piece if isinstance(piece, _Piece) else (piece, None)
    spans = tile.chunks if tile else [range(len(shards)) for shards in chunks]
    sides = [
        _rows(unit, [s for s in shards if s.number in span], unit.index, (side, span.start))
        for side, (shards, span) in enumerate(zip(chunks, spans, strict=True))
    ]
    joiner = Joiner(unit, spec, partial(_Piece, tile) if divisible else None)
    if work is None:
        # The side that starts at its first chunk is the one whose index can be kept and extended.
        build = min((RIGHT, LEFT), key=lambda s: (spans[s].start > 0, sides[s].size_bytes))
        work = Work.of(
            spec, build, pairs=not tile or not tile.finishes, alone=not tile or tile.finishes
        )
        if tile is None:
            joiner.cache.clear()
    yield pa.RecordBatch.from_pylist([], spec.schema)
    yield from joiner.join(sides, work)


def _join_split(
    spec: JoinSpec, source: Source, side: int, build: list[Shard], piece: Any, *surveyed: Any
) -> Iterator[pa.RecordBatch]:
    unit = current_unit()
    split, work = piece if isinstance(piece, _Piece) else (piece, Work.of(spec, side))

    def read(_chunk: int) -> Iterable[pa.RecordBatch]:
        return source.read(split, *surveyed)

    sides = {side: _rows(unit, build, 0, side), 1 - side: Rows(read, unit.run.size_bytes)}
    yield pa.RecordBatch.from_pylist([], spec.schema)
    yield from Joiner(unit, spec, partial(_Piece, split)).join([sides[LEFT], sides[RIGHT]], work)


def _rows(unit: Unit, shards: list[Shard], partition: int, name: Any) -> Rows:
    def read(chunk: int) -> Partition:
        return unit.job.inputs.partition(shards[chunk:], partition, unit.check)

    return Rows(read, read(0).size_bytes, len(shards), cache_key=(partition, name))
