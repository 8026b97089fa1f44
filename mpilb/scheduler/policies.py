"""Which of a stage's waiting units a worker gets."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from mpilb.graph import Balance
from mpilb.scheduler.lineage import Unit

Queue = OrderedDict[Unit, None]


class Policy(Protocol):
    """The waiting units of one stage."""

    moved: int

    def __len__(self) -> int: ...

    def __contains__(self, unit: Unit) -> bool: ...

    def add(self, unit: Unit, home: int | None, workers: Sequence[int]) -> None:
        """`home` is a worker that has the unit's input, and `workers` are all that take work."""

    def remove(self, unit: Unit) -> None: ...

    def choose(self, worker: int) -> Unit | None:
        """The unit that a worker is to run next, which the caller removes."""

    def dealt(self, worker: int) -> list[Unit]:
        """The units that a worker can expect to get."""


class Locality:
    """For splits: one that the worker's host has on its disk, else any."""

    moved = 0

    def __init__(self, hosts: Mapping[int, str]) -> None:
        self._hosts = hosts
        self._all: Queue = Queue()
        self._on_host: defaultdict[str, Queue] = defaultdict(Queue)

    def __len__(self) -> int:
        return len(self._all)

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._all

    def add(self, unit: Unit, home: int | None, workers: Sequence[int]) -> None:
        self._all[unit] = None
        for host in unit.hosts:
            self._on_host[host][unit] = None

    def remove(self, unit: Unit) -> None:
        del self._all[unit]
        for host in unit.hosts:
            self._on_host[host].pop(unit, None)

    def choose(self, worker: int) -> Unit | None:
        return next(iter(self._on_host[self._hosts[worker]] or self._all), None)

    def dealt(self, worker: int) -> list[Unit]:
        return []


class PartitionAssignment:
    """For channels: an even deal, from which a worker that runs out takes others' partitions."""

    def __init__(self, balance: Balance) -> None:
        self.moved = 0
        self._balance = balance
        self._hands: dict[int, Queue] = {}  # only those that are not empty
        self._holder: dict[Unit, int] = {}
        self._started: Counter[int] = Counter()
        self._unsorted: set[int] = set()

    def __len__(self) -> int:
        return len(self._holder)

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._holder

    def add(self, unit: Unit, home: int | None, workers: Sequence[int]) -> None:
        worker = workers[unit.index % len(workers)] if home is None else home
        self._holder[unit] = worker
        self._hands.setdefault(worker, Queue())[unit] = None
        if self._balance is Balance.DYNAMIC:
            self._unsorted.add(worker)

    def remove(self, unit: Unit) -> None:
        worker = self._holder.pop(unit)
        del self._hands[worker][unit]
        if not self._hands[worker]:
            del self._hands[worker]

    def choose(self, worker: int) -> Unit | None:
        if worker in self._hands:
            unit = next(iter(self._in_order(worker)))
        elif self._hands and self._balance is not Balance.STATIC:
            unit = next(reversed(self._in_order(self._victim())))
            self.moved += 1
        else:
            return None
        self._started[worker] += 1
        return unit

    def dealt(self, worker: int) -> list[Unit]:
        return list(self._hands.get(worker, ()))

    def _victim(self) -> int:
        """The worker with the most partitions waiting; of those, the one furthest behind."""
        return max(self._hands, key=lambda rank: (len(self._hands[rank]), -self._started[rank]))

    def _in_order(self, worker: int) -> Queue:
        """Largest first, where the policy asks for it. Sizes are known once a stage can run."""
        if worker in self._unsorted:
            self._unsorted.remove(worker)
            largest_first = sorted(self._hands[worker], key=lambda unit: -unit.size_bytes)
            self._hands[worker] = Queue.fromkeys(largest_first)
        return self._hands[worker]
