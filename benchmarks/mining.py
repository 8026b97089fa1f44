"""Frequent itemsets from a text file to a Parquet file: mpilb beside pyfim.

python benchmarks/mining.py                    the paper's workload, generated
python benchmarks/mining.py FILE:MIN_COUNT...  any files of baskets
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


def answer(path, baskets):
    """pyfim leaves out the sets that are in every basket, so they are not compared."""
    table = pq.read_table(path, filters=pc.field("count") < baskets)
    return pa.table({"set": pc.binary_join(table["items"], " "), "n": table["count"]}).sort_by(
        "set"
    )


def compare(source, min_count, folder):
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    command = "mine", source, "--min-count", min_count, "-o", ours
    free = harness.mpilb(*command)
    expected = answer(ours, free["baskets"])
    bounded = harness.mpilb(*command, "--memory", "512MB")
    assert answer(ours, free["baskets"]).equals(expected), "--memory changes the answer"
    peers = {}
    for algorithm in ALGORITHMS:
        peer = sys.executable, __file__, "--pyfim", algorithm, source, min_count, theirs
        peers[algorithm] = harness.seconds(*peer)
        assert answer(theirs, free["baskets"]).equals(expected), f"{algorithm} disagrees"
    best = min(peers, key=peers.get)
    harness.row(
        f"{Path(source).name} at {min_count}",
        f"{free['output_rows']:,}",
        free["wall"],
        f"{bounded['wall']:.2f} ({harness.peak_mb(bounded):.0f} MB)",
        f"{peers[best]:.2f} ({best})",
        peers[best] / free["wall"],
    )


def main(*cases):
    if not cases:
        cases = [f"{harness.generated('quest-10m.dat', 'baskets', '--baskets', 10**7)}:100"]
    harness.header("Input", "Itemsets", "mpilb, s", "With 512MB, s (peak)", "pyfim, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            compare(*case.rsplit(":", 1), Path(folder))


if __name__ == "__main__":
    run_pyfim(*sys.argv[2:]) if sys.argv[1:2] == ["--pyfim"] else main(*sys.argv[1:])
