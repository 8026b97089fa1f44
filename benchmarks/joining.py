"""Joins of local files, to a folder of the same format: mpilb beside its peers.

python benchmarks/joining.py [tpch] [uniform] [zipf] [arrow] [memory]
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import harness

NARROW = {"uniform": [], "zipf": ["--zipf", 1.1]}


def duckdb_join(left, right, left_key, right_key, target, memory=None):
    import duckdb

    limit = {"memory_limit": memory, "temp_directory": f"{target}.spill"} if memory else {}
    with duckdb.connect(config={"preserve_insertion_order": False, **limit}) as db:
        sides = f"'{left}' l JOIN '{right}' r ON l.{left_key} = r.{right_key}"
        query = f"SELECT l.*, r.* EXCLUDE ({right_key}) FROM {sides}"
        db.execute(
            f"COPY ({query}) TO '{target}' (FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT)"
        )


def duckdb_arrow_join(left, right, left_key, right_key, target):
    """DuckDB reads and writes Arrow files only through pyarrow."""
    import duckdb
    import pyarrow as pa

    os.mkdir(target)
    with duckdb.connect(config={"preserve_insertion_order": False}) as db:
        for name, path in {"l": left, "r": right}.items():
            db.register(name, pa.ipc.open_file(pa.memory_map(str(path))).read_all())
        query = f"SELECT l.*, r.v AS v_right FROM l JOIN r ON l.{left_key} = r.{right_key}"
        batches = db.sql(query).to_arrow_reader()
        with pa.ipc.new_file(f"{target}/all.arrow", batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)


def spark_join(left, right, left_key, right_key, target):
    """A shuffled hash join is the fastest of Spark's on these sides."""
    spark = harness.spark()
    rows, others = spark.read.parquet(left), spark.read.parquet(right)
    others = others.withColumnRenamed(right_key, left_key).withColumnRenamed("v", "v_right")
    rows.join(others.hint("shuffle_hash"), left_key).write.parquet(target)


def polars_join(left, right, left_key, right_key, target):
    import polars

    os.mkdir(target)
    is_arrow = str(left).endswith(".arrow")
    scan = polars.scan_ipc if is_arrow else polars.scan_parquet
    joined = scan(left).join(scan(right), left_on=left_key, right_on=right_key)
    if is_arrow:
        joined.sink_ipc(f"{target}/all.arrow", compression="uncompressed", maintain_order=False)
    else:
        options = {"compression": "snappy", "statistics": False, "maintain_order": False}
        joined.sink_parquet(f"{target}/all.parquet", **options)


def fingerprint(folder):
    """The number of rows, and a sum of their hashes that does not depend on their order."""
    import duckdb
    import pyarrow.dataset

    suffix = next(Path(folder).glob("[!._]*.*")).suffix[1:]
    rows = pyarrow.dataset.dataset(folder, format=suffix)  # noqa: F841 (DuckDB finds it by name)
    return duckdb.sql("SELECT count(*), sum(hash(*COLUMNS(*))) FROM rows").fetchall()[0]


def peer(name, *arguments):
    return harness.seconds(sys.executable, __file__, "--peer", name, *arguments)


def narrow(name, suffix="parquet", rows=80_000_000, keys=20_000_000):
    options = "--rows", rows, "--keys", keys, *NARROW[name]
    left = harness.generated(f"{name}-{rows}.{suffix}", "tables", *options)
    return left, harness.generated(f"unique-{keys}.{suffix}", "tables", "--rows", keys), "k", "k"


def tpch():
    folder = harness.DATA / "tpch-3"
    if not folder.exists():
        tool = Path(sys.executable).with_name("tpchgen-cli")
        harness.seconds(tool, "parquet", "-s", 3, "-T", "lineitem,orders", "-o", folder)
    return folder / "lineitem.parquet", folder / "orders.parquet", "l_orderkey", "o_orderkey"


