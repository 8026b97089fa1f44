"""A few plain sentences on where a run's time went, and what to change."""

from collections.abc import Iterator

import numpy as np

from mpilb.graph import Route
from mpilb.report.activity import Activity, counted, duration
from mpilb.trace import Trace

_NOTABLE = 0.15  # of the job's time
_UNEVEN = 0.05
_CROWDED = "Look for more workers than free cores, or for a slow disk."


def findings(trace: Trace) -> list[str]:
    activity = Activity(trace)
    checks = _losses, _sources, _master, _balance, _serial, _fetches, _cores, _outside
    advice = [sentence for check in checks for sentence in check(trace, activity)]
    verdict = "No single wait stands out, so it takes more or faster cores to shorten this job."
    return [*_overview(trace, activity), *(advice or [verdict])]


def _name(trace: Trace, stage: int) -> str:
    return f"“{trace.graph.stages[stage].name}”"


def _overview(trace: Trace, activity: Activity) -> Iterator[str]:
    workers, hosts = len(trace.hosts), len(set(trace.hosts.values()))
    yield (
        f"The {'simulated ' * trace.simulated}job took {duration(trace.seconds + trace.outside_s)} "
        f"with {counted(workers, 'worker')} on {counted(hosts, 'host')}. They were busy for "
        f"{activity.busy_share:.0%} of the {duration(trace.seconds)} in which units ran."
    )
    shares = activity.stage_s / activity.work_s
    largest = [int(stage) for stage in np.argsort(-shares)[:3] if shares[stage] >= 0.05]
    if largest:
        listed = ", ".join(f"{_name(trace, stage)} ({shares[stage]:.0%})" for stage in largest)
        yield f"Most of the work was in {listed}."
    if trace.resumed:
        yield "The job was resumed, and only its last run is shown."


def _losses(trace: Trace, activity: Activity) -> Iterator[str]:
    if lost := {worker for _, worker in trace.losses}:
        reruns = sum(span.kind == "rerun" for span in trace.spans)
        workers, units = counted(len(lost), "worker"), counted(reruns, "unit")
        yield f"{workers} died or fell silent, and {units} ran again."


def _sources(trace: Trace, activity: Activity) -> Iterator[str]:
    chunks = (span for span in trace.spans if trace.graph.stages[span.stage].live)
    last = max(chunks, key=lambda span: span.end_s, default=None)
    if last and last.end_s > (1 - _NOTABLE) * activity.seconds and activity.busy_share < 0.7:
        yield (
            f"Rows of {_name(trace, last.stage)} arrived until {duration(last.end_s)}, and the job "
            f"ended {duration(activity.seconds - last.end_s)} later. The source or its link is the "
            "limit: --select fewer columns, since more workers will not help."
        )


def _master(trace: Trace, activity: Activity) -> Iterator[str]:
    if (share := min(trace.master_busy_s / activity.seconds, 1)) > 0.5:
        yield (
            f"Rank 0 was busy for {share:.0%} of the time, so workers waited for it. "
            "Use fewer --partitions or fewer workers."
        )


def _balance(trace: Trace, activity: Activity) -> Iterator[str]:
    stage = activity.heaviest
    spread_s = activity.spread_s(stage)
    if spread_s <= _UNEVEN * activity.seconds:
        return
    longest_s = activity.busy_s[activity.stage == stage].max()
    if trace.balance != "dynamic":
        remedy = "--balance dynamic would share out the rest."
    elif longest_s >= spread_s and trace.graph.reads(stage, Route.SHUFFLE):
        remedy = f"Its longest unit took {duration(longest_s)}; more --partitions make it shorter."
    else:
        remedy = f"Its longest unit took {duration(longest_s)}."
    yield (
        f"The first worker was done with {_name(trace, stage)} {duration(spread_s)} before the "
        f"last, which is {spread_s / activity.seconds:.0%} of the run. {remedy}"
    )


def _serial(trace: Trace, activity: Activity) -> Iterator[str]:
    """Stages with too few units for even half of the workers."""
    workers = len(trace.hosts)
    for stage in np.flatnonzero(activity.stage_s).tolist():
        of_stage = activity.stage == stage
        seconds = activity.end_s[of_stage].max() - activity.start_s[of_stage].min()
        if 2 * (units := int(of_stage.sum())) <= workers and seconds > _NOTABLE * activity.seconds:
            joins_parts = trace.graph.reads(stage, Route.PARTS)
            remedy = (
                "Write to a folder (-o FOLDER/)." if joins_parts else "More workers cannot help it."
            )
            yield (
                f"{_name(trace, stage)} took {duration(seconds)} in only {counted(units, 'unit')}, "
                f"while the other workers had none of it. {remedy}"
            )


def _fetches(trace: Trace, activity: Activity) -> Iterator[str]:
    if (share := activity.fetch_s.sum() / activity.work_s) > _NOTABLE:
        yield (
            f"Units spent {share:.0%} of their time waiting for data from other workers. "
            "A faster network, or a faster disk for --scratch, would shorten that."
        )


def _cores(trace: Trace, activity: Activity) -> Iterator[str]:
    own_s = np.bincount(activity.row, activity.busy_s - activity.fetch_s, len(activity.ranks))
    cpu_s = np.bincount(activity.row, activity.cpu_s, len(activity.ranks))
    if own_s.sum() > _NOTABLE * activity.seconds and (share := cpu_s.sum() / own_s.sum()) < 0.7:
        worst = activity.ranks[int(((cpu_s + 1e-9) / (own_s + 1e-9)).argmin())]
        causes = "They waited for disks." if trace.simulated else _CROWDED
        yield (
            f"Running units were on a core for only {share:.0%} of their time, least of all on "
            f"worker {worst} ({trace.hosts[worst]}). {causes}"
        )


def _outside(trace: Trace, activity: Activity) -> Iterator[str]:
    if trace.outside_s > 2 * _NOTABLE * (activity.seconds + trace.outside_s):
        yield (
            f"Starting ranks, planning and publishing took {duration(trace.outside_s)}. "
            "A Cluster in Python starts its ranks once for many jobs."
        )
