"""A trace as one HTML page that needs nothing else."""

from collections import Counter
from typing import Any, NamedTuple

import jinja2

from mpilb.report import charts
from mpilb.report.activity import Activity, counted, duration
from mpilb.report.findings import findings
from mpilb.trace import Span, Trace

_KINDS = ["", "moved", "piece", "backup", "rerun"]


class StageRow(NamedTuple):
    name: str
    colour: str
    units: int
    kinds: Counter[str]
    first_s: float
    last_s: float
    work_s: float
    fetch_s: float
    spread_s: float
    output_bytes: int


def render(trace: Trace) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"duration": duration, "counted": counted}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    activity = Activity(trace)
    return templates.get_template("page.html").render(
        trace=trace,
        activity=activity,
        findings=findings(trace),
        stages=_stage_rows(trace, activity),
        diagram=charts.diagram(trace.graph),
        charts=list(charts.charts(trace, activity)),
        sizes=charts,
        timeline=_timeline(trace, activity),
    )


def _stage_rows(trace: Trace, activity: Activity) -> list[StageRow]:
    by_stage: list[list[Span]] = [[] for _ in trace.graph.stages]
    for span in trace.spans:
        by_stage[span.stage].append(span)
    return [
        StageRow(
            stage.name,
            charts.colour(number),
            len(spans),
            Counter(span.kind for span in spans if not stage.live or span.kind != "piece"),
            min((span.start_s for span in spans), default=0),
            max((span.end_s for span in spans), default=0),
            float(activity.stage_s[number]),
            sum(span.fetch_s for span in spans),
            activity.spread_s(number),
            sum(span.output_bytes for span in spans),
        )
        for number, (stage, spans) in enumerate(zip(trace.graph.stages, by_stage, strict=True))
    ]


def _timeline(trace: Trace, activity: Activity) -> dict[str, Any]:
    """What timeline.js draws: for each worker, its spans and when it was lost."""
    rows: dict[int, dict[str, Any]] = {
        rank: {"rank": rank, "host": trace.hosts[rank], "spans": [], "lost": []}
        for rank in activity.ranks
    }
    for span in trace.spans:
        times_s = (round(seconds, 4) for seconds in (span.start_s, span.end_s, span.fetch_s))
        rows[span.worker]["spans"].append(
            [*times_s, span.stage, span.index, _KINDS.index(span.kind)]
        )
    for at_s, rank in trace.losses:
        rows[rank]["lost"].append(at_s)
    stages = [
        {"name": stage.name, "colour": charts.colour(number), "live": stage.live}
        for number, stage in enumerate(trace.graph.stages)
    ]
    return {
        "seconds": activity.seconds,
        "stages": stages,
        "kinds": _KINDS,
        "rows": [*rows.values()],
    }
