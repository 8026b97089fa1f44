"""Which of a stage's waiting units a worker gets."""

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from mpilb.graph import Balance
from mpilb.scheduler.lineage import Unit
from mpilb.scheduler.pace import Pace

Queue = OrderedDict[Unit, None]

_LOCALITY_WAIT_S = 0.5


class Policy(Protocol):
    """The waiting units of one stage."""

    def __len__(self) -> int: ...

    def __contains__(self, unit: Unit) -> bool: ...

    def add(self, unit: Unit, home: int | None) -> None:
        """`home` is a worker that has the unit's input."""

    def remove(self, unit: Unit) -> None: ...

    def choose(self, worker: int, *, ahead: bool) -> Unit | None:
        """The unit that a worker is to run next, or `ahead` of time. The caller removes it."""

    def dealt(self, worker: int) -> list[Unit]:
        """The units that a worker can expect to get."""

    def tick(self, workers: Sequence[int]) -> None:
        """Time has passed, or the workers that take work have changed."""


class Locality:
    """For splits: one that the worker's host has on its disk, else any."""

    def __init__(self, hosts: Mapping[int, str], pace: Pace) -> None:
        self._hosts, self._pace = hosts, pace
        self._workers = len(hosts)
        self._all: Queue = Queue()
        self._on_host: defaultdict[str, Queue] = defaultdict(Queue)
        self._homes: dict[Unit, int] = {}  # of pieces
        self._waiting_since_s: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self._all)

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._all

    def add(self, unit: Unit, home: int | None) -> None:
        self._all[unit] = None
        if home is not None:
            self._homes[unit] = home
        for host in unit.hosts:
            self._on_host[host][unit] = None

    def remove(self, unit: Unit) -> None:
        del self._all[unit]
        for host in unit.hosts:
            self._on_host[host].pop(unit, None)

    def choose(self, worker: int, *, ahead: bool) -> Unit | None:
        unit = next(iter(self._on_host[self._hosts[worker]] or self._all), None)
        if unit and unit.hosts and self._hosts[worker] not in unit.hosts:
            return None if ahead or self._leaves_to_holders(worker, unit) else unit
        if unit:
            unit.moved = self._homes.pop(unit, worker) != worker
        return unit

    def dealt(self, worker: int) -> list[Unit]:
        return []

    def tick(self, workers: Sequence[int]) -> None:
        self._workers = len(workers)

    def _leaves_to_holders(self, worker: int, unit: Unit) -> bool:
        """The last few splits wait for about one unit's time, in which their hosts get to them."""
        pace = self._pace
        waited_s = pace.now_s - self._waiting_since_s.setdefault(worker, pace.now_s)
        patience_s = pace.seconds(unit.stage, unit.size_bytes, worker) or _LOCALITY_WAIT_S
        return len(self._all) <= self._workers and waited_s < patience_s


