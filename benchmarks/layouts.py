"""How the time of each layout grows with its input, and long tables beside DuckDB.

python benchmarks/layouts.py [WORD...]

Only single items are mined from the tables, so that the time is that of forming the baskets.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from mpilb import Cluster
from mpilb.jobs import mine

import harness

SINGLES = {"min_count": 1, "max_length": 1}
LONG = SINGLES | {"basket": "key", "item": "item"}
MOST_GROWTH = 15


def write(table, path):
    pq.write_table(table, path) if path.suffix == ".parquet" else pyarrow.csv.write_csv(table, path)


def long_table(path, rows):
    random = np.random.default_rng(0)
    names = pa.array([f"item {number}" for number in range(10_000)])
    items = names.take(random.integers(0, len(names), rows))
    write(pa.table({"key": random.integers(0, rows // 10, rows), "item": items}), path)


def wide_table(columns, path, rows):
    cells = np.random.default_rng(0).random((columns, rows)) < 0.2
    write(pa.table({f"c{n}": column.astype(np.int8) for n, column in enumerate(cells)}), path)


def wide_baskets(path, items):
    path.write_text((" ".join(map(str, range(items))) + "\n") * 20)


def long_names(path, size_bytes):
    path.write_text("".join(f"{'x' * size_bytes}{n % 9} {n % 5}\n" for n in range(3000)))


CASES = [
    ("long.csv", "rows", long_table, 2_000_000, LONG),
    ("long.parquet", "rows", long_table, 2_000_000, LONG),
    ("one-hot.csv", "rows", partial(wide_table, 40), 200_000, SINGLES | {"layout": "one-hot"}),
    ("attributes.csv", "rows", partial(wide_table, 10), 200_000, SINGLES | {"layout": "table"}),
    ("closed.dat", "items a basket", wide_baskets, 10_000, {"min_count": 1, "kind": "closed"}),
    ("singles.dat", "items a basket", wide_baskets, 10_000, SINGLES),
    ("names.dat", "bytes a name", long_names, 6_000, {"min_count": 1}),
]


def count_with_duckdb(path):
    query = f"select item, count(distinct key) from '{path}' group by item"
    return dict(duckdb.connect(config={"threads": 2}).sql(query).fetchall())


def main(*words):
    harness.header("Input", "Size", "s", "Ten times that, s", "Growth", "Target", "DuckDB, s")
    with tempfile.TemporaryDirectory() as folder, Cluster(2) as cluster:
        for name, unit, make, size, options in CASES:
            if not all(word in name for word in words):
                continue
            path, times, peer_s = Path(folder, name), [], ""
            for factor in (1, 10):
                make(path, size * factor)
                seconds, table = harness.timed(mine, path, **options, cluster=cluster)
                times.append(seconds)
            if options is LONG:
                peer_s, counts = harness.timed(count_with_duckdb, path)
                assert counts == {row["items"][0]: row["count"] for row in table.to_pylist()}
            growth = times[1] / times[0]
            met = "met" if growth <= MOST_GROWTH else "missed"
            harness.row(name, f"{size:,} {unit}", *times, growth, met, peer_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
