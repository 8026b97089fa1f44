"""What a worker runs for one unit of a stage: a head that yields batches, and a tree of steps.

Steps are fused: each batch goes through all of them before the next is made.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from mpilb.arrays.batches import empty
from mpilb.channels.files import ShardWriter
from mpilb.errors import JobError
from mpilb.messages import Written
from mpilb.scratch import shard_path
from mpilb.unit import Fold, Unit


class Argument(Protocol):
    """A channel, as the value that a stage's function gets for it."""

    def resolve(self, unit: Unit) -> Any: ...


@dataclass(frozen=True)
class PartitionArgument:
    channel: int

    def resolve(self, unit: Unit) -> Any:
        return unit.partition(self.channel)


@dataclass(frozen=True)
class FollowedArgument:
    channel: int

    def resolve(self, unit: Unit) -> Any:
        return unit.followed(self.channel)


@dataclass(frozen=True)
class FoldArgument:
    channel: int

    def resolve(self, unit: Unit) -> Any:
        return unit.fold(self.channel).fold


@dataclass(frozen=True)
class BroadcastArgument:
    channel: int
    prepare: Callable[[pa.Table], Any] | None

    def resolve(self, unit: Unit) -> Any:
        prepare = self.prepare or (lambda table: table)
        return unit.cached(
            ("broadcast", self.channel), lambda: prepare(unit.broadcast(self.channel))
        )


@dataclass(frozen=True)
class PieceArgument:
    def resolve(self, unit: Unit) -> Any:
        return unit.piece


@dataclass(frozen=True)
class Call:
    """A function, with arguments that follow those that it is called with."""

    function: Callable[..., Any]
    arguments: Sequence[Argument] = ()

    def bind(self, unit: Unit) -> Callable[..., Any]:
        values = [argument.resolve(unit) for argument in self.arguments]
        return lambda *first: self.function(*first, *values)


def batches_of(result: Any) -> Iterator[pa.RecordBatch]:
    """A function may return a batch, a table, a dict of columns, None, or yield any of those."""
    if isinstance(result, pa.RecordBatch):
        yield result
    elif isinstance(result, pa.Table):
        yield from result.to_batches() or [empty(result.schema)]
    elif isinstance(result, dict) or hasattr(result, "__arrow_c_stream__"):
        yield from batches_of(pa.table(result))
    elif isinstance(result, Iterator | list | tuple):
        for each in result:
            yield from batches_of(each)
    elif result is not None:
        raise TypeError(f"a job's function gave a {type(result).__name__} in place of a batch")


class Running(Protocol):
    """A step's state during one attempt."""

    def push(self, batch: pa.RecordBatch) -> None: ...

    def close(self) -> list[Written]: ...


class Step(Protocol):
    def start(self, unit: Unit) -> Running: ...


@dataclass
class Fork:
    """The steps that all get the same batches."""

    steps: list[Step] = field(default_factory=list)

    def start(self, unit: Unit) -> "_RunningFork":
        return _RunningFork(unit, [step.start(unit) for step in self.steps])


@dataclass
class _RunningFork:
    unit: Unit
    steps: list[Running]

    def push_all(self, result: Any) -> None:
        for batch in batches_of(result):
            self.unit.check()
            for step in self.steps:
                step.push(batch)

    def close(self) -> list[Written]:
        return [written for step in self.steps for written in step.close()]


@dataclass
class Map:
    call: Call
    then: Fork

    def start(self, unit: Unit) -> Running:
        return _RunningStep(self.call.bind(unit), lambda: None, self.then.start(unit))


@dataclass
class Combine:
    new_fold: Callable[[], Fold]
    then: Fork

    def start(self, unit: Unit) -> Running:
        fold = self.new_fold()
        return _RunningStep(fold.add, fold.finish, self.then.start(unit))


@dataclass
class _RunningStep:
    on_batch: Callable[[pa.RecordBatch], Any]
    on_end: Callable[[], Any]
    then: _RunningFork

    def push(self, batch: pa.RecordBatch) -> None:
        self.then.push_all(self.on_batch(batch))

    def close(self) -> list[Written]:
        self.then.push_all(self.on_end())
        return self.then.close()


@dataclass
class ToChannel:
    """`scatter` yields lists that hold one batch for each partition."""

    channel: int
    scatter: Call | None = None
    in_memory: bool = False

    def start(self, unit: Unit) -> Running:
        scatter = self.scatter.bind(unit) if self.scatter else lambda batch: [[batch]]
        has_room = unit.job.inputs.fetcher.held.has_room if self.in_memory else None
        return _RunningChannel(unit, self.channel, scatter, has_room)


@dataclass
class _RunningChannel:
    unit: Unit
    channel: int
    scatter: Callable[[pa.RecordBatch], Iterable[Sequence[pa.RecordBatch]]]
    has_room: Callable[[], bool] | None
    writer: ShardWriter | None = None

    def push(self, batch: pa.RecordBatch) -> None:
        path = shard_path(self.unit.job.folder, self.channel, self.unit.run.attempt)
        for partitions in self.scatter(batch):
            self.writer = self.writer or ShardWriter(path, self.has_room)
            self.writer.write(partitions)

    def close(self) -> list[Written]:
        if self.writer is None:
            return []
        sizes = self.writer.close()
        self.unit.job.inputs.fetcher.held.hold(self.writer.file)
        return [Written(self.channel, self.writer.rows, sizes)]


@dataclass
class Pipeline:
    """A stage's program."""

    head: Call
    then: Fork
    fold: Callable[[], Fold] | None = None

    def run(self, unit: Unit) -> list[Written]:
        unit.job.budget.make_room()
        steps = self.then.start(unit)
        steps.push_all(self.head.bind(unit)())
        return steps.close()

    def new_fold(self) -> Fold:
        if self.fold is None:
            raise JobError("this stage does not fold")
        return self.fold()
