"""Which workers there are, which attempts they have, and the orders that start and end those."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mpilb.messages import ATTEMPT_STEP, Drop, Order, Run, Shard
from mpilb.scheduler.lineage import Lineage, Unit
from mpilb.scheduler.pace import Pace

_RUN_SHIFT = 28  # An attempt's id starts with the number of its run.


@dataclass(eq=False, slots=True)
class Attempt:
    id: int
    unit: Unit
    worker: "Worker"
    is_rerun: bool
    is_backup: bool = False
    asked_s: float | None = None  # when it was asked to divide


@dataclass(eq=False, slots=True)
class Worker:
    rank: int
    host: str
    attempts: list[Attempt] = field(default_factory=list)  # the first runs, the second waits
    feeds: list[Attempt] = field(default_factory=list)  # which run beside those
    shards_told: Counter[int] = field(default_factory=Counter)  # by channel, a place in its log


class Roster:
    def __init__(self, hosts: Mapping[int, str], lineage: Lineage, pace: Pace, run: int) -> None:
        self.workers = {rank: Worker(rank, host) for rank, host in hosts.items()}
        self.usable = dict(self.workers)
        self.idle = dict(self.workers)
        self.attempts: dict[int, Attempt] = {}
        self.orders: list[tuple[int, Order]] = []
        self._lineage, self._pace = lineage, pace
        self._attempts_at: dict[Unit, list[Attempt]] = {}
        self._numbers = itertools.count(run << _RUN_SHIFT)

    def attempts_at(self, unit: Unit) -> Sequence[Attempt]:
        return self._attempts_at.get(unit, ())

    def excuse(self, ranks: set[int]) -> None:
        """From now on, all but these take work."""
        self.usable = {rank: worker for rank, worker in self.workers.items() if rank not in ranks}
        self.idle = {rank: worker for rank, worker in self.usable.items() if not worker.attempts}

    def can_start(self, unit: Unit) -> bool:
        has_own_input = unit.follows is None or self._lineage.followed_shard(unit) is not None
        return has_own_input and self._lineage.is_ready(unit.stage)

    def start(self, unit: Unit, worker: Worker) -> Attempt:
        attempt = self.open(next(self._numbers) * ATTEMPT_STEP, unit, worker)
        shards, follows = self.news(worker, unit.stage), None
        if followed := self._lineage.followed_shard(unit):
            shards.append(followed)
            follows = followed.unit
        place, totals = (unit.stage, unit.index, unit.piece, follows), self._lineage.totals
        self.orders.append((worker.rank, Run(attempt.id, *place, shards, totals, unit.size_bytes)))
        return attempt

    def open(self, number: int, unit: Unit, worker: Worker) -> Attempt:
        """Note an attempt that the worker knows of, or is about to."""
        attempt = self.attempts[number] = Attempt(number, unit, worker, unit.committed)
        self._attempts_at.setdefault(unit, []).append(attempt)
        if self._lineage.graph.stages[unit.stage].live:
            worker.feeds.append(attempt)
        else:
            worker.attempts.append(attempt)
            self.idle.pop(worker.rank, None)
            self._pace.busy_since_s.setdefault(worker.rank, self._pace.now_s)
        return attempt

    def end(self, attempt: Attempt) -> None:
        worker, unit = attempt.worker, attempt.unit
        del self.attempts[attempt.id]
        self._attempts_at[unit].remove(attempt)
        if not self._attempts_at[unit]:
            del self._attempts_at[unit]
        self._lineage.changed.append(unit)
        if attempt in worker.feeds:
            worker.feeds.remove(attempt)
            return
        if worker.attempts[0] is attempt:
            self._pace.busy_since_s[worker.rank] = self._pace.now_s
        worker.attempts.remove(attempt)
        if not worker.attempts:
            del self._pace.busy_since_s[worker.rank]
            if worker.rank in self.usable:
                self.idle[worker.rank] = worker

    def drop(self, attempt: Attempt) -> None:
        self.end(attempt)
        self.orders.append((attempt.worker.rank, Drop(attempt.id)))

    def news(self, worker: Worker, stage: int) -> list[Shard]:
        """The shards of a stage's inputs that the worker has not been told of."""
        news: list[Shard] = []
        for channel in self._lineage.whole_inputs[stage]:
            log = self._lineage.channels[channel].log
            news += log[worker.shards_told[channel] :]
            worker.shards_told[channel] = len(log)
        return news
