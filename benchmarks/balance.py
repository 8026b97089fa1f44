"""How evenly real ranks share a job, with unequal workers and with skewed data.

python benchmarks/balance.py [unequal] [even] [skew CONNECT.dat] [top RETAIL.dat]
"""

import json
import statistics
import sys
import tempfile
import threading
from pathlib import Path

from mpilb import Cluster
from mpilb.jobs import join, mine

import harness
from joining import narrow
from throttle import throttled

EQUAL, UNEQUAL = [0.4] * 4, [0.6, 0.6, 0.2, 0.2]


def workloads(cluster, folder):
    baskets = harness.generated("quest-5m.dat", "baskets", "--baskets", 5_000_000)
    sides = narrow("uniform", "parquet", 40_000_000, 10_000_000)[:2]
    options = {"cluster": cluster, "output": folder / "out", "overwrite": True}
    return {
        "mining": lambda **more: mine(baskets, min_count=50, **options, **more),
        "joining": lambda **more: join(*sides, on="k", partitions=48, **options, **more),
    }


def unequal(folder):
    def seconds(run, shares, swap_after=None, balance="dynamic"):
        with throttled(pids, shares) as now:
            swap = threading.Timer(swap_after or 1e6, now.reverse)
            swap.start()
            summary = run(balance=balance)
            swap.cancel()
        return summary["seconds"]

    harness.header("Job", "Equal, s", "Unequal, s", "Changing, s", "`paper`, s", "`static`, s")
    with Cluster(4) as cluster:
        pids = [worker.pid for worker in cluster.workers(print)]
        for name, run in workloads(cluster, folder).items():
            half = run()["seconds"] / 2
            cases = [(EQUAL,), (UNEQUAL,), (UNEQUAL, half)]
            rounds = [[seconds(run, *case) for case in cases] for _ in range(3)]
            others = [seconds(run, UNEQUAL, None, balance) for balance in ("paper", "static")]
            harness.row(name, *map(statistics.median, zip(*rounds, strict=True)), *others)


def even(folder):
    harness.header("Job", "`dynamic`, s", "`static`, s", "Ratio")
    with Cluster(2) as cluster:
        for name, run in workloads(cluster, folder).items():
            rounds = [[run(balance=b)["seconds"] for b in ("dynamic", "static")] for _ in range(5)]
            dynamic, static = map(statistics.median, zip(*rounds[1:], strict=True))
            harness.row(name, dynamic, static, dynamic / static)


def traced(job, folder, *inputs, **options):
    """The second run's time and spans, since the first loads the kernels."""
    for _ in range(2):
        job(*inputs, output=folder / "out", overwrite=True, trace=folder / "trace.json", **options)
    trace = json.loads((folder / "trace.json").read_text())
    names = [stage["name"] for stage in trace["graph"]["stages"]]
    return trace["seconds"], [(span[0], names[span[1]], span[4]) for span in trace["spans"]]


def skew(folder, connect):
    harness.header("Job on 8 workers", "Seconds", "From the first worker's end to the last's")
    left = harness.generated(
        "zipf-1.25.parquet", "tables", "--rows", 4 * 10**7, "--keys", 10**7, "--zipf", 1.25
    )
    right = narrow("uniform", "parquet", 40_000_000, 10_000_000)[1]
    with Cluster(8) as cluster:
        runs = {
            "connect, closed, at 6,000": traced(
                mine, folder, connect, kind="closed", min_count=6000, cluster=cluster
            ),
            "Zipf 1.25 join": traced(
                join, folder, left, right, on="k", how="full", cluster=cluster
            ),
        }
    for name, (seconds, spans) in runs.items():
        ends = {worker: end_s for worker, _, end_s in spans}.values()
        harness.row(name, seconds, f"{(max(ends) - min(ends)) / seconds:.1%}")


def top(folder, retail):
    with Cluster() as cluster:
        seconds, spans = traced(mine, folder, retail, top_k=50, min_count=2, cluster=cluster)
    ends = {stage: end_s for _, stage, end_s in spans}
    after_s = ends["aggregate"] - ends["FP"]
    print(f"Top-50: {seconds:.2f} s, of which {after_s / seconds:.1%} after the last FP unit")


if __name__ == "__main__":
    words = iter(sys.argv[1:] or ["unequal", "even"])
    for word in words:
        with tempfile.TemporaryDirectory() as folder:
            files = [next(words)] if word in ("skew", "top") else []
            {"unequal": unequal, "even": even, "skew": skew, "top": top}[word](Path(folder), *files)
