"""The real scheduler among make-believe workers that die, stall, and are heard late or twice.

Rows are numbers, and every stage passes on those that it reads. So a job is right if its result
holds each number once. `python tests/simulation.py FIRST LAST` runs a range of seeds, of this
simulation and of the store's.
"""

import itertools
import pickle
import random
import struct
import sys
from collections import Counter, defaultdict, deque

from msgspec.structs import replace

from mpilb.graph import Balance, Channel, Graph, Route, Split, Stage, Tiling
from mpilb.messages import (
    ATTEMPT_STEP,
    Commit,
    Divide,
    Drop,
    Prepare,
    Retire,
    Run,
    Unreadable,
    Written,
)
from mpilb.scheduler.core import Scheduler
from mpilb.scheduler.events import Found, Heard, Lost, Silent, Tick

from store_simulation import simulate_store

ROWS_PER_SPLIT = 12
MOST_STEPS = 200_000


def random_graph(rng):
    """Chains from one or two sources, with side branches that come back as broadcasts."""
    stages, channels = [], []

    def add(reads=(), splits=()):
        stages.append(Stage(f"s{len(stages)}", splits=tuple(splits), reads=tuple(reads)))
        return len(stages) - 1

    def link(producer, route):
        channels.append(Channel(producer, route))
        return len(channels) - 1

    def source():
        first = sum(len(stage.splits) for stage in stages)
        starts = [ROWS_PER_SPLIT * (first + number) for number in range(rng.randint(1, 7))]
        spans = [pickle.dumps((start, start + ROWS_PER_SPLIT)) for start in starts]
        return add(splits=[Split(span, 1, (f"host{rng.randrange(3)}",)) for span in spans])

    last = source()
    if rng.random() < 0.3:
        last = add([link(last, Route.SHUFFLE), link(source(), Route.SHUFFLE)])
    for _ in range(rng.randint(0, 3)):
        reads = [link(last, rng.choice([Route.SHUFFLE, Route.ONE_TO_ONE]))]
        if rng.random() < 0.5:
            reads.append(link(add([link(last, Route.SHUFFLE)]), Route.BROADCAST))
        last = add(reads)
    if rng.random() < 0.5:
        last = add([link(last, Route.PARTS)])
    result = link(last, Route.PARTS)
    return Graph(tuple(stages), tuple(channels), result)


class FakeWorker:
    def __init__(self, rank):
        self.rank = rank
        self.orders = deque()
        self.runs = deque()
        self.dividing = {}
        self.shards = defaultdict(dict)
        self.stalled = False
        self.dead = False


