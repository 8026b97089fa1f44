"""The rows of a job, and what can be done with them. Nothing runs until `Job.run`."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mpilb.api import program
from mpilb.api.draft import Draft, DraftStage
from mpilb.api.options import MOST_PARTITIONS, check_whole, listed
from mpilb.api.program import Argument, Call, Fork, Pipeline
from mpilb.arrays.batches import take_rows
from mpilb.channels.inputs import Partition
from mpilb.errors import InputError
from mpilb.graph import Plan, Route
from mpilb.memory import MB
from mpilb.operators.aggregate import Aggregation, Aggregator, Combiner, Reduction
from mpilb.operators.group import Grouping
from mpilb.operators.join_spec import How, check_how
from mpilb.operators.order import Order
from mpilb.operators.partition import hash_partition
from mpilb.operators.ranges import Sample, by_range, choose_bounds
from mpilb.operators.sort import sort_batches
from mpilb.unit import Fold, current_unit

Columns = str | Sequence[str]

_PARTITIONS_PER_WORKER = 4
_LEAST_PARTITION_BYTES, _MOST_PARTITION_BYTES = 4 * MB, 128 * MB
_RANGE_BYTES, _MOST_SMALL_RANGES = 32 * MB, 256  # Smaller ranges sort in the cache.


@dataclass(frozen=True)
class _ChannelEnd:
    draft: Draft
    channel: int
    argument: Argument


class Broadcast(_ChannelEnd):
    """A small result, which a later function gets as an argument."""


@dataclass(frozen=True)
class Partitioned(_ChannelEnd):
    """Rows in partitions, each of which becomes a unit of the next stage."""

    scheme: Hashable = None  # the same for rows whose partitions match, or None if unknown

    def process(self, function: Callable[..., Any], *others: "Partitioned | Broadcast") -> "Stream":
        """Call `function(partition, *others)` once for each partition that holds rows.

        Other partitioned inputs are passed as their partition of the same number.
        """
        schemes = {each.scheme for each in (self, *others) if isinstance(each, Partitioned)}
        if len(schemes - {None}) > 1:
            raise InputError("the inputs of one stage have to be partitioned in the same way")
        return start_stage(self.draft, "process", function, self, *others)

    def rows(self) -> "Stream":
        """Each partition's rows, as they come."""
        return self.process(iter).named("rows")

    def sort(self, by: Columns, *, descending: bool | Columns = False) -> "Stream":
        """Each partition's rows, in order. `descending` is for all keys, or names some."""
        return self.process(partial(sort_batches, _order(by, descending))).named("sort")

    def group(self, by: Columns, *, order_by: Columns | None = None) -> "Stream":
        """One row for each key of a partition, in which every other column is a list."""
        order = None if order_by is None else Order(_names(order_by))
        return self.process(Grouping(_names(by), order)).named("group")

    def fold(self, new_fold: Callable[[], Fold]) -> "Stream":
        """Reduce each partition with a fold, which starts while its input is still being made."""
        _check_callable(new_fold)
        folded = _ChannelEnd(self.draft, self.channel, program.FoldArgument(self.channel))
        return start_stage(self.draft, "fold", _finish, folded, fold=new_fold)


