"""Joins in a warm cluster: each kind of key, row, side and output, beside DuckDB and Polars.

python benchmarks/shapes.py [WORD...]

All write one file, and the peers run in this process. Words pick some of the cases.
"""

import contextlib
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import duckdb
import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq

from mpilb import Cluster
from mpilb.api.store import Store
from mpilb.jobs import join

import harness

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import postgres

SIZES = 1, 10
LEFT_ROWS, RIGHT_ROWS = 1_000_000, 250_000


def numbers(left_rows, right_rows):
    """Keys that lie far apart. A fifth of the left's have no partner."""
    random = np.random.default_rng(7)
    keys = random.permutation(np.unique(random.integers(0, 2**53, right_rows * 5 // 4)))
    left = {"k": random.choice(keys, left_rows), "amount": random.random(left_rows).round(2)}
    right = {"k": keys[:right_rows], "code": random.integers(0, 10**6, right_rows)}
    return pa.table(left), pa.table(right)


def with_keys(make):
    def tables(*rows):
        for table in numbers(*rows):
            keys = make(table["k"].to_numpy())
            yield pa.table(keys | {table.column_names[1]: table[1]})

    return tables


def as_text(prefix, values):
    return pc.binary_join_element_wise(prefix, pa.array(values).cast("str"), "")


def wide(left_rows, right_rows):
    random = np.random.default_rng(7)
    for side, table in zip("lr", numbers(left_rows // 10, right_rows // 10), strict=True):
        for n in range(10):
            draws = random.integers(0, 10**9, len(table))
            table = table.append_column(f"{side}_count{n}", [draws % 1000])
            table = table.append_column(f"{side}_measure{n}", [draws / 7])
            table = table.append_column(f"{side}_label{n}", [as_text("category ", draws % 50)])
            table = table.append_column(f"{side}_note{n}", [as_text("see invoice ", draws)])
        yield table


def many_to_many(left_rows, right_rows):
    for table in numbers(left_rows // 4, right_rows):
        yield table.set_column(0, "k", [table["k"].to_numpy() % (right_rows // 8)])


strings = with_keys(lambda keys: {"k": as_text("customer-", keys)})
pairs = with_keys(lambda keys: {"k": keys >> 30, "k2": (keys % 2**30).astype(np.int32)})
mixed = with_keys(lambda keys: {"k": keys >> 12, "k2": as_text("shop ", keys % 2**12)})


# Each stores a table. It yields our options for that side, and how each peer reads it.


@contextlib.contextmanager
def parquet(table, path, cluster):
    pq.write_table(table, path := path.with_suffix(".parquet"), row_group_size=1 << 17)
    yield {"": path}, lambda db: db.read_parquet(str(path)), lambda: pl.scan_parquet(path)


@contextlib.contextmanager
def small_files(table, path, cluster):
    path.mkdir()
    for first in range(0, len(table), 2500):
        pq.write_table(table.slice(first, 2500), path / f"{first}.parquet")
    yield {"": path}, lambda db: db.read_parquet(f"{path}/*"), lambda: pl.scan_parquet(path)


@contextlib.contextmanager
def stored(table, path, cluster):
    with parquet(table, path, cluster) as (options, *peers):
        with Store(path.parent / "store", cluster, create=True) as store:
            store.put(options[""], f"/{path.name}.parquet")
        yield {"": f"dfs:/{path.name}.parquet"}, *peers


@contextlib.contextmanager
def csv(table, path, cluster):
    pyarrow.csv.write_csv(table, path := path.with_suffix(".csv"))
    yield {"": path}, lambda db: db.read_csv(str(path)), lambda: pl.scan_csv(path)


@contextlib.contextmanager
def arrow(table, path, cluster):
    with pa.ipc.new_file(path := path.with_suffix(".arrow"), table.schema) as writer:
        writer.write_table(table, 1 << 17)
    rows = pyarrow.dataset.dataset(path, format="arrow")
    yield {"": path}, lambda db: db.from_arrow(rows), lambda: pl.scan_ipc(path)


def loaded(load):
    return lambda db: db.from_arrow(load()), lambda: pl.from_arrow(load()).lazy()


@contextlib.contextmanager
def hdf5(table, path, cluster):
    def load():
        with h5py.File(path) as file:
            return pa.table({name: file[name][:] for name in table.column_names})

    with h5py.File(path := path.with_suffix(".h5"), "w", track_order=True) as file:
        file.update({name: table[name].to_numpy() for name in table.column_names})
    yield {"": path}, *loaded(load)


@contextlib.contextmanager
def frame(table, path, cluster):
    yield {"": table}, *loaded(lambda: table)


def in_database(connect, uri, table):
    def load():
        with connect() as connection, connection.cursor() as cursor:
            return cursor.execute("SELECT * FROM t").fetch_arrow_table()

    with connect() as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", table)
        cursor.execute("ANALYZE")
        connection.commit()
    return {"": uri, "_table": "t"}, *loaded(load)


@contextlib.contextmanager
def in_postgres(table, path, cluster):
    from adbc_driver_postgresql import dbapi

    with postgres.running() as server:
        yield in_database(lambda: dbapi.connect(server.uri()), server.uri(), table)


@contextlib.contextmanager
def in_sqlite(table, path, cluster):
    from adbc_driver_sqlite import dbapi

    sqlite3.connect(path).close()
    yield in_database(lambda: dbapi.connect(str(path)), f"sqlite://{path}", table)


def duckdb_join(sides, keys, how, target):
    with duckdb.connect(config={"preserve_insertion_order": False}) as db:
        for name, read in zip("lr", sides, strict=True):
            read(db).create_view(name)
        joined = db.sql(f"FROM l {how} JOIN r USING ({', '.join(keys)})")
        if target is None:
            return joined.to_arrow_table()
        if target.suffix == ".arrow":
            with pa.ipc.new_file(target, (batches := joined.to_arrow_reader()).schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        else:
            (joined.write_csv if target.suffix == ".csv" else joined.write_parquet)(str(target))
    return None


def polars_join(sides, keys, how, target):
    joined = sides[0]().join(sides[1](), on=keys, how=how, coalesce=True)
    if target is None:
        return joined.collect(engine="streaming")
    sink, options = {
        ".csv": (joined.sink_csv, {}),
        ".arrow": (joined.sink_ipc, {"compression": "uncompressed"}),
        ".parquet": (joined.sink_parquet, {"compression": "snappy", "statistics": False}),
    }[target.suffix]
    return sink(target, maintain_order=False, **options)


def case(tables=numbers, forms=(parquet, parquet), how="inner", suffix=".parquet"):
    return tables, forms, how, suffix


CASES = {
    "scattered keys": case(),
    **{f"{how} join": case(how=how) for how in ("left", "right", "full", "semi", "anti")},
    "string keys": case(strings),
    "two numbers as the key": case(pairs),
    "a number and a string as the key": case(mixed),
    "many to many": case(many_to_many),
    "wide rows, a tenth as many": case(wide),
    "500 and 5,000 files": case(forms=(small_files, small_files)),
    "in a store": case(forms=(stored, stored)),
    "CSV to CSV": case(forms=(csv, csv), suffix=".csv"),
    "CSV with Parquet": case(forms=(csv, parquet)),
    "Parquet to CSV": case(suffix=".csv"),
    "Arrow to Arrow": case(forms=(arrow, arrow), suffix=".arrow"),
    "HDF5 to Parquet": case(forms=(hdf5, hdf5)),
    "tables in memory": case(forms=(frame, frame), suffix=None),
    "PostgreSQL with Parquet": case(forms=(in_postgres, parquet)),
    "SQLite with Parquet": case(forms=(in_sqlite, parquet)),
}


def count_rows(result, target):
    if target is None:
        return len(result)
    return pyarrow.dataset.dataset(target, format=target.suffix[1:]).count_rows()


def measure(tables, forms, how, suffix, size, folder, cluster):
    tables = list(tables(LEFT_ROWS * size, RIGHT_ROWS * size))
    keys = [name for name in ("k", "k2") if name in tables[0].column_names]
    target = suffix and folder / f"joined{suffix}"
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(form(table, folder / name, cluster))
            for form, table, name in zip(forms, tables, ("left", "right"), strict=True)
        ]
        del tables
        (left, right), for_duckdb, for_polars = zip(*sides, strict=True)
        options = {f"left{n}": v for n, v in left.items()} | {"right": right[""]}
        options |= {"on": keys, "how": how, "output": target, "store": folder / "store"}
        runs = (
            lambda: join(**options, cluster=cluster),
            lambda: duckdb_join(for_duckdb, keys, how, target),
            lambda: polars_join(for_polars, keys, how, target),
        )
        times, counts = [], set()
        for run in runs:
            seconds, result = harness.timed(run, before=lambda: target and target.unlink(True))
            times.append(seconds)
            counts.add(count_rows(result, target))
    assert len(counts) == 1, counts
    return times


def main(*words):
    columns = "mpilb, s", "DuckDB, s", "Polars, s", "Ratio"
    harness.header("Join", *columns, *(f"Ten times: {column}" for column in columns))
    with tempfile.TemporaryDirectory() as root, Cluster() as cluster:
        for name in (name for name in CASES if harness.picks(words, name)):
            cells = []
            for size in SIZES:
                folder = Path(tempfile.mkdtemp(dir=root))
                ours_s, *peers_s = measure(*CASES[name], size, folder, cluster)
                cells += [ours_s, *peers_s, min(peers_s) / ours_s]
                shutil.rmtree(folder)
            harness.row(name, *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
