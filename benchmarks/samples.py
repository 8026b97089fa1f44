"""Word count and sort, from files to a folder of Parquet parts: mpilb beside its peers.

python benchmarks/samples.py wordcount|sort [GIGABYTES [PEER...]]
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import harness
from harness import CORES

VOCABULARY, LINE_WORDS, BLOCK_WORDS = 1_000_000, 12, 6_000_000


def text(gigabytes):
    """A million random words by Zipf's law, the common ones short, twelve to a line."""
    path = harness.DATA / f"text-{gigabytes}GB.txt"
    if path.exists():
        return path
    random = np.random.default_rng(0)
    lengths = 2 + np.log10(np.arange(1, VOCABULARY + 1)).astype(int) + random.poisson(1, VOCABULARY)
    offsets = np.append(0, np.cumsum(lengths + 1)).astype(np.int32)
    letters = random.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
    letters[offsets[1:] - 1] = ord(" ")
    words = pa.StringArray.from_buffers(VOCABULARY, pa.py_buffer(offsets), pa.py_buffer(letters))
    harness.DATA.mkdir(exist_ok=True)
    with path.with_suffix(".part").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            ranks = (VOCABULARY ** random.random(BLOCK_WORDS)).astype(np.int32) - 1
            _, ends, block = words.take(ranks).buffers()
            ends = np.frombuffer(ends, np.int32)[: BLOCK_WORDS + 1]
            block = np.frombuffer(block, np.uint8)[: ends[-1]].copy()
            block[ends[LINE_WORDS::LINE_WORDS] - 1] = ord("\n")
            file.write(block)
    return path.with_suffix(".part").rename(path)


def records(gigabytes):
    return harness.generated(
        f"records-{gigabytes}-GB".replace(".", "_"), "records", "--records", int(gigabytes * 1e7)
    )


def run_pyspark(job, source, target):
    from pyspark.sql import functions

    spark = harness.spark()
    if job == "sort":
        result = spark.read.parquet(source).orderBy("key")
    else:
        words = functions.explode(functions.split("value", " ")).alias("word")
        result = spark.read.text(source).select(words).groupBy("word").count()
    result.write.parquet(target)


def count_block(block):
    """Arrow's kernels are much faster than a bag or pandas, and release the GIL."""
    words = pc.ascii_split_whitespace(pa.array([block.strip()]).view(pa.string())).values
    counts = (
        pa.table({"word": words}).group_by("word", use_threads=False).aggregate([([], "count_all")])
    )
    return counts.rename_columns(["word", "count"])


def add_counts(*tables):
    groups = pa.concat_tables(tables).group_by("word", use_threads=False)
    return groups.aggregate([("count", "sum")]).rename_columns(["word", "count"])


def run_dask(job, source, target):
    """On threads, which spares it the copies between processes."""
    import dask
    import dask.bytes
    import dask.dataframe

    dask.config.set(scheduler="threads", num_workers=CORES)
    if job == "sort":
        frame = dask.dataframe.read_parquet(source, dtype_backend="pyarrow")
        frame.sort_values("key", shuffle_method="tasks").to_parquet(target, write_index=False)
        return
    _, [blocks] = dask.bytes.read_bytes(source, delimiter=b"\n", blocksize="64MiB", sample=False)
    counts = [dask.delayed(count_block)(block) for block in blocks]
    sums = [
        dask.delayed(add_counts)(*counts[core::CORES]) for core in range(min(CORES, len(counts)))
    ]
    os.mkdir(target)
    pq.write_table(dask.delayed(add_counts)(*sums).compute(), f"{target}/part.parquet")


def run_duckdb(job, source, target):
    """One file, since its parts would not be in order."""
    import duckdb

    if job == "sort":
        result = duckdb.read_parquet(f"{source}/*.parquet").order("key")
    else:
        lines = duckdb.read_csv(source, header=False, sep="\t", columns={"line": "VARCHAR"})
        words = lines.select("unnest(string_split(line, ' ')) AS word")
        result = words.aggregate("word, count(*) AS count")
    os.mkdir(target)
    result.write_parquet(f"{target}/part.parquet")


PEERS = {"PySpark": run_pyspark, "Dask": run_dask, "DuckDB": run_duckdb}


def answer(job, target):
    """The counts, or the keys in the order of the parts' numbers."""
    if job == "wordcount":
        counts = pq.read_table(target).sort_by("word")
        return counts["word"].cast(pa.string()), counts["count"]
    parts = sorted(target.glob("*.parquet"), key=lambda part: (len(part.name), part.name))
    keys = (pq.read_table(part, columns=["key"])["key"].cast(pa.string()) for part in parts)
    return pa.chunked_array([chunk for column in keys for chunk in column.chunks])


def main(job, gigabytes="2", *peers):
    source = (records if job == "sort" else text)(float(gigabytes))
    harness.header(f"{job}, {gigabytes} GB", "Seconds", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "result")
        command = "run", "terasort" if job == "sort" else job, source, "-o", target

        def afresh(*options):
            """As for the peers, removing the last result is not part of the time."""
            shutil.rmtree(target, ignore_errors=True)
            return harness.mpilb(*command, *options, repeats=1)

        ours = statistics.median(afresh()["wall"] for _ in range(3))
        expected = answer(job, target)
        harness.row("mpilb", ours, 1.0)
        bounded = afresh("--memory", "512MB")
        assert answer(job, target) == expected, "--memory changes the answer"
        name = f"mpilb with 512MB (peak {harness.peak_mb(bounded):.0f} MB)"
        harness.row(name, bounded["wall"], bounded["wall"] / ours)
        for peer in peers or PEERS:
            shutil.rmtree(target)
            seconds = harness.seconds(sys.executable, __file__, "--peer", peer, job, source, target)
            assert answer(job, target) == expected, f"{peer} disagrees"
            harness.row(peer, seconds, seconds / ours)


if __name__ == "__main__":
    PEERS[sys.argv[2]](*sys.argv[3:]) if sys.argv[1:2] == ["--peer"] else main(*sys.argv[1:])
