"""What the workers did and when, as arrays."""

import numpy as np
from numpy.typing import NDArray

from mpilb.trace import Trace

Floats = NDArray[np.float64]


class Activity:
    """Each array has a value for each span. Feeds are left out, since they mostly wait."""

    def __init__(self, trace: Trace) -> None:
        stages = trace.graph.stages
        self.ranks = sorted(trace.hosts)
        self.seconds = max(trace.seconds, 1e-3)
        spans = [span for span in trace.spans if not stages[span.stage].live]
        self.row = np.searchsorted(self.ranks, [span.worker for span in spans])
        self.stage = np.array([span.stage for span in spans], int)
        self.start_s, self.end_s, self.fetch_s, self.cpu_s = (
            np.array([(s.start_s, s.end_s, s.fetch_s, s.cpu_s) for s in spans]).reshape(-1, 4).T
        )
        self.busy_s: Floats = self.end_s - self.start_s
        self.stage_s = np.bincount(self.stage, self.busy_s, len(stages))
        self.work_s = max(float(self.busy_s.sum()), 1e-9)
        self.heaviest = int(self.stage_s.argmax())

    @property
    def busy_share(self) -> float:
        return min(self.work_s / (self.seconds * len(self.ranks)), 1)

    def edges_s(self, steps: int) -> Floats:
        return np.linspace(0, self.seconds, steps + 1)

    def in_use(self, amounts_s: Floats, steps: int) -> Floats:
        """Workers' worth of some seconds in each step, where a span spends its own evenly."""
        rates = amounts_s / np.maximum(self.busy_s, 1e-6)
        times_s = np.concatenate([[0], self.start_s, self.start_s + np.maximum(self.busy_s, 1e-6)])
        order = times_s.argsort(kind="stable")
        levels = np.concatenate([[0], rates, -rates])[order].cumsum()
        spent_s = np.concatenate([[0], (levels[:-1] * np.diff(times_s[order])).cumsum()])
        in_steps_s = np.diff(np.interp(self.edges_s(steps), times_s[order], spent_s))
        return np.array(in_steps_s * steps / self.seconds).clip(min=0)

    def finishes_s(self, stage: int) -> Floats:
        """When each worker ended its last unit of a stage, or 0 if it had none."""
        ends_s, of_stage = np.zeros(len(self.ranks)), self.stage == stage
        np.maximum.at(ends_s, self.row[of_stage], self.end_s[of_stage])
        return ends_s

    def spread_s(self, stage: int) -> float:
        """From the first worker that was done with a stage to the last."""
        ends_s = self.finishes_s(stage)
        return float(np.ptp(ends_s[ends_s > 0])) if ends_s.any() else 0.0


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:,.0f} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
