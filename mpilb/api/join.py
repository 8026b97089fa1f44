"""The three shapes that a join takes as a graph.

broadcast     one side fits in memory, and each split of the other is joined as it is read
partitioned   both sides are partitioned into buckets, and each bucket is a unit
tiled         the same, but rows that have arrived are joined while others are on their way
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import pyarrow as pa

from mpilb.api.draft import Draft, DraftStage
from mpilb.api.program import Argument, Call, Fork, PieceArgument, Pipeline
from mpilb.api.stream import Stream, default_partitions, start_stage
from mpilb.arrays.batches import decoded, empty
from mpilb.channels.inputs import Partition
from mpilb.errors import InputError
from mpilb.formats.matching import match_column
from mpilb.formats.source import Source
from mpilb.graph import Tile, Tiling
from mpilb.messages import Shard
from mpilb.operators.join import Joiner, Rows, Work
from mpilb.operators.join_spec import LEFT, RIGHT, SIDES, How, JoinSpec
from mpilb.operators.key_types import KeyPair, pair_keys
from mpilb.operators.keys import partition_by_key
from mpilb.unit import Unit, current_unit

_LEFT_HANDICAP = 1.1  # Of two sides that are as large, the right is likelier to have unique keys.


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
    draft: Draft, channels: Sequence[int], spec: JoinSpec, tiling: Tiling | None = None
) -> Stream:
    """Join two channels that are partitioned by key, and whose rows come in a fixed order."""
    arguments: list[Argument] = [PieceArgument(), *map(_Chunks, channels)]
    pipeline = Pipeline(Call(partial(_join_bucket, spec, True), arguments), Fork())
    stage = DraftStage("join", pipeline, reads=list(channels), tiling=tiling)
    return Stream(draft, draft.add_stage(stage), pipeline.then)


def join_streams(left: Stream, right: Stream, on: Sequence[str], how: How) -> Stream:
    """The streams' columns are known only once they have run, so their schemas are broadcast."""
    ends = [side.scatter(partial(_by_own_form, on)) for side in (left, right)]
    schemas = [side.combine(_Schema).broadcast() for side in (left, right)]
    # A bucket is shared by ranges of rows, which a stage that reads a channel may not repeat.
    divisible = bool(left.stage.source and right.stage.source)
    first: list[Argument] = [PieceArgument(), *(_Chunks(end.channel) for end in ends)]
    head = partial(_join_unforeseen, on, how, divisible)
    joined = start_stage(left.draft, "join", head, *schemas, first=first)
    joined.stage.reads += [end.channel for end in ends]
    return joined


def join_to_broadcast(
    probe: Stream, source: Source, build: Stream, side: int, spec: JoinSpec
) -> None:
    """Make the stage that reads `source` yield its join with `build`, which is that `side`."""
    pipeline, channel = probe.stage.program, build.broadcast().channel
    assert isinstance(pipeline, Pipeline)
    arguments: list[Argument] = [_Chunks(channel), *pipeline.head.arguments]
    pipeline.head = Call(partial(_join_split, spec, source, side), arguments)
    probe.stage.reads.append(channel)


class _Schema:
    """A fold that keeps no rows."""

    def __init__(self) -> None:
        self._empty: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> None:
        self._empty = self._empty or [decoded(batch[:0])]

    def finish(self) -> list[pa.RecordBatch]:
        return self._empty


def _pair(on: str, left: pa.Schema, right: pa.Schema) -> KeyPair:
    fields = [each.field(match_column(on, each.names, "a stream")) for each in (left, right)]
    return pair_keys(fields[0], fields[1], (False, False), None, ("the left", "the right"))


def _by_own_form(on: Sequence[str], batch: pa.RecordBatch) -> Iterator[list[pa.RecordBatch]]:
    plan, keys = current_unit().plan, [_pair(name, batch.schema, batch.schema).left for name in on]
    yield partition_by_key(decoded(batch), keys, default_partitions(plan, plan.input_bytes))


def _join_unforeseen(
    on: Sequence[str], how: How, divisible: bool, piece: Any, *inputs: Any
) -> Iterator[pa.RecordBatch]:
    chunks, schemas = inputs[:2], [table.schema for table in inputs[2:]]
    # A stream that gave no batch at all has no columns, and is taken to have the other's keys.
    for side in SIDES:
        keys = [field for field in schemas[1 - side] if field.name in on]
        schemas[side] = schemas[side] or pa.schema(keys or dict.fromkeys(on, pa.null()))
    pairs = [_pair(name, *schemas) for name in on]
    for name, pair in zip(on, pairs, strict=True):
        if any(_pair(name, schema, schema).left.form != pair.left.form for schema in schemas):
            kinds = f"{pair.left.value_type} on the left and {pair.right.value_type} on the right"
            raise InputError(f"key '{name}' is {kinds}. Cast one of them in a map() first.")
    return _join_bucket(JoinSpec(how, schemas, pairs), divisible, piece, *chunks)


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
        sizes = sides[LEFT].size_bytes * _LEFT_HANDICAP, sides[RIGHT].size_bytes
        build = min((RIGHT, LEFT), key=lambda side: (spans[side].start > 0, sizes[side]))
        work = Work.of(
            spec, build, pairs=not tile or not tile.finishes, alone=not tile or tile.finishes
        )
        if tile is None:
            joiner.cache.clear()
    yield empty(spec.schema)
    yield from joiner.join(sides, work)


def _join_split(
    spec: JoinSpec, source: Source, side: int, build: list[Shard], piece: Any, *surveyed: Any
) -> Iterator[pa.RecordBatch]:
    unit = current_unit()
    split, work = piece if isinstance(piece, _Piece) else (piece, Work.of(spec, side))

    def read(_chunk: int) -> Iterable[pa.RecordBatch]:
        return source.read(split, *surveyed)

    in_order = sorted(build, key=lambda shard: shard.index)  # as the probes may be too
    sides = {side: _rows(unit, in_order, 0, side), 1 - side: Rows(read, unit.run.size_bytes)}
    yield empty(spec.schema)
    yield from Joiner(unit, spec, partial(_Piece, split)).join([sides[LEFT], sides[RIGHT]], work)


def _rows(unit: Unit, shards: list[Shard], partition: int, name: Any) -> Rows:
    @cache
    def read(chunk: int) -> Partition:
        return unit.job.inputs.partition(shards[chunk:], partition, unit.check)

    return Rows(read, read(0).size_bytes, len(shards), cache_key=(partition, name))
