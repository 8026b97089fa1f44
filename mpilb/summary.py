"""The figures and the trace of a run that has ended, be it real or simulated."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from mpilb.messages import JobClosed
from mpilb.scheduler.core import Scheduler
from mpilb.trace import Trace


def summarize(scheduler: Scheduler, resumed: int = 0) -> dict[str, Any]:
    lineage = scheduler.lineage
    kinds = Counter(span.kind for span in scheduler.trace.spans)
    return {
        "output_rows": sum(part.rows for part in lineage.result()),
        **lineage.totals,
        "units": len(lineage.units),
        "units_moved": kinds["moved"] + kinds["backup"],
        "units_rerun": kinds["rerun"],
        "units_resumed": resumed,
        "splits": sum(len(stage.splits) for stage in lineage.graph.stages),
        "splits_remote": scheduler.remote_splits,
        "workers_lost": len(scheduler.absent),
        "reports": lineage.reports,
    }


def summarize_workers(
    hosts: Mapping[int, str], closed: Mapping[int, JobClosed]
) -> list[dict[str, Any]]:
    silent = JobClosed("", 0.0, 0)
    return [
        {
            "rank": rank,
            "host": host,
            "busy_seconds": closed.get(rank, silent).busy_seconds,
            "peak_rss_bytes": closed.get(rank, silent).peak_rss_bytes,
        }
        for rank, host in hosts.items()
    ]


def final_trace(scheduler: Scheduler, summary: Mapping[str, Any]) -> Trace:
    """The scheduler's trace, with what is known only at the end."""
    lineage = scheduler.lineage
    counts = [channel.packed_sizes.bit_length() // 64 + 1 for channel in lineage.channels]
    return replace(
        scheduler.trace,
        partition_bytes=[list(lineage.sizes(*each)) for each in enumerate(counts)],
        divided=sorted({unit.stage for unit in lineage.units if unit.is_piece}),
        output_rows=summary["output_rows"],
        resumed=summary["units_resumed"] > 0,
    )