def ours(left, right, left_key, right_key, target, *options):
    keys = "--left-on", left_key, "--right-on", right_key
    return harness.mpilb("join", left, right, *keys, "-o", target, *options, repeats=1)


def timed(runs, folder, rounds=3):
    """Each run's best time, in turns. Their answers have to agree."""
    best, answers = {}, set()
    for turn in range(rounds):
        for name, run in runs.items():
            if turn and name == "spark":  # It is too far behind for its noise to matter.
                continue
            seconds = run(folder / "out")
            best[name] = min(seconds, best.get(name, seconds))
            answers |= set() if turn else {fingerprint(folder / "out")}
            shutil.rmtree(folder / "out")
    assert len(answers) == 1, answers
    return best


def report(title, best):
    peers = [best.get(name, "") for name in ("duckdb", "polars")]
    spark = [best["spark"], best["spark"] / best["mpilb"]] if "spark" in best else ["", ""]
    harness.row(title, best["mpilb"], *peers, min(filter(None, peers)) / best["mpilb"], *spark)


def parquet(name, folder):
    sides = tpch() if name == "tpch" else narrow(name)
    runs = {peer_name: lambda out, p=peer_name: peer(p, *sides, out) for peer_name in PEERS}
    report(
        f"{name}, Parquet", timed({"mpilb": lambda out: ours(*sides, out)["wall"], **runs}, folder)
    )


def arrow(_name, folder):
    """In one process, with warm ranks and with Polars imported."""
    from mpilb import Cluster
    from mpilb.jobs import join

    def clocked(function):
        def run(out):
            started = time.perf_counter()
            function(out)
            return time.perf_counter() - started

        return run

    sides = narrow("uniform", "arrow", 40_000_000, 10_000_000)
    with Cluster() as cluster:
        runs = {
            "mpilb": clocked(
                lambda out: join(*sides[:2], on="k", output=out, format="arrow", cluster=cluster)
            ),
            "duckdb": clocked(lambda out: duckdb_arrow_join(*sides, out)),
            "polars": clocked(lambda out: polars_join(*sides, out)),
        }
        report("40 by 10 million, Arrow, warm", timed(runs, folder, rounds=5))


def memory(_name, folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    sides, summaries = narrow("uniform", rows=200_000_000, keys=200_000_000), {}

    def bounded(out):
        summaries["large"] = ours(*sides, out, "--memory", "1GB")
        return summaries["large"]["wall"]

    runs = {"mpilb": bounded, "duckdb": lambda out: peer("duckdb", *sides, out, "2GB")}
    report("200 by 200 million, 2 GB in all", timed(runs, folder, rounds=2))
    hot = folder / "hot.parquet"
    pq.write_table(pa.table({"k": [7] * 10_000, "v": range(10_000)}), hot)
    summaries["hot key"] = ours(hot, hot, "k", "k", folder / "hot", "--memory", "512MB")
    duckdb_join(hot, hot, "k", "k", folder / "expected")
    assert fingerprint(folder / "hot") == fingerprint(folder / "expected")
    for name, summary in summaries.items():
        busy = [worker["busy_seconds"] for worker in summary["workers"]]
        rows, peak = summary["output_rows"], harness.peak_mb(summary)
        print(f"{name}: {rows:,} rows, a peak of {peak:.0f} MB, workers busy for {busy} s")


PEERS = {"duckdb": duckdb_join, "polars": polars_join, "spark": spark_join}
CASES = {"tpch": parquet, "uniform": parquet, "zipf": parquet, "arrow": arrow, "memory": memory}


def main(*names):
    harness.header("Join", "mpilb, s", "DuckDB, s", "Polars, s", "Ratio", "Spark, s", "Ratio")
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](name, Path(folder))


if __name__ == "__main__":
    PEERS[sys.argv[2]](*sys.argv[3:]) if sys.argv[1:2] == ["--peer"] else main(*sys.argv[1:])
