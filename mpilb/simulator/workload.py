"""What each unit of a job costs: a recorded run, cut again for another size and cluster."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from mpilb.formats.lines import LEAST_SPLIT_BYTES
from mpilb.graph import Route, Split, Stage
from mpilb.simulator.description import MOST_UNITS, Description, StageChange
from mpilb.simulator.rates import Rate
from mpilb.trace import Span, Trace

Floats = NDArray[np.float64]

_MOST_PARTITIONS = 100_000
_MOST_SLICES = 10**10
_MOST_CHUNKS = 20_000
_MOST_UNITS_PER_WORKER = 4  # that a job makes only for the sake of balance
_LEAST_CPU_SHARE = 0.05  # A run below this mostly waits, and its CPU time tells nothing of speed.


@dataclass(slots=True)
class StageCosts:
    """The arrays have a value for each split or partition."""

    work_s: Floats  # at speed 1
    output_share: Floats
    divides: bool
    chunks: int = 0  # of a feed
    rate: Rate | None = None  # at which a feed's bytes arrive


def recut(values: Sequence[float] | Floats, count: int) -> Floats:
    """The same total in another number of units, with the same unevenness among them."""
    old = np.asarray(values, float)
    sample = old[np.arange(count) * len(old) // count]
    total = sample.sum()
    return sample * (old.sum() / total) if total else np.full(count, old.sum() / count)


class Workload:
    def __init__(self, trace: Trace, description: Description, hosts: Sequence[str]) -> None:
        """`hosts` has the host of each worker."""
        self._trace, self._description, self._hosts = trace, description, hosts
        self._speeds = _worker_speeds(trace.spans)
        self._check_names()
        graph = trace.graph
        self.stages: list[StageCosts] = []
        self.partition_bytes: dict[int, Floats] = {}  # by channel
        self._recorded_counts: list[int] = []
        spans: list[list[Span]] = [[] for _ in graph.stages]
        for span in trace.spans:
            if span.kind != "rerun":
                spans[span.stage].append(span)
        stages = [self._add_stage(number, each) for number, each in enumerate(spans)]
        self.graph = replace(graph, stages=tuple(stages))
        for number, channel in enumerate(graph.channels):
            self._size_channel(number, 1, self._scale(channel.producer))
        self.channel_bytes = {n: float(sizes.sum()) for n, sizes in self.partition_bytes.items()}
        self.output_rows = round(
            trace.output_rows * self._scale(graph.channels[graph.result].producer)
        )

    def _check_names(self) -> None:
        stages = {stage.name: stage for stage in self._trace.graph.stages}
        for name, change in self._description.stages.items():
            if name not in stages:
                cause = f"the job has no such stage, only {', '.join(map(repr, stages))}"
                raise self._description.refuse(f"stages.{name}", cause)
            if change.rate and not stages[name].live:
                cause = "only a stage that reads a site or a database has a rate"
                raise self._description.refuse(f"stages.{name}.rate", cause)

    def _change(self, stage: int) -> StageChange:
        return self._description.stages.get(self._trace.graph.stages[stage].name, StageChange())

    def _scale(self, stage: int) -> float:
        return self._change(stage).scale or self._description.job.scale

    def _add_stage(self, number: int, spans: list[Span]) -> Stage:
        graph, change, scale = self._trace.graph, self._change(number), self._scale(number)
        stage, (recorded, count) = graph.stages[number], self._counts(number)
        work_s, output_bytes = np.zeros(recorded), np.full(recorded, 1e-9)
        for span in spans:
            busy_s = max(span.end_s - span.start_s - span.fetch_s, 0)
            work_s[span.index % recorded] += busy_s * self._speeds[span.worker]
            output_bytes[span.index % recorded] += span.output_bytes
        costs = StageCosts(
            recut(work_s, count) * scale
            + self._extra_shards(number) * self._description.job.shard_s,
            recut(output_bytes, count) / output_bytes.sum(),
            number in self._trace.divided if change.divides is None else change.divides,
        )
        if stage.live:
            costs.chunks = min(max(round(len(spans) * scale), 1), _MOST_CHUNKS)
            costs.rate = change.rate or _recorded_rate(spans)
        self.stages.append(costs)
        self._recorded_counts.append(recorded)
        for channel in graph.reads(number, Route.SHUFFLE):
            self._size_channel(channel, count, scale, recorded)
        for channel in graph.reads(number, Route.ONE_TO_ONE, Route.PARTS):
            self._size_channel(channel, 1, scale)
        weight = self._description.job.arrived_weight
        tiling = stage.tiling and replace(
            stage.tiling, buckets=count, groups=(), arrived_weight=weight
        )
        return replace(stage, splits=self._splits(stage, count, scale), tiling=tiling)

    def _counts(self, number: int) -> tuple[int, int]:
        """How many units a stage had, and how many the job would make of it now."""
        graph, stage = self._trace.graph, self._trace.graph.stages[number]
        for channel in graph.reads(number, Route.ONE_TO_ONE):
            producer = graph.channels[channel].producer
            return self._recorded_counts[producer], len(self.stages[producer].work_s)
        channels = graph.reads(number, Route.SHUFFLE)
        inputs = [self._trace.partition_bytes[channel] for channel in channels]
        inputs = inputs or [[split.size_bytes for split in stage.splits]]
        recorded, scale = max(1, *map(len, inputs)), self._scale(number)
        if settled := [self.partition_bytes[n] for n in channels if n in self.partition_bytes]:
            return recorded, len(settled[0])
        if stage.live or not (channels or stage.splits):
            return recorded, recorded
        workers, recorded_workers = len(self._hosts), len(self._trace.hosts)
        to_fit = round(recorded * scale) if recorded > 1 or stage.splits else 1
        for_each_worker = min(recorded / recorded_workers, _MOST_UNITS_PER_WORKER) * (recorded > 1)
        to_balance = min(
            for_each_worker * workers, sum(map(sum, inputs)) * scale / LEAST_SPLIT_BYTES
        )
        count = self._change(number).units or max(to_fit, round(to_balance), 1)
        if count > (most := _MOST_PARTITIONS if channels else MOST_UNITS):
            cause = f"the stage would have {count:,} units, and may have {most:,}"
            raise self._description.refuse(f"stages.{stage.name}.units", cause)
        producers = sum(len(self.stages[graph.channels[n].producer].work_s) for n in channels)
        if producers * count > _MOST_SLICES:
            cause = f"{producers:,} producers times {count:,} partitions pass {_MOST_SLICES:,}"
            raise self._description.refuse(f"stages.{stage.name}.units", cause)
        return recorded, count

    def _extra_shards(self, number: int) -> int:
        """A partition has a slice in every producer's shard, and each has to be opened."""
        graph = self._trace.graph
        producers = (graph.channels[n].producer for n in graph.reads(number, Route.SHUFFLE))
        return sum(max(len(self.stages[n].work_s) - self._recorded_counts[n], 0) for n in producers)

    def _size_channel(self, channel: int, count: int, scale: float, recorded: int = 1) -> None:
        """The first reader decides."""
        sizes = self._trace.partition_bytes[channel]
        padded = sizes + [0] * (recorded - len(sizes))
        self.partition_bytes.setdefault(channel, recut(padded, count) * scale)

    def _splits(self, stage: Stage, count: int, scale: float) -> tuple[Split, ...]:
        if not stage.splits:
            return ()
        hosts, choose = sorted(set(self._hosts)), random.Random(stage.name).sample
        replicas = min(self._description.job.replicas, len(hosts))
        sizes = recut([split.size_bytes for split in stage.splits], count) * scale
        return tuple(Split(b"", int(size), tuple(choose(hosts, replicas))) for size in sizes)


def _worker_speeds(spans: Sequence[Span]) -> dict[int, float]:
    """A worker that got less of a core than the best one made its units look longer."""
    cpu_s: defaultdict[int, float] = defaultdict(float)
    busy_s: defaultdict[int, float] = defaultdict(lambda: 1e-9)
    for span in spans:
        cpu_s[span.worker] += span.cpu_s
        busy_s[span.worker] += max(span.end_s - span.start_s - span.fetch_s, 0)
    shares = {worker: min(cpu_s[worker] / busy_s[worker], 1) for worker in busy_s}
    best = max(shares.values())
    return {w: share / best if best >= _LEAST_CPU_SHARE else 1 for w, share in shares.items()}


def _recorded_rate(chunks: Sequence[Span]) -> Rate:
    ends_s = [0.0, *(chunk.end_s for chunk in chunks)]
    gaps_s = np.maximum(np.diff(ends_s), 1e-6).tolist()
    sizes = (max(chunk.output_bytes, 1) for chunk in chunks)
    return Rate([(gap, size / gap) for gap, size in zip(gaps_s, sizes, strict=True)] or [(1, 1)])
