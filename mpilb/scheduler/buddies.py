"""The policy for a join's tiles: each bucket group has a buddy, a set of workers, resized often."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from mpilb.graph import Balance
from mpilb.scheduler.lineage import Unit
from mpilb.scheduler.pace import Pace
from mpilb.scheduler.policies import Queue
from mpilb.scheduler.tiles import Tiler
from mpilb.trace import JoinSample, Trace

RESIZE_S = 0.25
HORIZON_S = 1.0
RIPE_BYTES = 2 << 20
RIPE_S = 0.5
_LEAST_GROUPS = 16


def pack_groups(sizes: Sequence[float]) -> tuple[int, ...]:
    """The group of each bucket. The largest bucket that is left goes to the lightest group."""
    lightest = [
        (0.0, group) for group in range(min(len(sizes), max(_LEAST_GROUPS, len(sizes) // 8)))
    ]
    groups = [0] * len(sizes)
    for bucket in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        load, groups[bucket] = lightest[0]
        heapq.heapreplace(lightest, (load + sizes[bucket] + 1, groups[bucket]))
    return tuple(groups)


def buddy_sizes(
    workers: int, arrived: Sequence[float], source: Sequence[float], x: float
) -> list[int]:
    """The paper's formula, rounded by largest remainder. A term that sums to zero has no weight."""
    all_arrived, all_source = sum(arrived), sum(source)
    x = x if all_arrived and all_source else float(bool(all_arrived))
    shares = [
        workers * (x * here / (all_arrived or 1) + (1 - x) * there / (all_source or 1))
        for here, there in zip(arrived, source, strict=True)
    ]
    sizes = [int(share) for share in shares]
    by_remainder = sorted(range(len(sizes)), key=lambda group: sizes[group] - shares[group])
    for group in by_remainder[: workers - sum(sizes)]:
        sizes[group] += 1
    return sizes


def measured_weight(arrived: float, source: float, bytes_per_s: float) -> float:
    """Work at the sources counts only as far as it can arrive soon."""
    return arrived / (arrived + min(source, bytes_per_s * HORIZON_S) or 1)


class Buddies:
    """A buddy is a preference: a worker takes its own group's work first, and then any other.

    With static balance it is a fence, and is never resized. Tiles are cut only when a worker has
    nothing else to do, so they grow by themselves when the workers fall behind.
    """

    def __init__(
        self,
        tiler: Tiler,
        balance: Balance,
        pace: Pace,
        cut: Callable[[int], list[Unit]],
        trace: Trace,
    ) -> None:
        self._pace, self._trace = pace, trace
        self._bytes_per_s = 0.0
        self._tiler, self._balance, self._cut = tiler, balance, cut
        self._groups = tiler.tiling.groups
        self._workers: Sequence[int] = ()
        self._group_of: dict[int, int] = {}  # by worker
        self._last_worker: dict[int, int] = {}  # by bucket; it may still have the index
        self._waiting: defaultdict[int, Queue] = defaultdict(Queue)  # by bucket, none empty
        self._new_since_s: dict[int, float] = {}
        self._ripe: set[int] = set()
        self._resized_s, self._arrived_bytes = float("-inf"), 0

    def __len__(self) -> int:
        return len(self._waiting) + len(self._ripe)

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._waiting.get(unit.index, ())

    def add(self, unit: Unit, home: int | None) -> None:
        self._waiting[unit.index][unit] = None

    def remove(self, unit: Unit) -> None:
        del self._waiting[unit.index][unit]
        if not self._waiting[unit.index]:
            del self._waiting[unit.index]

    def dealt(self, worker: int) -> list[Unit]:
        return []

    def choose(self, worker: int, *, ahead: bool) -> Unit | None:
        self._ripe = {number for number in self._ripe if self._tiler.buckets[number].new_bytes}
        candidates: Iterable[int] = self._waiting.keys() | (set() if ahead else self._ripe)
        if self._balance is Balance.STATIC:
            candidates = [number for number in candidates if self._is_fenced_in(worker, number)]
        number = max(candidates, key=lambda each: self._appeal(worker, each), default=None)
        if number is None:
            return None
        for unit in () if number in self._waiting else self._cut(number):
            self._waiting[number][unit] = None
        self._new_since_s.pop(number, None)
        unit = next(iter(self._waiting[number]))
        unit.moved = self._last_worker.get(number, worker) != worker
        self._last_worker[number] = worker
        return unit

    def tick(self, workers: Sequence[int]) -> None:
        self._workers, now_s = workers, self._pace.now_s
        buckets = self._tiler.buckets
        for number, bucket in enumerate(buckets):
            if new_bytes := bucket.new_bytes:
                since_s = self._new_since_s.setdefault(number, now_s)
                if new_bytes >= RIPE_BYTES or now_s - since_s >= RIPE_S:
                    self._ripe.add(number)
        if not self._groups and all(self._tiler.chunks):
            self._groups = pack_groups([sum(b.arrived) + sum(b.at_source) for b in buckets])
        if self._groups and now_s - self._resized_s >= RESIZE_S:
            arrived_bytes = sum(sum(bucket.arrived) for bucket in buckets)
            rate = (arrived_bytes - self._arrived_bytes) / (now_s - self._resized_s)
            self._bytes_per_s = (self._bytes_per_s + rate) / 2
            self._resized_s, self._arrived_bytes = now_s, arrived_bytes
            self._resize()

    def _resize(self) -> None:
        """Workers stay where they are, as far as the new sizes allow."""
        count = max(self._groups) + 1
        arrived, source = [0.0] * count, [0.0] * count
        for number, (bucket, group) in enumerate(
            zip(self._tiler.buckets, self._groups, strict=True)
        ):
            whole = [
                here + there for here, there in zip(bucket.arrived, bucket.at_source, strict=True)
            ]
            arrived[group] += bucket.work(bucket.tiled, bucket.arrived) if bucket.new_bytes else 0
            arrived[group] += sum(unit.size_bytes for unit in self._waiting.get(number, ()))
            source[group] += bucket.work(bucket.arrived, whole)
        x = self._tiler.tiling.arrived_weight
        x = measured_weight(sum(arrived), sum(source), self._bytes_per_s) if x is None else x
        seats, free = buddy_sizes(len(self._workers), arrived, source, x), []
        left, right = (
            sum(bucket.arrived[side] for bucket in self._tiler.buckets) for side in (0, 1)
        )
        is_fixed = self._balance is Balance.STATIC
        self._trace.joins.append(
            JoinSample(self._pace.now_s, (left, right), x, [] if is_fixed else list(seats))
        )
        if is_fixed:
            return
        for worker in self._workers:
            if (group := self._group_of.pop(worker, -1)) >= 0 and seats[group]:
                seats[group] -= 1
                self._group_of[worker] = group
            else:
                free.append(worker)
        vacancies = (group for group, left in enumerate(seats) for _ in range(left))
        self._group_of.update(zip(free, vacancies, strict=False))

    def _group(self, bucket: int) -> int:
        return self._groups[bucket] if self._groups else bucket

    def _appeal(self, worker: int, number: int) -> tuple[bool, bool, bool, int]:
        waiting = self._waiting.get(number)
        return (
            self._group(number) == self._group_of.get(worker),
            self._last_worker.get(number, worker) == worker,
            waiting is not None,
            next(iter(waiting)).size_bytes if waiting else self._tiler.buckets[number].new_bytes,
        )

    def _is_fenced_in(self, worker: int, bucket: int) -> bool:
        fences = min(len(self._workers), max(self._groups, default=0) + 1)
        return self._workers.index(worker) % fences == self._group(bucket) % fences
