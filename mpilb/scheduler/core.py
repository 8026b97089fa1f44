"""The scheduler: events in, orders for workers out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import assert_never

from msgspec.structs import replace

from mpilb.errors import JobError, StoppedError
from mpilb.graph import Balance, Graph, Route
from mpilb.messages import (
    Commit,
    Crashed,
    Cut,
    Failure,
    Order,
    Outcome,
    Prepare,
    Retire,
    Shard,
    Unreadable,
)
from mpilb.scheduler.buddies import Buddies
from mpilb.scheduler.events import Event, Found, Heard, Lost, Presence, Silent, Tick
from mpilb.scheduler.lineage import NOBODY, Lineage, Unit
from mpilb.scheduler.pace import Pace
from mpilb.scheduler.policies import Locality, PartitionAssignment, Policy
from mpilb.scheduler.relief import relieve
from mpilb.scheduler.roster import Attempt, Roster, Worker
from mpilb.trace import Span, Trace, outline

MOST_DEATHS_PER_UNIT = 2
MOST_LOSSES_PER_UNIT = 8

Entry = tuple[int, Commit | Cut]
"""For the journal: a commit with its unit, or a cut."""


class Scheduler:
    """Drives one job, until `lineage.complete` or a `failure`.

    Orders must reach each worker in sequence, and a feed's commits must come in sequence. Other
    events may come late, twice or in any order.
    """

    def __init__(self, graph: Graph, hosts: Mapping[int, str], balance: Balance, run: int = 0):
        self.lineage = Lineage(graph)
        self.failure: Failure | None = None
        self.absent: set[int] = set()
        self.lost: set[int] = set()
        self.entries: list[Entry] = []
        self.remote_splits = 0
        self.trace = Trace(outline(graph), dict(hosts), balance.value)
        self._graph, self._balance = graph, balance
        self._confirms_ahead = balance is Balance.DYNAMIC and not run
        self._pace = Pace()
        self._roster = Roster(hosts, self.lineage, self._pace, run)
        self._waiting = [self._policy(stage, hosts) for stage in range(len(graph.stages))]
        self._ready: list[int] = []
        self._retired: dict[int, str] = {}
        self._prepared: dict[tuple[int, int], int] = {}  # by stage and worker, the shards known
        self._strays: dict[tuple[int, int], Shard] = {}
        self._deaths: Counter[Unit] = Counter()
        self._losses: Counter[int] = Counter()
        self._tick_policies()

    def resume(self, entries: Iterable[Entry], is_sound: Callable[[Shard], bool]) -> None:
        """Take up the journal, before any event. `is_sound` checks a part of the output."""
        lineage = self.lineage
        for unit, entry in entries:
            if isinstance(entry, Cut):
                lineage.cut(entry.stage, entry.bucket)
            else:
                lineage.commit(lineage.units[unit], NOBODY, entry)
        for shard in (shard for unit in lineage.units for shard in unit.shards.values()):
            if self._graph.channels[shard.channel].route is not Route.PARTS:
                self._strays[shard.channel, shard.attempt] = shard
            elif not is_sound(shard):
                lineage.discard(shard)
        self._reassess()

    def handle(self, event: Event, now_s: float) -> list[tuple[int, Order]]:
        """`now_s` counts from the start of the run. Returns orders, each with its worker."""
        roster, freed = self._roster, None
        self._pace.now_s = self.trace.seconds = now_s
        match event:
            case Tick():
                self._tick_policies()
            case Silent() | Heard() | Lost():
                self._on_presence(event)
            case Found():
                self._on_found(event)
            case _ if attempt := roster.attempts.get(event.attempt):
                freed = attempt.worker
                self._on_outcome(attempt, event)
        if self.failure is None and not self.lineage.complete and roster.usable:
            self._dispatch(freed)
            if isinstance(event, Tick):
                if roster.idle and self._balance is Balance.DYNAMIC:
                    relieve(roster, self._pace)
                    self._dispatch(None)
                self._prepare()
        orders, roster.orders = roster.orders, []
        return orders

    def _policy(self, stage: int, hosts: Mapping[int, str]) -> Policy:
        if tiler := self.lineage.tilers.get(stage):
            return Buddies(tiler, self._balance, self._pace, partial(self._cut, stage), self.trace)
        if self._graph.stages[stage].splits:
            return Locality(hosts, self._pace)
        return PartitionAssignment(self._balance, self._pace)

    def _cut(self, stage: int, bucket: int) -> list[Unit]:
        self.entries.append((NOBODY, Cut(stage, bucket)))
        return self.lineage.cut(stage, bucket)

    # Events.

    def _on_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        roster, worker = self._roster, attempt.worker
        roster.end(attempt)
        match outcome:
            case Commit():
                self._on_commit(attempt, outcome)
            case Unreadable():
                self._on_unreadable(outcome.shards)
            case Crashed():
                self.failure = outcome.failure
            case Retire():
                self._retired[worker.rank] = outcome.reason
                for other in [*worker.attempts, *worker.feeds]:
                    roster.drop(other)
                self._reassess()
            case _:
                assert_never(outcome)

    def _on_commit(self, attempt: Attempt, commit: Commit) -> None:
        roster, unit, worker = self._roster, attempt.unit, attempt.worker
        # A rival may have divided the unit elsewhere, so it cannot even serve as a rerun.
        for rival in list(roster.attempts_at(unit)):
            roster.drop(rival)
        self._measure(attempt, commit)
        pieces = self.lineage.commit(unit, worker.rank, commit)
        self.entries.append((unit.id, commit))
        if commit.goes_on:
            roster.open(attempt.id + 1, pieces[0], worker)
        if worker.rank in self.absent:
            self._reassess()

    def _measure(self, attempt: Attempt, commit: Commit) -> None:
        unit, worker, pace = attempt.unit, attempt.worker, self._pace
        self.remote_splits += bool(unit.hosts) and worker.host not in unit.hosts
        if commit.done is None and not unit.is_piece:
            pace.record(unit, worker.rank, commit.seconds - commit.fetch_seconds)
            if unit.moved:
                pace.record_move(unit, commit.fetch_seconds)
        kinds = {"rerun": attempt.is_rerun, "backup": attempt.is_backup, "moved": unit.moved}
        kind = next((name for name, applies in kinds.items() if applies), "piece" * unit.is_piece)
        times = max(pace.now_s - commit.seconds, 0), pace.now_s
        sizes = unit.size_bytes, sum(written.size_bytes for written in commit.written)
        costs = commit.fetch_seconds, commit.cpu_seconds
        self.trace.spans.append(
            Span(worker.rank, unit.stage, unit.index, *times, *costs, *sizes, kind)
        )

    def _on_unreadable(self, shards: list[Shard]) -> None:
        news = [shard.unit for shard in shards if self.lineage.discard(shard)]
        self._losses.update(news)
        for unit in news:
            if self._losses[unit] == MOST_LOSSES_PER_UNIT:
                self._fail(
                    f"the output of {self._describe(self.lineage.units[unit])} was lost "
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

    def _on_presence(self, event: Presence) -> None:
        if event.worker in self.lost:
            return
        if isinstance(event, Heard):
            self.absent.discard(event.worker)
        else:
            self.absent.add(event.worker)
            self.trace.losses.append((self._pace.now_s, event.worker))
        if isinstance(event, Lost):
            self.lost.add(event.worker)
            worker = self._roster.workers[event.worker]
            # Its last commit may have died with it, so the unit that was next is a suspect too.
            for attempt in worker.attempts:
                self._blame(attempt.unit)
            self._confirms_ahead = False  # Next time, there will be only one suspect.
            for attempt in [*worker.attempts, *worker.feeds]:
                self._roster.end(attempt)
        self._reassess()

    def _blame(self, unit: Unit) -> None:
        self._deaths[unit] += 1
        unit.is_suspect = True
        if self._deaths[unit] == MOST_DEATHS_PER_UNIT:
            self._fail(
                f"{self._describe(unit)} has killed {MOST_DEATHS_PER_UNIT} workers. "
                "It may crash, or need more memory than their hosts allow."
            )

    def _reassess(self) -> None:
        """Start from the facts again, after a change in who is there or in what can be read."""
        roster, excused = self._roster, self.absent | self._retired.keys()
        for rank, waiting in itertools.product(roster.usable.keys() & excused, self._waiting):
            for unit in waiting.dealt(rank):
                waiting.remove(unit)
        roster.excuse(excused)
        self._tick_policies()
        self.lineage.reassess(self.absent)
        self._ready = []
        if self._retired and len(self.lost | self._retired.keys()) == len(roster.workers):
            self._fail(next(iter(self._retired.values())))
        elif len(self.absent) == len(roster.workers) and self.lost:
            last = "".join(f", the last on {self._describe(u)}" for u in list(self._deaths)[-1:])
            self.failure = self.failure or Failure.of(StoppedError(f"every worker has died{last}"))

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or Failure.of(JobError(reason))

    def _describe(self, unit: Unit) -> str:
        return f"unit {unit.index} of stage '{self._graph.stages[unit.stage].name}'"

    # Orders.

    def _tick_policies(self) -> None:
        workers = list(self._roster.usable)
        for waiting in self._waiting:
            waiting.tick(workers)

    def _dispatch(self, freed: Worker | None) -> None:
        """Serve the worker that has just reported, and idle ones if there is news for them.

        Upstream stages come first, since everything else waits for them.
        """
        roster, queued = self._roster, self._queue_changed(freed)
        before = self._ready
        self._ready = [n for n, w in enumerate(self._waiting) if w and self.lineage.is_ready(n)]
        if freed and freed.rank in roster.usable:
            self._serve(freed)
        if not freed or any(stage in queued or stage not in before for stage in self._ready):
            for worker in list(roster.idle.values()) if self._ready else ():
                if not any(self._waiting[stage] for stage in self._ready):
                    break
                self._serve(worker)

    def _queue_changed(self, freed: Worker | None) -> set[int]:
        """A unit waits while it is wanted, has its own input, and no present worker is on it.

        Returns the stages that have new units waiting.
        """
        roster, queued = self._roster, set()
        changed, self.lineage.changed = self.lineage.changed, []
        for unit in changed:
            waiting, followed = self._waiting[unit.stage], self.lineage.followed_shard(unit)
            waits = (
                unit.wanted
                and (unit.follows is None or followed is not None)
                and all(each.worker.rank in self.absent for each in roster.attempts_at(unit))
            )
            if waits and self._graph.stages[unit.stage].live:
                roster.start(unit, min(roster.usable.values(), key=lambda w: len(w.feeds)))
            elif waits and unit not in waiting:
                # A piece starts with the worker that left it, which has its input at hand.
                home = freed.rank if freed and unit.is_piece else followed and followed.worker
                waiting.add(unit, home if home in roster.usable else None)
                queued.add(unit.stage)
            elif unit in waiting and not waits:
                waiting.remove(unit)
        return queued

    def _serve(self, worker: Worker) -> None:
        """While there is plenty, one unit is confirmed ahead, so that no worker waits on rank 0."""
        roster = self._roster
        for stage in self._ready:
            waiting = self._waiting[stage]
            while len(worker.attempts) < 2:
                ahead = bool(worker.attempts)
                plenty = self._confirms_ahead and len(waiting) > len(roster.usable)
                if (ahead and not plenty) or not (unit := waiting.choose(worker.rank, ahead=ahead)):
                    break
                waiting.remove(unit)
                roster.start(unit, worker)

    def _prepare(self) -> None:
        """Tell workers of new shards for the partitions that they were dealt."""
        roster = self._roster
        for stage, waiting in enumerate(self._waiting):
            channels = self._graph.reads(stage, Route.SHUFFLE) if waiting else []
            known = sum(len(self.lineage.channels[channel].log) for channel in channels)
            for rank, worker in roster.usable.items() if known else ():
                if self._prepared.get((stage, rank)) != known and (units := waiting.dealt(rank)):
                    self._prepared[stage, rank] = known
                    partitions = sorted({unit.index for unit in units})
                    roster.orders.append(
                        (rank, Prepare(stage, partitions, roster.news(worker, stage)))
                    )
