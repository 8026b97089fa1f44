"""The scheduler: events in, orders for workers out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from mpilb.errors import JobError, StoppedError
from mpilb.graph import Balance, Graph, Route
from mpilb.messages import (
    Commit,
    Crashed,
    Divide,
    Drop,
    Failure,
    Order,
    Outcome,
    Prepare,
    Retire,
    Run,
    Shard,
    Unreadable,
)
from mpilb.scheduler.lineage import NOBODY, Lineage, Unit
from mpilb.scheduler.policies import Locality, PartitionAssignment, Policy

DIVIDE_AFTER_S = 0.1
MOST_DEATHS_PER_UNIT = 2
MOST_LOSSES_PER_UNIT = 8
_RUN_SHIFT = 32  # An attempt's id starts with the number of its run.


class Tick(NamedTuple):
    now_s: float


class Silent(NamedTuple):
    """A worker has not been heard for a while. Its attempts may still commit."""

    worker: int


class Heard(NamedTuple):
    worker: int


class Lost(NamedTuple):
    worker: int


class Found(NamedTuple):
    """A worker has shards of an earlier run, each given by channel and attempt."""

    worker: int
    shards: list[tuple[int, int]]


Event = Outcome | Tick | Silent | Heard | Lost | Found


@dataclass(eq=False, slots=True)
class Attempt:
    id: int
    unit: Unit
    worker: "Worker"
    started_s: float
    divisible: bool


@dataclass(eq=False, slots=True)
class Worker:
    rank: int
    host: str
    attempts: list[Attempt] = field(default_factory=list)  # the first runs, the second waits
    shards_told: Counter[int] = field(default_factory=Counter)  # by channel, a place in its log
    prepared: dict[int, int] = field(default_factory=dict)  # by stage, shards known at the time


class Scheduler:
    """Drives one job, until `lineage.complete` or a `failure`.

    Orders must reach each worker in sequence. Events may come late, twice or in any order.
    """

    def __init__(
        self, graph: Graph, hosts: Mapping[int, str], balance: Balance, run: int = 0
    ) -> None:
        self.lineage = Lineage(graph)
        self.failure: Failure | None = None
        self.absent: set[int] = set()
        self.lost: set[int] = set()
        self.reruns = self.remote_splits = 0
        self.commits: list[tuple[int, Commit]] = []  # for the journal, each with its unit
        self._graph, self._balance = graph, balance
        self._workers = {rank: Worker(rank, host) for rank, host in hosts.items()}
        self._retired: dict[int, str] = {}
        self._usable = dict(self._workers)
        self._ranks = list(hosts)
        self._idle = dict(self._workers)
        self._waiting: list[Policy] = [
            Locality(hosts) if stage.splits else PartitionAssignment(balance)
            for stage in graph.stages
        ]
        self._attempts: dict[int, Attempt] = {}
        self._attempts_at: dict[Unit, list[Attempt]] = {}
        self._attempt_ids = itertools.count(run << _RUN_SHIFT)
        self._deaths: Counter[Unit] = Counter()
        self._losses: Counter[int] = Counter()
        self._strays: dict[tuple[int, int], Shard] = {}
        self._now_s = 0.0
        self._orders: list[tuple[int, Order]] = []

    @property
    def moved(self) -> int:
        return sum(waiting.moved for waiting in self._waiting)

    def resume(
        self, commits: Iterable[tuple[int, Commit]], is_sound: Callable[[Shard], bool]
    ) -> None:
        """Take up the journal, before any event. `is_sound` checks a part of the output."""
        lineage = self.lineage
        for unit, commit in commits:
            lineage.commit(lineage.units[unit], NOBODY, commit)
        for shard in (shard for unit in lineage.units for shard in unit.shards.values()):
            if self._graph.channels[shard.channel].route is not Route.PARTS:
                self._strays[shard.channel, shard.attempt] = shard
            elif not is_sound(shard):
                lineage.discard(shard)
        self._reassess()

    def handle(self, event: Event) -> list[tuple[int, Order]]:
        """Returns orders, each with the rank that it is for."""
        freed = None
        match event:
            case Tick():
                self._now_s = event.now_s
            case Silent() | Heard() | Lost():
                self._on_presence(event)
            case Found():
                self._on_found(event)
            case _ if attempt := self._attempts.get(event.attempt):
                freed = attempt.worker
                self._on_outcome(attempt, event)
        if self.failure is None and not self.lineage.complete:
            self._queue_changed(freed)
            self._dispatch(freed)
            if isinstance(event, Tick):
                self._relieve()
                self._prepare()
        orders, self._orders = self._orders, []
        return orders

    def describe(self, unit: Unit) -> str:
        return f"unit {unit.index} of stage '{self._graph.stages[unit.stage].name}'"

    # Events.

    def _on_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        unit, rank = attempt.unit, attempt.worker.rank
        self._end(attempt)
        match outcome:
            case Commit():
                # A rival may have divided the unit elsewhere, so it cannot even serve as a rerun.
                for rival in list(self._attempts_at.get(unit, ())):
                    self._drop(rival)
                self.lineage.commit(unit, rank, outcome)
                self.commits.append((unit.id, outcome))
                if rank in self.absent:
                    self._reassess()
            case Unreadable():
                self._on_unreadable(outcome.shards)
            case Crashed():
                self.failure = outcome.failure
            case Retire():
                self._retired[rank] = outcome.reason
                for waiting in list(attempt.worker.attempts):
                    self._drop(waiting)
                self._reassess()
            case _:
                assert_never(outcome)

    def _on_unreadable(self, shards: list[Shard]) -> None:
        news = [shard.unit for shard in shards if self.lineage.discard(shard)]
        self._losses.update(news)
        for unit in news:
            if self._losses[unit] == MOST_LOSSES_PER_UNIT:
                self._fail(
                    f"the output of {self.describe(self.lineage.units[unit])} was lost "
                    f"{MOST_LOSSES_PER_UNIT} times. Is something removing the scratch folders?"
                )
        if news:
            self._reassess()

    def _on_found(self, found: Found) -> None:
        for key in found.shards:
            stray = self._strays.pop(key, None)
            if stray and self.lineage.units[stray.unit].shards[stray.channel] == stray:
                self.lineage.place(replace(stray, worker=found.worker))
        self._reassess()

    def _on_presence(self, event: Silent | Heard | Lost) -> None:
        if event.worker in self.lost:
            return
        if isinstance(event, Heard):
            self.absent.discard(event.worker)
        else:
            self.absent.add(event.worker)
        if isinstance(event, Lost):
            self.lost.add(event.worker)
            attempts = list(self._workers[event.worker].attempts)
            for attempt in attempts:
                self._end(attempt)
            if attempts:
                self._blame(attempts[0].unit)
        self._reassess()

    def _blame(self, unit: Unit) -> None:
        self._deaths[unit] += 1
        if self._deaths[unit] == MOST_DEATHS_PER_UNIT:
            self._fail(
                f"{self.describe(unit)} has killed {MOST_DEATHS_PER_UNIT} workers. "
                "It may crash, or need more memory than their hosts allow."
            )

    def _reassess(self) -> None:
        """Start from the facts again, after a change in who is there or in what can be read."""
        excused = self.absent | self._retired.keys()
        for rank in self._usable.keys() & excused:
            for waiting in self._waiting:
                for unit in waiting.dealt(rank):
                    waiting.remove(unit)
        self._usable = {rank: w for rank, w in self._workers.items() if rank not in excused}
        self._ranks = list(self._usable)
        self._idle = {rank: w for rank, w in self._usable.items() if not w.attempts}
        self.lineage.reassess(self.absent)
        if self._retired and len(self.lost | self._retired.keys()) == len(self._workers):
            self._fail(next(iter(self._retired.values())))
        elif len(self.absent) == len(self._workers) and self.lost:
            last = "".join(f", the last on {self.describe(u)}" for u in list(self._deaths)[-1:])
            self.failure = self.failure or Failure.of(StoppedError(f"every worker has died{last}"))

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or Failure.of(JobError(reason))

    # Attempts.

    def _queue_changed(self, freed: Worker | None) -> None:
        """A unit waits while it is wanted, has its own input, and no present worker is on it."""
        if not self._usable:
            return
        for unit in self.lineage.changed:
            waiting, followed = self._waiting[unit.stage], self.lineage.followed_shard(unit)
            attempts = self._attempts_at.get(unit, ())
            waits = (
                unit.wanted
                and (unit.follows is None or followed is not None)
                and all(attempt.worker.rank in self.absent for attempt in attempts)
            )
            if waits and unit not in waiting:
                # A piece starts with the worker that left it, which has its input at hand.
                home = freed.rank if freed and unit.piece else followed and followed.worker
                waiting.add(unit, home if home in self._usable else None, self._ranks)
            elif unit in waiting and not waits:
                waiting.remove(unit)
        self.lineage.changed.clear()

    def _dispatch(self, freed: Worker | None) -> None:
        """Upstream stages come first, since everything else waits for them."""
        stages = [n for n, units in enumerate(self._waiting) if units and self.lineage.is_ready(n)]
        workers = [freed] if freed and freed.rank in self._usable else []
        for worker in itertools.chain(workers, list(self._idle.values()) if stages else ()):
            for stage in stages:
                waiting = self._waiting[stage]
                while self._has_room(worker, waiting) and (unit := waiting.choose(worker.rank)):
                    waiting.remove(unit)
                    self._start(unit, worker)

    def _has_room(self, worker: Worker, waiting: Policy) -> bool:
        """While there is plenty, confirm one unit ahead, so that no worker waits on rank 0."""
        plenty = self._balance is Balance.DYNAMIC and len(waiting) > len(self._usable)
        return len(worker.attempts) < (2 if plenty else 1)

    def _start(self, unit: Unit, worker: Worker) -> None:
        attempt = Attempt(next(self._attempt_ids), unit, worker, self._now_s, not unit.committed)
        self._attempts[attempt.id] = attempt
        self._attempts_at.setdefault(unit, []).append(attempt)
        worker.attempts.append(attempt)
        self._idle.pop(worker.rank, None)
        self.reruns += unit.committed
        self.remote_splits += bool(unit.hosts) and worker.host not in unit.hosts
        shards = self._news(worker, unit.stage)
        if followed := self.lineage.followed_shard(unit):
            shards.append(followed)
        follows, totals = followed.unit if followed else None, self.lineage.totals
        run = Run(attempt.id, unit.stage, unit.index, unit.piece, follows, shards, totals)
        self._orders.append((worker.rank, run))

    def _end(self, attempt: Attempt) -> None:
        worker, unit = attempt.worker, attempt.unit
        del self._attempts[attempt.id]
        self._attempts_at[unit].remove(attempt)
        if not self._attempts_at[unit]:
            del self._attempts_at[unit]
        if worker.attempts[0] is attempt:
            worker.attempts[-1].started_s = self._now_s
        worker.attempts.remove(attempt)
        if not worker.attempts and worker.rank in self._usable:
            self._idle[worker.rank] = worker
        self.lineage.changed.append(unit)

    def _drop(self, attempt: Attempt) -> None:
        self._end(attempt)
        self._orders.append((attempt.worker.rank, Drop(attempt.id)))

    def _news(self, worker: Worker, stage: int) -> list[Shard]:
        news: list[Shard] = []
        for channel in self._graph.reads(stage, Route.SHUFFLE, Route.BROADCAST, Route.PARTS):
            log = self.lineage.channels[channel].log
            news += log[worker.shards_told[channel] :]
            worker.shards_told[channel] = len(log)
        return news

    # Work at intervals.

    def _relieve(self) -> None:
        """Find work for idle workers among those that have been on one unit for longest."""
        if not self._idle or self._balance is not Balance.DYNAMIC:
            return
        running = [worker.attempts[0] for worker in self._usable.values() if worker.attempts]
        slow = [each for each in running if self._now_s - each.started_s >= DIVIDE_AFTER_S]
        slow = sorted(slow, key=lambda attempt: attempt.started_s)[: len(self._idle)]
        pieces = 2 + 2 * len(self._idle) // max(len(slow), 1)
        for attempt in slow:
            if len(attempt.worker.attempts) > 1:
                self._drop(attempt.worker.attempts[1])
            elif attempt.divisible:
                attempt.divisible = False
                self._orders.append((attempt.worker.rank, Divide(attempt.id, pieces)))
        self._queue_changed(None)
        self._dispatch(None)

    def _prepare(self) -> None:
        """Tell workers of new shards for the partitions that they were dealt."""
        for stage, waiting in enumerate(self._waiting):
            channels = self._graph.reads(stage, Route.SHUFFLE) if waiting else []
            known = sum(len(self.lineage.channels[channel].log) for channel in channels)
            for worker in self._usable.values() if known else ():
                if worker.prepared.get(stage) != known and (units := waiting.dealt(worker.rank)):
                    worker.prepared[stage] = known
                    partitions = sorted({unit.index for unit in units})
                    prepare = Prepare(stage, partitions, self._news(worker, stage))
                    self._orders.append((worker.rank, prepare))
