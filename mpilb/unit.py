"""What a stage's code sees of the unit that it is running for."""

import itertools
import pickle
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import pyarrow as pa
from msgspec.structs import replace

from mpilb.channels.inputs import Inputs, Partition
from mpilb.dfs.blocks import BLOCKS, Blocks
from mpilb.errors import JobError
from mpilb.graph import Plan
from mpilb.memory import Budget
from mpilb.messages import MASTER, Commit, JobSpec, Outcome, Report, Run, Send, Written

T = TypeVar("T")


class Dropped(BaseException):
    """Ends an attempt that is no longer wanted. Users' `except Exception` does not catch it."""


class Fold(Protocol):
    """Takes batches in any order, and gives a result that does not depend on that order."""

    def add(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> Iterable[pa.RecordBatch]: ...


class Program(Protocol):
    """What a stage's opaque bytes turn out to be."""

    def run(self, unit: "Unit") -> list[Written]: ...


class FoldingProgram(Program, Protocol):
    def new_fold(self) -> Fold: ...


class PartialFold:
    """A fold of one partition, and the producers that it holds, each exactly once."""

    def __init__(self, fold: Fold) -> None:
        self.fold = fold
        self.producers: set[int] = set()


class JobState:
    """What the units of one job share on one worker."""

    def __init__(
        self, spec: JobSpec, folder: Path, inputs: Inputs, blocks: Blocks | None, send: Send
    ) -> None:
        self.spec, self.folder, self.inputs, self._blocks = spec, folder, inputs, blocks
        self._send = send
        self.budget = Budget(spec.memory_bytes)
        self.folds: dict[tuple[int, int], PartialFold] = {}  # by stage and partition
        self.spill_numbers = itertools.count()
        self._programs: dict[int, Program] = {}
        self._cache_stage = -1
        self._cache: dict[Hashable, Any] = {}

    def report(self, outcome: Outcome) -> None:
        self._send(MASTER, Report(self.spec.token, outcome))

    def blocks(self) -> Blocks:
        if self._blocks is None:
            raise JobError("this job has no store")
        return self._blocks

    def program(self, stage: int) -> Program:
        if stage not in self._programs:
            self._programs[stage] = pickle.loads(self.spec.graph.stages[stage].program)
        return self._programs[stage]

    def cache(self, stage: int) -> dict[Hashable, Any]:
        """Only one stage at a time has a cache, so that the others' memory is free."""
        if stage != self._cache_stage:
            self._cache_stage, self._cache = stage, {}
        return self._cache


class Unit:
    """One attempt at a split, a partition, or a piece of either."""

    def __init__(self, job: JobState, run: Run) -> None:
        self.job, self.run = job, run
        self.dropped = False
        self.pieces_wanted = 0
        """Above zero when idle workers would like this unit to `divide` itself."""
        self._counters: Counter[str] = Counter()
        self._reports: list[bytes] = []
        self._division: tuple[bytes | None, tuple[bytes, ...]] = None, ()

    @property
    def index(self) -> int:
        """The number of the split or partition."""
        return self.run.index

    @property
    def piece(self) -> Any:
        """The split, or what was passed to `divide`. It is None for a whole partition."""
        return pickle.loads(self.run.piece) if self.run.piece else None

    @property
    def plan(self) -> Plan:
        return self.job.spec.plan

    @property
    def totals(self) -> Mapping[str, int]:
        """The sums of the counters of the stages that this one has waited for."""
        return self.run.totals

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a counter of the job's summary. Only a unit's winning attempt counts."""
        self._counters[name] += int(amount)

    def report(self, value: Any) -> None:
        """Send a small value to the launcher, with the commit."""
        self._reports.append(pickle.dumps(value))

    def free_bytes(self) -> int:
        """How much more memory this worker may use now."""
        return self.job.budget.free_bytes()

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """A value that this worker keeps for its next units of the same stage."""
        cache = self.job.cache(self.run.stage)
        if key not in cache:
            cache[key] = make()
        value: T = cache[key]
        return value

    def spill_path(self) -> Path:
        """A new file name on the local disk, which is cleared when the job ends."""
        return self.job.folder / f"{next(self.job.spill_numbers)}.spill"

    def check(self) -> None:
        """End the attempt if it is no longer wanted. Long loops should call this now and then."""
        if self.dropped:
            raise Dropped

    def divide(self, done: Any, pieces: Iterable[Any]) -> None:
        """Declare that this attempt covers only `done`, and leave `pieces` as new units.

        Run with `done` as its piece, the stage must give the rows that this attempt gives.
        """
        if not self.pieces_wanted:
            raise JobError("a unit may divide itself only when `pieces_wanted` is above zero")
        self._division = pickle.dumps(done), tuple(map(pickle.dumps, pieces))

    def settle(self, choice: Any) -> None:
        """Commit a small choice with this attempt. A rerun gets it as its piece."""
        self._division = pickle.dumps(choice), ()

    def partition(self, channel: int) -> Partition:
        inputs = self.job.inputs
        return inputs.partition(inputs.shards(channel), self.index, self.check)

    def followed(self, channel: int) -> Partition:
        assert self.run.follows is not None
        inputs = self.job.inputs
        return inputs.partition([inputs.shard(channel, self.run.follows)], 0, self.check)

    def broadcast(self, channel: int) -> pa.Table:
        inputs = self.job.inputs
        return inputs.partition(inputs.shards(channel), 0, self.check).read_all()

    def fold(self, channel: int, most_shards: int | None = None) -> PartialFold:
        """Take over the partition's fold, and add the producers that it does not yet hold."""
        job, stage = self.job, self.run.stage
        partial = job.folds.pop((stage, self.index), None)
        partial = partial or PartialFold(cast(FoldingProgram, job.program(stage)).new_fold())
        shards = [s for s in job.inputs.shards(channel) if s.unit not in partial.producers]
        for batch in job.inputs.partition(shards[:most_shards], self.index, self.check):
            partial.fold.add(batch)
        partial.producers.update(shard.unit for shard in shards[:most_shards])
        return partial

    def call(self, function: Callable[["Unit"], T]) -> T:
        """As the current unit, in a context of its own, so that the job's memory ends with it."""
        context = copy_context()
        context.run(CURRENT.set, self)
        context.run(BLOCKS.set, self.job.blocks)
        return context.run(function, self)

    def start(self) -> None:
        self._started_s, self._waited_s = time.monotonic(), self.job.inputs.waited_s
        self._cpu_s = time.thread_time()

    def commit(self, written: list[Written]) -> Commit:
        return Commit(
            self.run.attempt,
            written,
            dict(self._counters),
            *self._division,
            tuple(self._reports),
            seconds=time.monotonic() - self._started_s,
            fetch_seconds=self.job.inputs.waited_s - self._waited_s,
            cpu_seconds=time.thread_time() - self._cpu_s,
        )

    def go_on(self, written: list[Written], done: Any, rest: Any) -> None:
        """For a feed: commit a chunk as `done`, and go on with the `rest` as the next attempt."""
        pieces = pickle.dumps(done), (pickle.dumps(rest),)
        self.job.report(
            replace(self.commit(written), done=pieces[0], pieces=pieces[1], goes_on=True)
        )
        self.run = replace(self.run, attempt=self.run.attempt + 1)
        self._counters, self._reports = Counter(), []
        self.start()


CURRENT: ContextVar[Unit] = ContextVar("unit")


def current_unit() -> Unit:
    """The unit that the calling function is running for."""
    try:
        return CURRENT.get()
    except LookupError:
        raise JobError("current_unit() works only in a function that a job is running") from None