class Simulation:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.partitions = rng.randint(1, 9)
        self.graph = self.random_graph()
        self.rows = ROWS_PER_SPLIT * sum(len(stage.splits) for stage in self.graph.stages)
        self.faults_left = rng.choice([0, 2, 6])
        self.files = {}  # by channel and attempt: the writer, and its rows in each partition
        self.now_s = 0.0
        self.journal = []
        self.runs = 0
        self.start()

    def random_graph(self):
        return random_graph(self.rng)

    def start(self, _worker=None):
        """Also the restart after rank 0 is lost, with other workers and some files gone."""
        rng = self.rng
        self.workers = {rank: FakeWorker(rank) for rank in range(1, rng.randint(2, 7))}
        hosts = {rank: f"host{rank % 3}" for rank in self.workers}
        self.scheduler = Scheduler(self.graph, hosts, rng.choice(list(Balance)), self.runs)
        self.runs += 1
        self.events = []
        self.retired = set()
        survival, found = rng.choice([0, 0.8, 1]), defaultdict(list)
        for key, (_, partitions) in list(self.files.items()):
            is_part = self.graph.channels[key[0]].route is Route.PARTS
            if rng.random() < (0.9 if is_part else survival):
                heir = rng.choice(list(self.workers.values()))
                self.files[key] = heir, partitions
                found[heir.rank] += [] if is_part else [key]
            else:
                del self.files[key]
        del self.journal[len(self.journal) - rng.randrange(3) :]  # as after a power cut
        self.scheduler.resume(self.journal, lambda part: (part.channel, part.attempt) in self.files)
        self.events += [Found(rank, keys) for rank, keys in found.items()]

    def run(self):
        for _ in range(MOST_STEPS):
            if self.scheduler.failure and self.scheduler.failure.kind == "StoppedError":
                self.start()
            if self.scheduler.lineage.complete or self.scheduler.failure:
                return self.check_end()
            actions = [self.deliver, self.obey, self.work, self.tick, self.recover, self.fault]
            self.rng.choices(actions, [8, 8, 5, 2, 0.2, 0.5])[0]()
        raise AssertionError("the job does not end")

    def handle(self, event):
        lineage = self.scheduler.lineage
        committed = {unit: unit.piece for unit in lineage.units if unit.committed}
        for rank, order in self.scheduler.handle(event, self.now_s):
            assert rank not in self.scheduler.lost
            self.workers[rank].orders.append(order)
        self.journal += self.scheduler.entries
        self.scheduler.entries.clear()
        assert all(unit.committed and unit.piece == piece for unit, piece in committed.items())
        for stage in lineage.stages:
            assert stage.wanted == sum(unit.wanted for unit in stage.units)
            assert all(unit.wanted or unit.committed for unit in stage.units)

    def tick(self):
        self.now_s += self.rng.random() / 10
        self.handle(Tick())

    def deliver(self):
        if self.events:
            event = self.events.pop(self.rng.randrange(len(self.events)))
            if self.rng.random() < 0.1:
                self.events.append(event)
            self.handle(event)

    def some_worker(self):
        worker = self.rng.choice(list(self.workers.values()))
        return None if worker.dead or worker.stalled else worker

    def obey(self):
        worker = self.some_worker()
        if not worker or not worker.orders:
            return
        order = worker.orders.popleft()
        if isinstance(order, Run | Prepare):
            for shard in order.shards:
                worker.shards[shard.channel][shard.unit] = shard
        if isinstance(order, Run):
            worker.runs.append(order)
        elif isinstance(order, Divide):
            worker.dividing[order.attempt] = order.pieces
        elif isinstance(order, Drop):
            worker.runs = deque(
                run
                for run in worker.runs
                if run.attempt // ATTEMPT_STEP != order.attempt // ATTEMPT_STEP
            )

    def work(self):
        if (worker := self.some_worker()) and worker.runs:
            self.events.append(self.attempt(worker, worker.runs.popleft()))

    def attempt(self, worker, run):
        stage = self.graph.stages[run.stage]
        low, high = pickle.loads(run.piece) if run.piece else (0, self.rows)
        rows, unreadable = list(range(low, high)) if stage.splits else [], []
        for channel in stage.reads:
            route, known = self.graph.channels[channel].route, worker.shards[channel]
            read = []
            for shard in [known[run.follows]] if route is Route.ONE_TO_ONE else known.values():
                if (partitions := self.fetch(shard)) is None:
                    unreadable.append(shard)
                else:
                    read += partitions[run.index if route is Route.SHUFFLE else 0]
            if route is not Route.BROADCAST:
                rows += [row for row in read if low <= row < high]
            elif not unreadable:
                assert sorted(read) == list(range(self.rows)), "a broadcast is not whole"
        if unreadable:
            return Unreadable(run.attempt, unreadable)
        done, pieces = None, ()
        if run.attempt in worker.dividing and high - low > 2:
            cut, other = sorted(self.rng.sample(range(low + 1, high), 2))
            rows = [row for row in rows if row < cut]
            done, *pieces = map(pickle.dumps, [(low, cut), (cut, other), (other, high)])
        written = self.write(worker, run, rows)
        return Commit(
            run.attempt,
            written,
            {stage.name: len(rows)},
            done,
            tuple(pieces),
            seconds=self.rng.random() * worker.rank**2 / 20,
        )

    def fetch(self, shard):
        writer, partitions = self.files.get((shard.channel, shard.attempt), (None, None))
        is_local = self.graph.channels[shard.channel].route is not Route.PARTS
        return None if writer and is_local and (writer.dead or writer.stalled) else partitions

    def write(self, worker, run, rows):
        written = []
        for number, channel in enumerate(self.graph.channels):
            if channel.producer == run.stage and rows:
                count = self.partitions if channel.route is Route.SHUFFLE else 1
                partitions = [
                    [r for r in rows if count == 1 or r * r % count == p] for p in range(count)
                ]
                self.files[number, run.attempt] = worker, partitions
                sizes = struct.pack(f"<{count}Q", *map(len, partitions))
                written.append(Written(number, len(rows), sizes))
        return written

    def fault(self):
        worker = self.some_worker()
        if not worker or not self.faults_left:
            return
        self.faults_left -= 1
        self.rng.choice(self.faults(worker))(worker)

    def faults(self, worker):
        others = [w for w in self.workers.values() if not w.dead and w.rank not in self.retired]
        expendable = any(other is not worker for other in others)
        return [self.start, self.stall, self.lose_file, *[self.kill, self.retire] * expendable]

    def kill(self, worker):
        worker.dead = True
        self.events.append(Lost(worker.rank))

    def stall(self, worker):
        worker.stalled = True
        if self.rng.random() < 0.8:
            self.handle(Silent(worker.rank))

    def retire(self, worker):
        if worker.runs:
            self.retired.add(worker.rank)
            self.events.append(Retire(worker.runs.popleft().attempt, "a full disk"))

    def lose_file(self, worker):
        keys = [key for key in self.files if key[0] != self.graph.result]
        if keys:
            del self.files[self.rng.choice(keys)]

    def recover(self):
        for worker in self.workers.values():
            if worker.stalled:
                worker.stalled = False
                self.handle(Heard(worker.rank))

    def check_end(self):
        if self.scheduler.failure:
            assert "has killed" in self.scheduler.failure.text, self.scheduler.failure.text
            assert len(self.scheduler.lost) >= 2
            return
        lineage = self.scheduler.lineage
        parts = [self.files[part.channel, part.attempt][1][0] for part in lineage.result()]
        self.check_rows(Counter(row for part in parts for row in part))

    def check_rows(self, found):
        lineage = self.scheduler.lineage
        assert found == Counter(range(self.rows))
        for stage in self.graph.stages:
            expected = ROWS_PER_SPLIT * len(stage.splits) or self.rows
            assert lineage.totals[stage.name] == expected, "a unit was counted twice or never"


