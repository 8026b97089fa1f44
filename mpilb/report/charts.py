"""The geometry of the page's drawings. The template turns it into SVG."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpilb.graph import Graph
from mpilb.report.activity import Activity, Floats
from mpilb.trace import Trace

WIDTH, HEIGHT = 480, 150
BOX_WIDTH, BOX_HEIGHT, _COLUMN, _ROW = 124, 46, 164, 66
_STEPS = 160
_MOST_SPACED_BARS = 64
_COLOURS = [
    "#4477aa",
    "#ee8866",
    "#228833",
    "#ccbb44",
    "#aa3377",
    "#66ccee",
    "#bb5566",
    "#44aa99",
    "#9977dd",
    "#997700",
]


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


class Series(NamedTuple):
    """`values` hold between one edge and the next."""

    name: str
    colour: str
    values: Floats


class Shape(NamedTuple):
    name: str
    colour: str
    path: str


class Chart(NamedTuple):
    id: str
    title: str
    note: str
    shapes: list[Shape]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts(trace: Trace, activity: Activity) -> Iterator[Chart]:
    yield _cpu_use(trace, activity)
    yield _finishing_times(trace, activity)
    if len(trace.joins) > 1:
        yield from _join(trace)


def _cpu_use(trace: Trace, activity: Activity) -> Chart:
    def share(amounts_s: Floats) -> Floats:
        return activity.in_use(amounts_s, _STEPS) * 100 / len(activity.ranks)

    series = [
        Series(stage.name, colour(number), share(activity.cpu_s * (activity.stage == number)))
        for number, stage in enumerate(trace.graph.stages)
        if activity.stage_s[number]
    ]
    waiting = share(np.maximum(activity.busy_s - activity.cpu_s, 0))
    series.append(Series("in a unit, but waiting", "#8884", waiting))
    note = "Per cent of the workers that were on a core, by stage."
    return _stacked("cpu", "CPU use", note, activity.edges_s(_STEPS), series, top=100)


def _finishing_times(trace: Trace, activity: Activity) -> Chart:
    stage, workers = activity.heaviest, len(activity.ranks)
    name = trace.graph.stages[stage].name
    began_s = activity.start_s[activity.stage == stage].min(initial=activity.seconds)
    heights, edges = np.maximum(activity.finishes_s(stage) - began_s, 0), np.arange(workers + 1.0)
    if workers <= _MOST_SPACED_BARS:
        edges = np.clip(np.add.outer(edges, [-0.1, 0.1]).ravel(), 0, workers)
        heights = np.append(np.outer(heights, [0, 1]), 0)
    note = f"By worker, seconds from the start of “{name}” to the end of its last unit."
    chart = _stacked("finish", "Finishing times", note, edges, [Series("", colour(stage), heights)])
    rows = range(0, workers, math.ceil(workers / 8))
    ticks = [((row + 0.5) * WIDTH / workers, str(activity.ranks[row])) for row in rows]
    return chart._replace(x_ticks=ticks)


def _join(trace: Trace) -> Iterator[Chart]:
    samples = trace.joins[:: math.ceil(len(trace.joins) / _STEPS)]
    edges_s = np.array([0, *(sample.at_s for sample in samples)])
    arrived = np.array([(0, 0), *(sample.arrived_bytes for sample in samples)])
    rates = np.diff(arrived, axis=0).T / np.maximum(np.diff(edges_s), 1e-3) / 1e6
    graph = trace.graph
    reads = next(stage.reads for stage in graph.stages if stage.tiling)
    sides = [graph.channels[channel].producer for channel in reads]
    series = [Series(graph.stages[n].name, colour(n), r) for n, r in zip(sides, rates, strict=True)]
    yield _stacked("arrival", "Arrival rates", "MB a second from each side.", edges_s, series)
    edges_s = np.array([*edges_s[1:], max(trace.seconds, edges_s[-1])])
    if samples[0].buddy_sizes:
        groups = np.array([sample.buddy_sizes for sample in samples], float).T
        series = [Series("", colour(number), sizes) for number, sizes in enumerate(groups)]
        note = "Workers in the buddy of each bucket group, one band a group."
        yield _stacked("buddies", "Buddy sizes", note, edges_s, series)
        weights = [Series("", colour(7), np.array([sample.arrived_weight for sample in samples]))]
        note = "At 1, buddies follow the work that has arrived; at 0, the work at the sources."
        yield _stacked("weight", "Weight of arrived work", note, edges_s, weights, top=1)


def _stacked(
    id: str, title: str, note: str, edges: Floats, series: Sequence[Series], top: float = 0
) -> Chart:
    """Areas in steps, each on top of those before it."""
    levels = np.cumsum([np.zeros(len(edges) - 1), *(each.values for each in series)], axis=0)
    top, right = top or float(levels.max()) * 1.05 or 1, float(edges[-1]) or 1
    xs = np.repeat(edges * WIDTH / right, 2)[1:-1]
    ys = np.repeat(HEIGHT - np.minimum(levels / top, 1) * HEIGHT, 2, axis=1)
    shapes = []
    for each, low, high in zip(series, ys, ys[1:], strict=False):
        points = zip([*xs, *xs[::-1]], [*high, *low[::-1]], strict=True)
        path = "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + "Z"
        shapes.append(Shape(each.name, each.colour, path))
    x_ticks = [(tick * WIDTH / right, f"{tick:g} s") for tick in _ticks(right, 8)]
    y_ticks = [(HEIGHT - tick * HEIGHT / top, f"{tick:g}") for tick in _ticks(top, 5)]
    return Chart(id, title, note, shapes, x_ticks, y_ticks)


def _ticks(top: float, most: int) -> list[float]:
    power = 10.0 ** math.floor(math.log10(top / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * most >= top)
    return [step * number for number in range(int(top / step + 1e-9) + 1)]


class Diagram(NamedTuple):
    width: int
    height: int
    boxes: list[tuple[int, int]]  # of each stage, its top left corner
    arrows: list[tuple[str, str]]  # each a route and a path


def diagram(graph: Graph) -> Diagram:
    """A stage stands to the right of all that it reads. An arrow that skips a column dips."""
    columns: list[int] = []
    filled: Counter[int] = Counter()
    boxes, arrows, dip = [], [], 0
    for stage in graph.stages:
        channels = [graph.channels[read] for read in stage.reads]
        column = max((columns[channel.producer] + 1 for channel in channels), default=0)
        columns.append(column)
        boxes.append((column * _COLUMN + 1, filled[column] * _ROW + 1))
        filled[column] += 1
        x, y = boxes[-1]
        for channel in channels:
            left, top = boxes[channel.producer]
            if columns[channel.producer] == column - 1:
                start = f"{left + BOX_WIDTH},{top + BOX_HEIGHT // 2}"
                across, down = x - left - BOX_WIDTH - 2, y - top
                path = f"M{start} c20,0 {across - 20},{down} {across},{down}"
            else:
                dip += 10
                start, low = f"{left + BOX_WIDTH // 2},{top + BOX_HEIGHT}", max(y, top) + BOX_HEIGHT
                path = (
                    f"M{start} V{low + dip + 6} H{x + BOX_WIDTH // 2 - dip} V{y + BOX_HEIGHT + 2}"
                )
            arrows.append((channel.route.value, path))
    height = (max(filled.values()) - 1) * _ROW + BOX_HEIGHT + dip + 10
    return Diagram(max(columns) * _COLUMN + BOX_WIDTH + 2, height, boxes, arrows)
