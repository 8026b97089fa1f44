"""Joins over slow links, each a loopback proxy in front of an `mpilb source`.

python benchmarks/links.py [overlap] [buddies]
"""

import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import flight

from mpilb import Cluster
from mpilb.jobs import join

import harness
from joining import fingerprint, narrow
from throttle import throttled

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from link import Link
from support import serving

os.environ["MPILB_TOKEN"] = "a secret"


def trace(size_bytes, seconds):
    """Carries that much in about that time, at changing rates and with stalls."""
    steps = [(0.15, 1.4), (0.05, 0), (0.2, 0.8), (0.1, 1.3)]
    return [(share * seconds, factor * size_bytes / seconds) for share, factor in steps]


def uri(link):
    return f"flight://127.0.0.1:{link.port}"


def join_tables(left, right, target):
    with duckdb.connect(config={"preserve_insertion_order": False}) as db:
        query = "SELECT l.*, r.* EXCLUDE (k) FROM l JOIN r USING (k)"
        db.register("l", left).register("r", right)
        db.execute(f"COPY ({query}) TO '{target}' (FORMAT parquet, PER_THREAD_OUTPUT)")


class PlainServer(flight.FlightServerBase):
    """For the peer: sends a table from memory, and does no hashing."""

    def __init__(self, table):
        super().__init__("grpc://127.0.0.1:0")
        self.table = table

    def do_get(self, _context, _ticket):
        return flight.RecordBatchStream(self.table)


def fetch(link):
    with flight.connect(f"grpc://127.0.0.1:{link.port}") as client:
        return client.do_get(flight.Ticket(b"")).read_all()


def overlap(folder):
    """Each link takes as long for its side as DuckDB takes for the join."""
    # The sites share this machine, so they serve Arrow files, which take no decoding.
    paths = narrow("uniform", "arrow", 40_000_000, 10_000_000)[:2]
    tables = [pa.ipc.open_file(pa.OSFile(str(path))).read_all() for path in paths]
    for _ in range(2):
        shutil.rmtree(folder / "local", ignore_errors=True)
        started = time.monotonic()
        join_tables(*tables, folder / "local")
        join_s = time.monotonic() - started
    traces = [trace(table.nbytes, join_s) for table in tables]

    with (
        PlainServer(tables[0]) as one,
        PlainServer(tables[1]) as other,
        Link(one.port, traces[0]) as left,
        Link(other.port, traces[1]) as right,
    ):
        started = time.monotonic()
        join_tables(*ThreadPoolExecutor().map(fetch, [left, right]), folder / "theirs")
        theirs_s = time.monotonic() - started
    del tables, one, other

    with serving(paths[0]) as one, serving(paths[1]) as other, Cluster() as cluster:
        for _ in range(2):  # The first run warms the sites and the ranks.
            shutil.rmtree(folder / "ours", ignore_errors=True)
            with Link(one, traces[0]) as left, Link(other, traces[1]) as right:
                started = time.monotonic()
                join(uri(left), uri(right), on="k", output=folder / "ours", cluster=cluster)
                ours_s = time.monotonic() - started
    assert fingerprint(folder / "ours") == fingerprint(folder / "theirs")
    last_byte_s = max(left.last_byte_s, right.last_byte_s) - started
    harness.header("DuckDB's join, s", "Fetch, then DuckDB, s", "Last byte, s", "mpilb, s", "Ratio")
    harness.row(join_s, theirs_s, last_byte_s, ours_s, theirs_s / ours_s)


def buddies(folder):
    """Each quarter of the left has its own few keys, and each of those meets many right rows."""
    random, rows = np.random.default_rng(0), 4_000_000
    keys = np.arange(rows) * 4 // rows * 4 + random.integers(0, 4, rows)
    pq.write_table(pa.table({"k": keys, "v": np.arange(rows)}), folder / "left.parquet")
    right = pa.table({"k": np.arange(16).repeat(12), "w": np.arange(16 * 12)})
    harness.header("Buddies", "Seconds", "Busy seconds of each worker")
    with serving(folder / "left.parquet") as port, Cluster(4) as cluster:
        pids = [worker.pid for worker in cluster.workers(print)]
        join(right, right, on="k", partitions=16, cluster=cluster)
        for name, balance in {"adaptive": "dynamic", "fixed": "static"}.items():
            with Link(port, trace(16 * rows, 2)) as link, throttled(pids, [0.5, 0.5, 0.5, 0.15]):
                options = {"output": folder / name, "balance": balance, "cluster": cluster}
                summary = join(uri(link), right, on="k", **options)
            busy = [worker["busy_seconds"] for worker in summary["workers"]]
            harness.row(name, summary["seconds"], busy)
    assert fingerprint(folder / "adaptive") == fingerprint(folder / "fixed")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["overlap", "buddies"]:
        with tempfile.TemporaryDirectory() as folder:
            {"overlap": overlap, "buddies": buddies}[name](Path(folder))