class JoinSimulation(Simulation):
    """A feed and a source of splits, joined in tiles. Each pair of rows in a bucket comes out once,
    and each row once more from the unit that finishes its bucket."""

    def random_graph(self):
        spans = [pickle.dumps((n * ROWS_PER_SPLIT, (n + 1) * ROWS_PER_SPLIT)) for n in range(4)]
        splits = [Split(span, 1) for span in spans]
        tiling = Tiling(self.partitions, True, (), self.rng.choice([None, 0, 0.5, 1]))
        stages = (
            Stage("feed", splits=(splits[0],), live=True),
            Stage("files", splits=tuple(splits[1:])),
            Stage("join", reads=(0, 1), tiling=tiling),
        )
        routes = Route.SHUFFLE, Route.SHUFFLE, Route.PARTS
        return Graph(stages, tuple(map(Channel, range(3), routes)), 2)

    def deliver(self):
        """A feed's commits keep their order, as they do between two ranks."""
        feeds = [event for event in self.events if getattr(event, "goes_on", False)]
        if feeds:
            self.events.remove(feeds[0])
            self.handle(feeds[0])
        else:
            super().deliver()

    def attempt(self, worker, run):
        if run.stage == 0:
            return self.feed(worker, run)
        if run.stage == 1:
            return super().attempt(worker, run)
        tile, sides = pickle.loads(run.piece), []
        for channel in (0, 1):
            shards = [
                s
                for s in worker.shards[channel].values()
                if not tile or s.number in tile.chunks[channel]
            ]
            if gone := [shard for shard in shards if self.fetch(shard) is None]:
                return Unreadable(run.attempt, gone)
            sides.append([row for shard in shards for row in self.fetch(shard)[run.index]])
        rows = [] if tile and tile.finishes else list(itertools.product(*sides))
        rows += sides[0] + sides[1] if not tile or tile.finishes else []
        return Commit(run.attempt, self.write(worker, run, rows), {})

    def feed(self, worker, run):
        low, high = pickle.loads(run.piece)
        written = self.write(worker, run, range(low, low + 2))
        if high - low == 2:
            return Commit(run.attempt, written, {})
        done, rest = pickle.dumps((low, low + 2)), pickle.dumps((low + 2, high))
        worker.runs.append(replace(run, attempt=run.attempt + 1, piece=rest))
        return Commit(run.attempt, written, {}, done, (rest,), goes_on=True)

    def tick(self):
        self.now_s += self.rng.random()
        super().tick()

    def check_rows(self, found):
        left, right = range(ROWS_PER_SPLIT), range(ROWS_PER_SPLIT, self.rows)
        pairs = [(a, b) for a in left for b in right if (a * a - b * b) % self.partitions == 0]
        assert found == Counter([*pairs, *left, *right])


def simulate_jobs(seed):
    Simulation(seed).run()
    JoinSimulation(seed).run()


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:])
    for seed in range(first, last):
        try:
            simulate_jobs(seed)
            simulate_store(seed)
        except Exception as error:
            raise SystemExit(f"seed {seed} fails: {error!r}") from error
    print(f"{last - first} schedules passed")
