"""Simulated figures, from the traces of real runs. Those are recorded once, and kept.

python benchmarks/simulated.py record BASKETS   mine 10 million Quest baskets, for the next two
python benchmarks/simulated.py paper [MILLIONS...]
python benchmarks/simulated.py large [WORKERS:SPLITS:PARTITIONS...]
python benchmarks/simulated.py join [LINK...]
python benchmarks/simulated.py events [WORKERS:PARTITIONS...]
"""

import os
import random
import sys
import tempfile
import tomllib
from pathlib import Path

from mpilb import Cluster, jobs
from mpilb.graph import Balance, Channel, Graph, Route, Split, Stage
from mpilb.report.activity import Activity
from mpilb.simulator.description import describe
from mpilb.simulator.recording import read_recording
from mpilb.simulator.simulation import Simulation
from mpilb.trace import Span, Trace

import harness

ROOT = Path(__file__).parents[1]
MINING, JOINING = harness.DATA / "mining-trace.json", harness.DATA / "joining-trace.json"
BALANCES = Balance.STATIC, Balance.PAPER, Balance.DYNAMIC


def simulate(recording, tables, balance=Balance.DYNAMIC):
    return Simulation(recording, describe(tables), balance).run()


def record_warm(job, *arguments, **options):
    """The second of two runs, whose units do not include the loading of kernels."""
    with Cluster(2) as cluster, tempfile.TemporaryDirectory() as folder:
        for run in "first", "second":
            job(*arguments, cluster=cluster, output=Path(folder, run), **options)


def record(baskets):
    record_warm(jobs.mine, baskets, min_count=100, trace=MINING)


def paper(*millions):
    tables = tomllib.loads((ROOT / "examples/paper-cluster.toml").read_text())
    harness.header("Million baskets", "static, s", "paper, s", "dynamic, s", "Gains over static")
    for count in map(int, millions or (100, 200, 400, 800)):
        tables["job"]["scale"] = count / 10
        seconds = [simulate(read_recording(MINING), tables, b)[0]["seconds"] for b in BALANCES]
        gains = ", ".join(f"{1 - each / seconds[0]:.0%}" for each in seconds[1:])
        harness.row(count, *seconds, gains)


def large(*cases):
    """Each worker has 2 million baskets, so with no overhead every size would take as long."""
    harness.header(
        "Workers", "Splits", "Partitions", "Job, s", "Workers busy", "Rank 0 busy, s",
        "Commits a second of that", "Shards told", "Sent by rank 0, MB",
    )  # fmt: skip
    for case in cases or ("100:400:400", "1000:2000:2000", "10000:10000:10000"):
        workers, splits, partitions = map(int, case.split(":"))
        host = {"count": workers // 20, "cores": 20, "disk": "2GB", "link": "1250MB"}
        stages = {
            "count": {"units": splits},
            "add": {"units": min(partitions, 1000)},
            "group": {"scale": 1},
            "FP": {"units": partitions, "divides": True},
        }
        tables = {"job": {"scale": workers / 5}, "stages": stages, "rank0": {"link": "1250MB"}}
        summary, trace = simulate(read_recording(MINING), tables | {"hosts": [host]})
        master, busy = summary["rank0"], f"{Activity(trace).busy_share:.0%}"
        harness.row(
            *(workers, splits, partitions, summary["seconds"], busy, master["busy_seconds"]),
            round(master["commits"] / master["busy_seconds"]),
            master["shards_told"],
            round(master["sent_bytes"] / 1e6),
        )


def events(*cases):
    """The most that rank 0 can take: 20,000 splits or more, so short that it never rests."""
    harness.header("Workers", "Partitions", "Commits", "µs a commit", "Commits a second")
    for case in cases or ("100:1", "1000:1", "10000:1", "1000:100", "1000:1000"):
        workers, partitions = map(int, case.split(":"))
        splits, rng = max(4 * workers, 20_000), random.Random(0)
        stages = Stage("map", splits=(Split(b"", 10**7),) * splits), Stage("reduce", reads=(0,))
        graph = Graph(stages, (Channel(0, Route.SHUFFLE), Channel(1, Route.PARTS)), 1)
        units = [(0, n) for n in range(splits)] + [(1, n) for n in range(partitions)]
        spans = [Span(1, *unit, 0, rng.uniform(0, 1e-3), 0, 0, 1, 1, "") for unit in units]
        sizes = [[10**9] * partitions, [1]]
        recording = Trace(graph, {1: ""}, "", spans, partition_bytes=sizes)
        counts = {"map": {"units": splits}, "reduce": {"units": partitions}}
        tables = {"hosts": [{"count": workers}], "stages": counts, "job": {"shard_s": 0}}
        summary, _ = simulate(recording, tables)
        commits, busy_s = summary["rank0"]["commits"], summary["rank0"]["busy_seconds"]
        rate = round(commits / summary["seconds"])
        harness.row(workers, partitions, commits, round(busy_s / commits * 1e6), rate)


def record_join():
    sys.path.append(str(ROOT / "tests"))
    from support import serving

    os.environ["MPILB_TOKEN"] = "a secret"
    left = harness.generated(
        "site-left.parquet", "tables", "--rows", 8 * 10**6, "--keys", 2 * 10**6
    )
    right = harness.generated("site-right.parquet", "tables", "--rows", 2 * 10**6)
    with serving(left) as left_port, serving(right) as right_port:
        sites = (f"flight://127.0.0.1:{port}" for port in (left_port, right_port))
        record_warm(jobs.join, *sites, on="k", trace=JOINING)


def join(*names):
    """Sixteen workers of two speeds, and 20 times the recorded rows in 64 buckets."""
    if not JOINING.exists():
        record_join()
    rng = random.Random(0)
    links = {
        "recorded": None,
        "fast": "1GB",
        "slow": "50MB",
        "bursts": [[1, "400MB"], [2, 0]],
        "random": [[0.5, rng.uniform(0, 4e8)] for _ in range(60)],
    }
    hosts = [{"count": 4, "cores": 2, "speed": speed, "link": "1250MB"} for speed in (0.5, 0.15)]
    harness.header("Each source's link", "x = 0", "x = 0.5", "x = 1", "adaptive", "static")
    for name in names or links:
        rate = links[name]
        stages = {"left": {"rate": rate}, "right": {"rate": rate}, "join": {"units": 64}}
        tables = {"hosts": hosts, "stages": stages}
        settings = [(x, Balance.DYNAMIC) for x in (0, 0.5, 1, None)] + [(None, Balance.STATIC)]
        runs = (
            simulate(
                read_recording(JOINING), tables | {"job": {"scale": 20, "arrived_weight": x}}, b
            )
            for x, b in settings
        )
        harness.row(name, *(summary["seconds"] for summary, _ in runs))


if __name__ == "__main__":
    commands = {each.__name__: each for each in (record, paper, large, events, join)}
    commands[sys.argv[1]](*sys.argv[2:])