@dataclass(frozen=True)
class Stream:
    """Arrow batches at one point of a stage. A stream can be used more than once."""

    draft: Draft
    stage: DraftStage
    fork: Fork
    held: bool = False

    def named(self, name: str) -> Self:
        """Name this stream's stage, for progress and errors."""
        self.stage.name = name
        return self

    def in_memory(self) -> "Stream":
        """Keep these rows in memory on their way to the next stage, as far as there is room."""
        return replace(self, held=True)

    def map(self, function: Callable[..., Any], *broadcasts: Broadcast) -> "Stream":
        """Replace each batch with what `function(batch, *broadcasts)` returns or yields."""
        then = Fork()
        self.fork.steps.append(program.Map(self._call(function, broadcasts), then))
        return replace(self, fork=then)

    def combine(self, new_fold: Callable[[], Fold]) -> "Stream":
        """Reduce each unit's batches with a fold, where they are."""
        _check_callable(new_fold)
        then = Fork()
        self.fork.steps.append(program.Combine(new_fold, then))
        return replace(self, fork=then)

    def aggregate(self, by: Columns, **reductions: Reduction) -> "Stream":
        """One row for each distinct key, with a column for each reduction."""
        aggregation = Aggregation(_names(by), reductions)
        if repeated := reductions.keys() & set(aggregation.keys):
            raise InputError(f"'{repeated.pop()}' names both a key and a reduction")
        if wrong := [name for name, each in reductions.items() if not isinstance(each, Reduction)]:
            raise InputError(
                f"'{wrong[0]}' has to be a reduction, such as Count() or Sum('column')"
            )
        partial_groups = self.combine(partial(Combiner, aggregation))
        return partial_groups.shuffle(by).fold(partial(Aggregator, aggregation)).named("aggregate")

    def sort(
        self, by: Columns, *, descending: bool | Columns = False, sample: "Stream | None" = None
    ) -> "Stream":
        """All rows in order, which the result keeps. For `sample`, see `ranges`."""
        return self.ranges(by, descending=descending, sample=sample).sort(by, descending=descending)

    def join(self, right: "Stream", on: Columns, how: How = "inner") -> "Stream":
        """Join on equal keys, as SQL does. Keys may differ in width, but not in kind."""
        from mpilb.api.join import join_streams  # which builds on this module

        if not isinstance(right, Stream) or right.draft is not self.draft:
            raise InputError("a stream can be joined only with another of the same job")
        return join_streams(self, right, _names(on), check_how(how))

    def shuffle(self, by: Columns) -> Partitioned:
        """Bring rows with equal keys into the same partition."""
        keys = _names(by)
        return replace(self.scatter(partial(_by_hash, keys)), scheme=("hash", len(keys)))

    def ranges(
        self, by: Columns, *, descending: bool | Columns = False, sample: "Stream | None" = None
    ) -> Partitioned:
        """Give each partition a range of the keys, the first range to the first.

        The rows wait for a sample of their keys, unless that is drawn from another stream with
        such keys, as when a source can read one column alone.
        """
        order = _order(by, descending)
        samples = (sample or self).combine(partial(Sample, order)).gather()
        bounds = samples.process(partial(_bounds, order)).named("bounds").broadcast()
        rows = self if sample else replace(self.keep().named("ranges"), held=self.held)
        return replace(rows.scatter(partial(by_range, order), bounds), scheme=bounds.channel)

    def partition(
        self, function: Callable[..., Any], count: int, *broadcasts: Broadcast
    ) -> Partitioned:
        """`function(batch, *broadcasts)` gives each row's partition, from 0 to `count - 1`."""
        _check_callable(function)
        check_whole(count, "the number of partitions", MOST_PARTITIONS)
        return self.scatter(partial(_by_number, function, count), *broadcasts)

    def gather(self) -> Partitioned:
        """Bring all rows into one partition."""
        return replace(self._partitioned(None), scheme="one")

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
        self.fork.steps.append(program.ToChannel(channel, scatter, self.held))
        return channel

    def _call(self, function: Callable[..., Any], broadcasts: Sequence[Broadcast]) -> Call:
        _check_callable(function)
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
    _check_callable(head)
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
    names = listed(columns)
    if not names:
        raise InputError("a key needs at least one column")
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f"a key is a column's name or a list of distinct ones, not {columns!r}")
    return names


def _order(by: Columns, descending: bool | Columns) -> Order:
    names = _names(by)
    downward = names if descending is True else _names(descending) if descending else []
    if stray := set(downward) - set(names):
        raise InputError(f"descending names '{stray.pop()}', which is not a key")
    return Order(names, downward)


def _check_callable(function: object) -> None:
    if not callable(function):
        raise InputError(f"a step needs a function, not a {type(function).__name__}")


def _by_hash(keys: Sequence[str], batch: pa.RecordBatch) -> Iterator[list[pa.RecordBatch]]:
    plan = current_unit().plan
    yield hash_partition(batch, keys, default_partitions(plan, plan.input_bytes))


def _by_number(
    function: Callable[..., Any], count: int, batch: pa.RecordBatch, *broadcasts: Any
) -> Iterator[list[pa.RecordBatch]]:
    numbers = np.asarray(function(batch, *broadcasts))
    is_whole = numbers.shape == (batch.num_rows,) and numbers.dtype.kind in "biu"
    if batch.num_rows and not (is_whole and 0 <= numbers.min() <= numbers.max() < count):
        raise InputError(f"a partitioner has to give each row a whole number from 0 to {count - 1}")
    numbers = numbers.astype(np.min_scalar_type(count))  # which NumPy sorts by radix
    ordered = take_rows(batch, numbers.argsort(kind="stable"))
    ends = np.bincount(numbers, minlength=count).cumsum().tolist()
    yield [ordered[start:end] for start, end in itertools.pairwise([0, *ends])]


def _bounds(order: Order, samples: Partition) -> pa.RecordBatch | None:
    plan = current_unit().plan
    small = min(plan.input_bytes // _RANGE_BYTES, _MOST_SMALL_RANGES)
    count = plan.partitions or max(default_partitions(plan, plan.input_bytes), small)
    return choose_bounds(order, count, samples)


def _finish(fold: Fold) -> Iterator[pa.RecordBatch]:
    yield from fold.finish()
