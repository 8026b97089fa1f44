"""A worker that obeys real orders, and lets virtual time pass in place of the work."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpilb.graph import Route, Tile
from mpilb.messages import Commit, Divide, Drop, Prepare, Run, Written
from mpilb.scheduler.lineage import Lineage
from mpilb.simulator.clock import Clock, nap_left_s
from mpilb.simulator.description import Hosts
from mpilb.simulator.rates import Device
from mpilb.simulator.workload import Workload

_LEAST_STEP_S, _MOST_STEPS = 0.01, 16
_PIECE_OVERHEAD = 0.05  # of its unit's work, since a piece reads all of the input again


class Host:
    def __init__(self, name: str, kind: Hosts, workers: int) -> None:
        self.name, self.speed, self.latency_s = name, kind.speed, kind.latency_s
        self.disk, self.link = Device(kind.disk), Device(kind.link)
        self.remote_share = 1 - kind.cores / workers  # of what all workers have written

    def fetch(self, now_s: float, size_bytes: float) -> float:
        """What comes over the link is copied to the disk. Returns when it is there."""
        return max(self.link.move(now_s, size_bytes), self.disk.move(now_s, size_bytes))


class Piece(NamedTuple):
    """A stretch of a unit's work, which runs from 0 to 1."""

    tile: Tile | None = None
    low: float = 0.0
    high: float = 1.0


@dataclass(eq=False, slots=True)
class _Attempt:
    run: Run
    piece: Piece
    share: float  # of the whole split or partition
    work_s: float
    disk_bytes: float
    steps: int
    start_s: float
    ready_s: float
    steps_done: int = 0
    cpu_s: float = 0.0
    pieces_wanted: int = 0

    def divided(self) -> list[Piece]:
        """What is done, and then the pieces that are left, if any."""
        tile, low, high = self.piece
        stop = low + (high - low) * self.steps_done / self.steps
        count = min(self.pieces_wanted, self.steps - self.steps_done)
        edges = [low, *np.linspace(stop, high, count + 1).tolist()] if count else [low, high]
        return [Piece(tile, *stretch) for stretch in pairwise(edges)]


class Data:
    """What all workers know of the job and its channels. A shard's rows stand for its bytes."""

    def __init__(self, workload: Workload, lineage: Lineage, host_of: Mapping[int, Host]) -> None:
        self.workload, self.graph, self._lineage = workload, workload.graph, lineage
        stages, channels = range(len(self.graph.stages)), self.graph.channels
        self.shuffled = [self.graph.reads(stage, Route.SHUFFLE) for stage in stages]
        self.writes = [[n for n, c in enumerate(channels) if c.producer == s] for s in stages]
        self.host_of = host_of
        self.shares: dict[int, float] = {}  # by attempt, how much of its unit it covered
        self.indexed: Counter[tuple[int, int]] = Counter()  # by channel and bucket, the chunks
        self._arrived = [[0.0] for _ in channels]

    def arrived(self, channel: int) -> list[float]:
        """The share of a channel that lies in its first 0, 1, 2... shards."""
        shares, log = self._arrived[channel], self._lineage.channels[channel].log
        for shard in log[len(shares) - 1 :]:
            shares.append(shares[-1] + shard.rows / (self.workload.channel_bytes[channel] or 1))
        return shares

    def output(self, stage: int, share: float, left: float | None = None) -> list[Written]:
        """A share of all that a stage writes. A feed also says what share is `left`."""
        return [
            Written(
                channel,
                round(self.workload.channel_bytes[channel] * share),
                self._packed(channel, share),
                remaining=b"" if left is None else self._packed(channel, left),
            )
            for channel in self.writes[stage]
        ]

    def _packed(self, channel: int, share: float) -> bytes:
        return np.ceil(self.workload.partition_bytes[channel] * share).astype("<u8").tobytes()


