"""The rows of a job, and what can be done with them. Nothing runs until `Job.run`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from mpilb.api import program
from mpilb.api.draft import Draft, DraftStage
from mpilb.api.program import Argument, Call, Fork, Pipeline
from mpilb.errors import InputError
from mpilb.graph import Plan, Route
from mpilb.memory import MB
from mpilb.operators.aggregate import Aggregation, Aggregator, Reduction
from mpilb.operators.partition import hash_partition
from mpilb.unit import Fold, current_unit

Columns = str | Sequence[str]

_PARTITIONS_PER_WORKER = 4
_LEAST_PARTITION_BYTES, _MOST_PARTITION_BYTES = 4 * MB, 128 * MB


@dataclass(frozen=True)
class _ChannelEnd:
    draft: Draft
    channel: int
    argument: Argument


class Broadcast(_ChannelEnd):
    """A small result, which a later function gets as an argument."""


class Partitioned(_ChannelEnd):
    """Rows in partitions, each of which becomes a unit of the next stage."""

    def process(self, function: Callable[..., Any], *others: "Partitioned | Broadcast") -> "Stream":
        """Call `function(partition, *others)` once for each partition that holds rows.

        Other partitioned inputs are passed as their partition of the same number.
        """
        return start_stage(self.draft, "process", function, self, *others)

    def fold(self, new_fold: Callable[[], Fold]) -> "Stream":
        """Reduce each partition with a fold, which starts while its input is still being made."""
        folded = _ChannelEnd(self.draft, self.channel, program.FoldArgument(self.channel))
        return start_stage(self.draft, "fold", _finish, folded, fold=new_fold)


@dataclass(frozen=True)
class Stream:
    """Arrow batches at one point of a stage. A stream can be used more than once."""

    draft: Draft
    stage: DraftStage
    fork: Fork

    def named(self, name: str) -> Self:
        """Name this stream's stage, for progress and errors."""
        self.stage.name = name
        return self

    def map(self, function: Callable[..., Any], *broadcasts: Broadcast) -> "Stream":
        """Replace each batch with what `function(batch, *broadcasts)` returns or yields."""
        then = Fork()
        self.fork.steps.append(program.Map(self._call(function, broadcasts), then))
        return Stream(self.draft, self.stage, then)

    def combine(self, new_fold: Callable[[], Fold]) -> "Stream":
        """Reduce each unit's batches with a fold, where they are."""
        then = Fork()
        self.fork.steps.append(program.Combine(new_fold, then))
        return Stream(self.draft, self.stage, then)

    def aggregate(self, by: Columns, **reductions: Reduction) -> "Stream":
        """One row for each distinct key, with a column for each reduction."""
        aggregation = Aggregation(_names(by), reductions)
        if repeated := reductions.keys() & set(aggregation.keys):
            raise InputError(f"'{repeated.pop()}' names both a key and a reduction")
        aggregator = partial(Aggregator, aggregation)
        partial_groups = self.map(aggregation.select).combine(aggregator)
        return partial_groups.shuffle(by).fold(aggregator).named("aggregate")

    def shuffle(self, by: Columns) -> Partitioned:
        """Bring rows with equal keys into the same partition."""
        return self.scatter(partial(_by_hash, _names(by)))

    def gather(self) -> Partitioned:
        """Bring all rows into one partition."""
        return self._partitioned(None)

    def scatter(
        self, function: Callable[..., Iterable[Sequence[pa.RecordBatch]]], *broadcasts: Broadcast
    ) -> Partitioned:
        """`function(batch, *broadcasts)` yields lists with one batch for each partition."""
        return self._partitioned(self._call(function, broadcasts))

    def keep(self) -> "Stream":
        """Keep the rows where they are, for a new stage that can wait for a broadcast."""
        channel = self._to_channel(Route.ONE_TO_ONE)
        kept = _ChannelEnd(self.draft, channel, program.FollowedArgument(channel))
        return start_stage(self.draft, "keep", iter, kept)

    def broadcast(self, prepare: Callable[[pa.Table], Any] | None = None) -> Broadcast:
        """All rows as one table, or as what `prepare` makes of it on each worker."""
        channel = self._to_channel(Route.BROADCAST)
        return Broadcast(self.draft, channel, program.BroadcastArgument(channel, prepare))

    def _partitioned(self, scatter: Call | None) -> Partitioned:
        channel = self._to_channel(Route.SHUFFLE, scatter)
        return Partitioned(self.draft, channel, program.PartitionArgument(channel))

    def _to_channel(self, route: Route, scatter: Call | None = None) -> int:
        channel = self.draft.add_channel(self.stage, route)
        self.fork.steps.append(program.ToChannel(channel, scatter))
        return channel

    def _call(self, function: Callable[..., Any], broadcasts: Sequence[Broadcast]) -> Call:
        if not all(isinstance(each, Broadcast) for each in broadcasts):
            raise InputError("only broadcasts can follow a function. Bind other values to it.")
        self.stage.reads += _channels(self.draft, broadcasts)
        return Call(function, [each.argument for each in broadcasts])


def start_stage(
    draft: Draft,
    name: str,
    head: Callable[..., Any],
    *inputs: _ChannelEnd,
    first: Sequence[Argument] = (),
    fold: Callable[[], Fold] | None = None,
) -> Stream:
    reads = _channels(draft, inputs)
    pipeline = Pipeline(Call(head, [*first, *(each.argument for each in inputs)]), Fork(), fold)
    stage = DraftStage(name, pipeline, folds=fold is not None, reads=reads)
    return Stream(draft, draft.add_stage(stage), pipeline.then)


def default_partitions(plan: Plan, size_bytes: int) -> int:
    """Several for each worker, unless that makes them tiny, and more where they would be large."""
    enough = min(_PARTITIONS_PER_WORKER * plan.workers, size_bytes // _LEAST_PARTITION_BYTES)
    return plan.partitions or max(1, enough, size_bytes // _MOST_PARTITION_BYTES)


def _channels(draft: Draft, inputs: Sequence[_ChannelEnd]) -> list[int]:
    if not all(isinstance(each, _ChannelEnd) and each.draft is draft for each in inputs):
        raise InputError("a stage's inputs must be partitioned or broadcast rows of the same job")
    return [each.channel for each in inputs]


def _names(columns: Columns) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise InputError("a key needs at least one column")
    return names


def _by_hash(keys: Sequence[str], batch: pa.RecordBatch) -> Iterator[list[pa.RecordBatch]]:
    plan = current_unit().plan
    yield hash_partition(batch, keys, default_partitions(plan, plan.input_bytes))


def _finish(fold: Fold) -> Iterator[pa.RecordBatch]:
    yield from fold.finish()
