"""Frequent itemsets from a text file to a Parquet file: mpilb beside its peers.

python benchmarks/mining.py                    the paper's workload, generated
python benchmarks/mining.py FILE:MIN_COUNT...  any files of baskets
python benchmarks/mining.py others             beside Spark and rusket, at sizes that they finish
python benchmarks/mining.py large              100 million baskets in 1 GB a worker
"""

import gc
import os
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import harness

ALGORITHMS = "eclat", "fpgrowth"
SPARK_PARTITIONS = 64  # With few, it takes far longer to build its trees.


def run_pyfim(algorithm, source, min_count, target):
    """Shared item objects, with the collector off, are the fastest way in that we have found."""
    import fim

    gc.disable()
    with open(source) as lines:
        baskets = [tuple(map(sys.intern, line.split())) for line in lines]
    found = getattr(fim, algorithm)(baskets, supp=-int(min_count))
    columns = {"items": [sorted(items) for items, _ in found], "count": [n for _, n in found]}
    pq.write_table(pa.table(columns), target)
    os._exit(0)


def run_spark(source, min_count, baskets, target):
    from pyspark.ml.fpm import FPGrowth
    from pyspark.sql import functions as f

    lines = harness.spark().read.text(source).repartition(SPARK_PARTITIONS)
    lines = lines.select(f.split("value", " ").alias("items")).cache()
    miner = FPGrowth(
        minSupport=(int(min_count) - 0.5) / int(baskets), numPartitions=SPARK_PARTITIONS
    )
    found = miner.fit(lines).freqItemsets
    found.select(f.array_sort("items").alias("items"), f.col("freq").alias("count")).write.parquet(
        target
    )


def run_rusket(source, min_count, baskets, target):
    """Polars parses the text, and rusket gets whole numbers through its streaming interface.

    Its Eclat is more than twenty times slower on these baskets.
    """
    import polars as pl
    import rusket

    lists = pl.read_csv(source, has_header=False)[:, 0].str.split(" ").to_arrow()
    items = lists.values.cast(pa.int32()).to_numpy()
    miner = rusket.FPMiner(int(items.max()) + 1)
    miner.add_chunk(pc.list_parent_indices(lists).to_numpy(), items)
    found = miner.mine((int(min_count) - 0.5) / int(baskets), method="fpgrowth")
    counts = (found["support"] * int(baskets)).round().astype(int)
    sets = [sorted(map(str, each)) for each in found["itemsets"]]
    pq.write_table(pa.table({"items": sets, "count": counts}), target)


def answer(path, baskets):
    """pyfim leaves out the sets that are in every basket, so they are not compared."""
    table = pq.read_table(path, filters=pc.field("count") < baskets)
    sets = pc.binary_join(table["items"].cast(pa.list_(pa.string())), " ")
    return pa.table({"set": sets, "n": table["count"]}).sort_by("set").columns


def peer(*arguments):
    return harness.seconds(sys.executable, __file__, "--peer", *arguments)


def quest(millions):
    return harness.generated(
        f"quest-{millions}m.dat", "baskets", "--baskets", round(millions * 10**6)
    )


def compare(source, min_count, folder):
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    command = "mine", source, "--min-count", min_count, "-o", ours
    free = harness.mpilb(*command)
    expected = answer(ours, free["baskets"])
    bounded = harness.mpilb(*command, "--memory", "512MB")
    assert answer(ours, free["baskets"]) == expected, "--memory changes the answer"
    peers = {}
    for algorithm in ALGORITHMS:
        peers[algorithm] = peer("pyfim", algorithm, source, min_count, theirs)
        assert answer(theirs, free["baskets"]) == expected, f"{algorithm} disagrees"
    best = min(peers, key=peers.get)
    harness.row(
        f"{Path(source).name} at {min_count}",
        f"{free['output_rows']:,}",
        free["wall"],
        f"{bounded['wall']:.2f} ({harness.peak_mb(bounded):.0f} MB)",
        f"{peers[best]:.2f} ({best})",
        peers[best] / free["wall"],
    )


def others(folder):
    harness.header("Peer", "Baskets", "Itemsets", "mpilb, s", "Peer, s", "Ratio")
    for name, millions, min_count in [("rusket", 1, 100), ("spark", 0.1, 50)]:
        source, baskets, target = quest(millions), round(millions * 10**6), folder / "ours.parquet"
        ours = harness.mpilb("mine", source, "--min-count", min_count, "-o", target)
        seconds = peer(name, source, min_count, baskets, folder / name)
        assert answer(folder / name, baskets) == answer(target, baskets), f"{name} disagrees"
        sizes = f"{baskets:,} at {min_count}", f"{ours['output_rows']:,}"
        harness.row(name, *sizes, ours["wall"], seconds, seconds / ours["wall"])


def large(folder):
    harness.header("Million baskets", "Itemsets", "Seconds", "Peak, MB")
    for millions in (10, 100):
        options = "--min-support", "0.001%", "--memory", "1GB", "-o", folder / "sets.parquet"
        ours = harness.mpilb("mine", quest(millions), *options)
        harness.row(millions, f"{ours['output_rows']:,}", ours["wall"], harness.peak_mb(ours))


def main(*cases):
    with tempfile.TemporaryDirectory() as folder:
        if cases in [("others",), ("large",)]:
            {"others": others, "large": large}[cases[0]](Path(folder))
            return
        harness.header("Input", "Itemsets", "mpilb, s", "With 512MB, s (peak)", "pyfim, s", "Ratio")
        for case in cases or [f"{quest(10)}:100"]:
            compare(*case.rsplit(":", 1), Path(folder))


PEERS = {"pyfim": run_pyfim, "spark": run_spark, "rusket": run_rusket}

if __name__ == "__main__":
    PEERS[sys.argv[2]](*sys.argv[3:]) if sys.argv[1:2] == ["--peer"] else main(*sys.argv[1:])
