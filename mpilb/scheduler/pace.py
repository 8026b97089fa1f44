"""How fast each worker is and how long a unit takes, as measured by the commits so far."""

from collections import Counter, defaultdict

from mpilb.scheduler.lineage import Unit

_MEMORY_S = 1.0  # of a worker's busy time, after which older units count for half
_SHORTEST_S = 0.005


class Pace:
    """A unit takes its size, times its stage's cost for a byte, over its worker's speed."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self.busy_since_s: dict[int, float] = {}  # by worker, on its present unit
        self._work_s: defaultdict[int, float] = defaultdict(float)  # by worker, at speed 1
        self._busy_s: defaultdict[int, float] = defaultdict(float)
        self._stage_s: defaultdict[int, float] = defaultdict(float)
        self._stage_bytes: Counter[int] = Counter()
        self._fetch_s, self._fetched_bytes = 0.0, 0

    def speed(self, worker: int) -> float:
        return (self._work_s[worker] + _SHORTEST_S) / (self._busy_s[worker] + _SHORTEST_S)

    def knows(self, stage: int) -> bool:
        return stage in self._stage_s

    def seconds(self, stage: int, size_bytes: int, worker: int) -> float:
        """Zero for a stage that nothing is known of yet."""
        cost = self._stage_s.get(stage, 0.0) / (self._stage_bytes[stage] or 1)
        return cost * max(size_bytes, 1) / self.speed(worker)

    def fetch_seconds(self, size_bytes: int) -> float:
        return size_bytes * self._fetch_s / (self._fetched_bytes or 1)

    def elapsed_s(self, worker: int) -> float:
        return self.now_s - self.busy_since_s.get(worker, self.now_s)

    def record(self, unit: Unit, worker: int, seconds: float) -> None:
        if self.knows(unit.stage) and seconds >= _SHORTEST_S:
            speed, fading = self.speed(worker), 0.5 ** (seconds / _MEMORY_S)
            work_s = self.seconds(unit.stage, unit.size_bytes, worker) * speed
            self._work_s[worker] = self._work_s[worker] * fading + work_s
            self._busy_s[worker] = self._busy_s[worker] * fading + seconds
        self._stage_s[unit.stage] += seconds * self.speed(worker)
        self._stage_bytes[unit.stage] += max(unit.size_bytes, 1)

    def record_move(self, unit: Unit, fetch_seconds: float) -> None:
        self._fetch_s += fetch_seconds
        self._fetched_bytes += unit.size_bytes