class PartitionAssignment:
    """For channels: a first deal, from which a worker that runs out takes others' partitions.

    In the paper the deal is even, and the victim has the most partitions. Dynamic balance goes by
    measured sizes and speeds instead, takes the largest first, and moves only what pays.
    """

    def __init__(self, balance: Balance, pace: Pace) -> None:
        self._balance, self._pace = balance, pace
        self._measures = balance is Balance.DYNAMIC
        self._workers: Sequence[int] = ()
        self._undealt: Queue = Queue()
        self._hands: dict[int, Queue] = {}  # only those that are not empty
        self._holder: dict[Unit, int] = {}
        self._hand_bytes: dict[int, int] = {}  # of the hands that are in order
        self._started: Counter[int] = Counter()
        self._victims: list[tuple[tuple[float, int], int]] | None = None

    def __len__(self) -> int:
        return len(self._holder) + len(self._undealt)

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._holder or unit in self._undealt

    def add(self, unit: Unit, home: int | None) -> None:
        if home is None:
            self._undealt[unit] = None
        else:
            self._give(unit, home)

    def remove(self, unit: Unit) -> None:
        if (worker := self._holder.pop(unit, None)) is None:
            del self._undealt[unit]
            return
        del self._hands[worker][unit]
        if worker in self._hand_bytes:
            self._hand_bytes[worker] -= unit.size_bytes
        if not self._hands[worker]:
            del self._hands[worker]

    def choose(self, worker: int, *, ahead: bool) -> Unit | None:
        self._deal()
        if worker in self._hands:
            unit = next(iter(self._in_order(worker)))
        elif self._hands and self._balance is not Balance.STATIC and not ahead:
            victim = self._victim()
            unit = next(reversed(self._in_order(victim)))
            if self._measures and not self._pays(unit, worker, victim):
                return None
            unit.moved = True
        else:
            return None
        self._started[worker] += 1
        return unit

    def dealt(self, worker: int) -> list[Unit]:
        self._deal()
        return list(self._hands.get(worker, ()))

    def tick(self, workers: Sequence[int]) -> None:
        self._workers, self._victims = workers, None

    def _deal(self) -> None:
        """Each partition, from the largest down, goes to the worker that would be done soonest."""
        if not self._undealt or not self._workers:
            return
        units, self._undealt = self._undealt, Queue()
        if not self._measures:
            for unit in units:
                self._give(unit, self._workers[unit.index % len(self._workers)])
            return
        speed, mean = self._pace.speed, sum(unit.size_bytes + 1 for unit in units) / len(units)
        done_at = [((len(self._hands.get(w, ())) + 1) * mean / speed(w), w) for w in self._workers]
        heapq.heapify(done_at)
        for unit in sorted(units, key=lambda unit: -unit.size_bytes):
            at, worker = done_at[0]
            self._give(unit, worker)
            heapq.heapreplace(done_at, (at + (unit.size_bytes + 1) / speed(worker), worker))

    def _give(self, unit: Unit, worker: int) -> None:
        self._holder[unit] = worker
        self._hands.setdefault(worker, Queue())[unit] = None
        self._hand_bytes.pop(worker, None)
        if self._victims is not None:
            heapq.heappush(self._victims, ((float("-inf"), 0), worker))

    def _victim(self) -> int:
        """The worker with the most waiting; of those, the one furthest behind."""
        if self._victims is None:
            self._victims = [(self._rank_as_victim(worker), worker) for worker in self._hands]
            heapq.heapify(self._victims)
        while True:  # A worker's place in the heap is corrected when it comes to the top.
            rank, worker = self._victims[0]
            if worker not in self._hands:
                heapq.heappop(self._victims)
            elif rank != (now := self._rank_as_victim(worker)):
                heapq.heapreplace(self._victims, (now, worker))
            else:
                return worker

    def _rank_as_victim(self, worker: int) -> tuple[float, int]:
        hand = self._in_order(worker)
        most = self._hand_bytes[worker] / self._pace.speed(worker) if self._measures else len(hand)
        return -most, self._started[worker]

    def _pays(self, unit: Unit, thief: int, victim: int) -> bool:
        """Whether the thief, fetch and all, would be done with a partition before the victim."""
        pace, size_bytes = self._pace, unit.size_bytes
        moved_s = pace.fetch_seconds(size_bytes) + pace.seconds(unit.stage, size_bytes, thief)
        left_s = pace.seconds(unit.stage, self._hand_bytes[victim], victim)
        return moved_s <= left_s + pace.elapsed_s(victim)

    def _in_order(self, worker: int) -> Queue:
        """Called only once a stage can run, when its partitions' sizes are final."""
        hand = self._hands[worker]
        if worker not in self._hand_bytes:
            self._hand_bytes[worker] = sum(unit.size_bytes for unit in hand)
            if self._measures:
                hand = self._hands[worker] = Queue.fromkeys(
                    sorted(hand, key=lambda u: -u.size_bytes)
                )
        return hand
