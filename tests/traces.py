"""Traces of made-up runs, whose right answers can be worked out by hand."""

from mpilb.graph import Balance, Channel, Graph, Route, Split, Stage, Tiling
from mpilb.simulator.description import describe
from mpilb.simulator.simulation import Simulation
from mpilb.trace import Span, Trace

MB = 10**6


def _in_turn(graph, work_s, partition_bytes, **fields):
    """One worker runs every unit. `work_s` has a list for each stage."""
    spans, now_s = [], 0.0
    for stage, units in enumerate(work_s):
        for index, seconds in enumerate(units):
            index *= not graph.stages[stage].live
            spans.append(Span(1, stage, index, now_s, now_s + seconds, 0, seconds, MB, MB, ""))
            now_s += seconds
    fields |= {"seconds": now_s, "partition_bytes": partition_bytes}
    return Trace(graph, {1: "here"}, "dynamic", spans, **fields)


def map_reduce(map_s=(1,) * 8, reduce_s=(1,) * 8, names=("map", "reduce"), **fields):
    """Each split and each partition has a megabyte."""
    stages = Stage(names[0], splits=(Split(b"", MB),) * len(map_s)), Stage(names[1], reads=(0,))
    graph = Graph(stages, (Channel(0, Route.SHUFFLE), Channel(1, Route.PARTS)), 1)
    return _in_turn(graph, [map_s, reduce_s], [[MB] * len(reduce_s), [MB]], **fields)


def live_join():
    """Each side brings 16 chunks of a megabyte, and the join is 4 seconds of work."""
    feeds = (Stage(name, splits=(Split(b"", 0),), live=True) for name in ("left", "right"))
    stages = *feeds, Stage("join", reads=(0, 1), tiling=Tiling(16, finishes=False))
    channels = Channel(0, Route.SHUFFLE), Channel(1, Route.SHUFFLE), Channel(2, Route.PARTS)
    work_s = [[0.1] * 16, [0.1] * 16, [0.25] * 16]
    return _in_turn(Graph(stages, channels, 2), work_s, [[MB] * 16, [MB] * 16, [MB]])


def simulate(trace, hosts, balance="dynamic", event_s=0, **tables):
    """Rank 0's cost is fixed, so the result is the same every time."""
    tables |= {"hosts": hosts, "rank0": {"event_s": event_s}}
    return Simulation(trace, describe(tables), Balance(balance)).run()