class VirtualWorker:
    def __init__(self, host: Host, data: Data, clock: Clock, report: Callable[[Commit], None]):
        self.host, self.busy_s = host, 0.0
        self._data, self._clock, self._report = data, clock, report
        self._waiting: deque[Run] = deque()
        self._running: _Attempt | None = None
        self._active_s = self._heard_s = 0.0
        self._held: dict[tuple[int, int], tuple[float, float]] = {}  # a share, and from when
        self._indexed: Counter[tuple[int, int]] = Counter()

    def receive(self, order: Run | Prepare | Divide | Drop, sent_s: float) -> None:
        arrives_s = sent_s + self.host.latency_s
        if isinstance(order, Prepare):
            for partition in order.partitions:
                self._fetch_partition(order.stage, partition, arrives_s)
        else:
            self._heard_s = max(self._heard_s, arrives_s + nap_left_s(arrives_s - self._active_s))
            self._clock.at(self._heard_s, self._obey, order)

    def _obey(self, order: Run | Divide | Drop) -> None:
        self._active_s, running = self._clock.now_s, self._running
        if isinstance(order, Run):
            if self._data.graph.stages[order.stage].live:
                self._feed(order, 0, self._clock.now_s)
            else:
                self._waiting.append(order)
        elif running is None or running.run.attempt != order.attempt:
            if isinstance(order, Drop):
                self._waiting = deque(r for r in self._waiting if r.attempt != order.attempt)
        elif isinstance(order, Drop):
            self._running = None
        elif self._data.workload.stages[running.run.stage].divides:
            running.pieces_wanted = order.pieces
        self._start_next()

    def _start_next(self) -> None:
        if self._running or not self._waiting:
            return
        run, now_s, data = self._waiting.popleft(), self._clock.now_s, self._data
        given = pickle.loads(run.piece) if run.piece else None
        piece = given if isinstance(given, Piece) else Piece(given)
        costs = data.workload.stages[run.stage]
        share, rebuilt = self._extent(run, piece.tile)
        whole_s, length = float(costs.work_s[run.index]), piece.high - piece.low
        work_s = whole_s * (share * (length + _PIECE_OVERHEAD * (length < 1)) + rebuilt)
        ready_s = self._fetch(run)
        output_bytes = sum(data.workload.channel_bytes[n] for n in data.writes[run.stage])
        output_bytes *= float(costs.output_share[run.index]) * share * length
        disk_bytes = run.size_bytes * length + output_bytes
        is_stepped = costs.divides or self.host.disk.is_limited
        steps = min(int(whole_s * share * length / _LEAST_STEP_S), _MOST_STEPS) * is_stepped or 1
        amounts = share * length, work_s, disk_bytes, steps
        self._running = _Attempt(run, piece, *amounts, now_s, ready_s)
        self._clock.at(ready_s, self._step, self._running)

    def _step(self, attempt: _Attempt) -> None:
        """Between steps a unit can stop, and other workers get their turn at the disk."""
        if attempt is not self._running:
            return
        if attempt.steps_done == attempt.steps or (attempt.steps_done and attempt.pieces_wanted):
            self._commit(attempt)
            return
        now_s, steps = self._clock.now_s, attempt.steps
        computed_s = self.host.speed.finish_s(now_s, attempt.work_s / steps)
        stored_s = self.host.disk.move(now_s, attempt.disk_bytes / steps)
        attempt.steps_done += 1
        attempt.cpu_s += computed_s - now_s
        self._clock.at(max(computed_s, stored_s), self._step, attempt)

    def _extent(self, run: Run, tile: Tile | None) -> tuple[float, float]:
        """The share of its split or partition that a unit is, and the share to be indexed again."""
        data = self._data
        if run.follows is not None:
            return data.shares[run.shards[-1].attempt], 0
        if tile is None:
            return 1, 0
        channels = data.shuffled[run.stage]
        sizes = [float(data.workload.partition_bytes[n][run.index]) for n in channels]
        build = min((1, 0), key=lambda side: (tile.chunks[side].start > 0, sizes[side]))
        key, stop = (channels[build], run.index), tile.chunks[build].stop
        # The recorded costs include indexing each chunk once, but not on every worker.
        arrived, elsewhere = data.arrived(channels[build]), min(data.indexed[key], stop)
        again_bytes = max(arrived[elsewhere] - arrived[self._indexed[key]], 0) * sizes[build]
        for indexed in (self._indexed, data.indexed):
            indexed[key] = max(indexed[key], stop)
        return run.size_bytes / (sum(sizes) or 1), again_bytes / (sum(sizes) or 1)

    def _fetch(self, run: Run) -> float:
        """Returns when a unit's input is on this host."""
        data, host, now_s = self._data, self.host, self._clock.now_s
        if splits := data.graph.stages[run.stage].splits:
            holders = splits[run.index].hosts
            return host.link.move(
                now_s, run.size_bytes * bool(holders and host.name not in holders)
            )
        if run.follows is not None:
            is_remote = data.host_of[run.shards[-1].worker] is not host
            return host.fetch(now_s, run.size_bytes * is_remote)
        return self._fetch_partition(run.stage, run.index, now_s)

    def _fetch_partition(self, stage: int, index: int, now_s: float) -> float:
        data, ready_s = self._data, now_s
        for channel in data.shuffled[stage]:
            held, there_s = self._held.get((channel, index), (0.0, 0.0))
            if (share := data.arrived(channel)[-1]) > held:
                size_bytes = float(data.workload.partition_bytes[channel][index]) * (share - held)
                there_s = self.host.fetch(now_s, size_bytes * self.host.remote_share)
                self._held[channel, index] = share, there_s
            ready_s = max(ready_s, there_s)
        return ready_s

    def _commit(self, attempt: _Attempt) -> None:
        run, data, seconds = attempt.run, self._data, self._clock.now_s - attempt.start_s
        done, *rest = attempt.divided()
        data.shares[run.attempt] = share = attempt.share * attempt.steps_done / attempt.steps
        share *= float(data.workload.stages[run.stage].output_share[run.index])
        self._send(
            Commit(
                run.attempt,
                data.output(run.stage, share),
                {},
                pickle.dumps(done) if rest else None,
                tuple(map(pickle.dumps, rest)),
                seconds=seconds,
                fetch_seconds=attempt.ready_s - attempt.start_s,
                cpu_seconds=attempt.cpu_s,
            )
        )
        self.busy_s += seconds
        self._running = None
        self._start_next()

    def _feed(self, run: Run, number: int, since_s: float) -> None:
        """Commit one chunk when it has arrived, and then go on with the next."""
        data, costs = self._data, self._data.workload.stages[run.stage]
        assert costs.rate
        size_bytes = sum(data.workload.channel_bytes[n] for n in data.writes[run.stage])
        end_s = costs.rate.finish_s(since_s, size_bytes / costs.chunks)
        left = costs.chunks - number - 1
        written = data.output(run.stage, 1 / costs.chunks, left / costs.chunks)
        rest = (b"",) * bool(left)
        commit = Commit(
            run.attempt + number,
            written,
            {},
            b"",
            rest,
            goes_on=bool(left),
            seconds=end_s - since_s,
        )
        self._clock.at(end_s, self._send, commit)
        if left:
            self._clock.at(end_s, self._feed, run, number + 1, end_s)

    def _send(self, commit: Commit) -> None:
        self._active_s = self._clock.now_s
        self._clock.at(self._clock.now_s + self.host.latency_s, self._report, commit)
