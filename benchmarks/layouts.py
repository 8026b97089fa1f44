"""Mining in a warm cluster: each shape of baskets, each layout and each output, beside pyfim.

python benchmarks/layouts.py [WORD...]

Our time is from the input to the output. pyfim's is only its call, on baskets that are already
loaded, so it is the same for all the forms of the same baskets. Words pick some of the cases.
"""

import functools
import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mpilb import Cluster
from mpilb.api.store import Store
from mpilb.jobs import mine, rules

import harness
from kinds import MOST_PEER_S, fastest_peer

SIZES = 1, 10
FILES = 500


def quest(baskets, *options):
    name = "-".join(map(str, ["quest", baskets, *options])).replace("--", "") + ".dat"
    return harness.generated(name, "baskets", "--baskets", baskets, "--seed", 7, *options)


def drawn(name, draw):
    """A file with a line for each row of a matrix of items."""
    path = harness.DATA / name
    if not path.exists():
        items = draw(np.random.default_rng(7))
        rows = pa.FixedSizeListArray.from_arrays(items.ravel(), items.shape[1])
        path.write_bytes(as_lines(rows.cast(pa.list_(pa.string()))))
    return path


def as_lines(lists, separator=" "):
    return "\n".join(pc.binary_join(lists, separator).to_pylist()).encode() + b"\n"


# Each gives a file of baskets and a threshold, for a size.
SHAPES = {
    "shop": lambda n: (quest(200_000 * n, "--items", 20_000, "--length", 14), 20 * n),
    "long baskets": lambda n: (quest(10_000 * n, "--items", 50_000, "--length", 200), 60 * n),
    "a million items": lambda n: (
        drawn(f"many-{n}.dat", lambda r: (2e6 ** r.random((200_000 * n, 10))).astype(int)),
        5,
    ),
    "survey": lambda n: (
        drawn(f"survey-{n}.dat", lambda r: np.arange(20) * 5 + r.binomial(4, 0.2, (10**5 * n, 20))),
        1000 * n,
    ),
    "many results": lambda n: (quest(20_000 * n, "--patterns", 400 * n, "--pattern-length", 6), 12),
}


@functools.cache
def lists_of(path):
    return pc.ascii_split_whitespace(pa.array(path.read_text().splitlines()))


def long_table(path):
    lists = lists_of(path)
    table = pa.table({"key": pc.list_parent_indices(lists), "item": lists.values})
    return table.take(np.random.default_rng(0).permutation(len(table)))


def write(table, path):
    if path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 1 << 16)
    else:
        (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)
    return path


# Each turns a file of baskets into the options of a call, given a folder and a cluster.


def lines(path, folder, cluster):
    return {"inputs": path}


def names(path, folder, cluster):
    lists = lists_of(path)
    spelled = pc.binary_join_element_wise("Crème fraîche no.", lists.values, "(500 g)", " ")
    (folder / "names.csv").write_bytes(as_lines(lists.from_arrays(lists.offsets, spelled), ","))
    return {"inputs": folder / "names.csv"}


def gzipped(path, folder, cluster):
    (folder / "baskets.dat.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    return {"inputs": folder / "baskets.dat.gz"}


def small_files(path, folder, cluster):
    rows = path.read_bytes().splitlines(keepends=True)
    (folder / "days").mkdir()
    for first in range(0, len(rows), step := 200_000 // FILES):
        (folder / "days" / f"{first}.dat").write_bytes(b"".join(rows[first : first + step]))
    return {"inputs": folder / "days"}


def stored(path, folder, cluster):
    with Store(folder / "store", cluster, create=True) as store:
        store.put(path, "/baskets.dat")
    return {"inputs": "dfs:/baskets.dat", "store": folder / "store"}


def list_column(suffix, kind):
    def form(path, folder, cluster):
        table = pa.table({"items": lists_of(path).cast(pa.list_(kind))})
        return {"inputs": write(table, folder / f"lists{suffix}")}

    return form


def hdf5(path, folder, cluster):
    with h5py.File(folder / "lists.h5", "w") as file:
        lists = lists_of(path)
        file["items"], file["offsets"] = lists.values.cast("int32"), lists.offsets
    return {"inputs": folder / "lists.h5"}


def python_lists(path, folder, cluster):
    return {"inputs": lists_of(path).to_pylist()}


def long(suffix):
    def form(path, folder, cluster):
        table = long_table(path)
        inputs = write(table, folder / f"long{suffix}") if suffix else table.to_pandas()
        return {"inputs": inputs, "basket": "key", "item": "item"}

    return form


def answers(path):
    return lists_of(path).values.cast("int8").to_numpy().reshape(-1, 20)


def attributes(path, folder, cluster):
    table = pa.table({f"q{n}": column for n, column in enumerate(answers(path).T)})
    return {"inputs": write(table, folder / "table.csv"), "layout": "table"}


def one_hot(path, folder, cluster):
    columns = answers(path).T
    table = pa.table({f"a{n}": (columns[n // 5] == n).view(np.int8) for n in range(100)})
    return {"inputs": write(table, folder / "one-hot.csv"), "layout": "one-hot"}


def to(name):
    return lambda path, folder, cluster: {"inputs": path, "output": name and folder / name}


CASES = [
    ("shop", "lines", lines),
    ("shop", "names in CSV", names),
    ("shop", "gzip", gzipped),
    ("shop", f"{FILES} and {10 * FILES:,} files", small_files),
    ("shop", "in a store", stored),
    ("shop", "Parquet lists of text", list_column(".parquet", pa.string())),
    ("shop", "Arrow lists of numbers", list_column(".arrow", pa.int32())),
    ("shop", "HDF5", hdf5),
    ("shop", "Python lists", python_lists),
    ("shop", "long CSV", long(".csv")),
    ("shop", "long Parquet", long(".parquet")),
    ("shop", "long pandas", long("")),
    ("long baskets", "lines", lines),
    ("a million items", "lines", lines),
    ("survey", "attribute CSV", attributes),
    ("survey", "one-hot CSV", one_hot),
    ("many results", "to Parquet", to("sets.parquet")),
    ("many results", "to Arrow", to("sets.arrow")),
    ("many results", "to CSV", to("sets.csv")),
    ("many results", "to HDF5", to("sets.h5")),
    ("many results", "to a table", to(None)),
    ("shop", "closed", lambda path, *_: {"inputs": path, "kind": "closed"}),
    ("shop", "maximal", lambda path, *_: {"inputs": path, "kind": "maximal"}),
    ("survey", "closed", lambda path, *_: {"inputs": path, "kind": "closed"}),
    ("survey", "maximal", lambda path, *_: {"inputs": path, "kind": "maximal"}),
    ("shop", "rules", lambda path, *_: {"inputs": path, "min_confidence": 0.9}),
]

peer_seconds = functools.cache(fastest_peer)


def measure(shape, form, size, folder, cluster):
    path, min_count = SHAPES[shape](size)
    options = {"output": folder / "sets.parquet"} | form(path, folder, cluster)
    kind = "rules" if "min_confidence" in options else options.get("kind", "sets")
    job = rules if kind == "rules" else mine
    ours_s, result = harness.timed(
        job, **options, min_count=min_count, overwrite=True, cluster=cluster
    )
    rows = result["output_rows"] if options["output"] else len(result)
    peer_s, _, (peer_rows, _) = peer_seconds(path, kind, min_count)
    assert peer_rows in (rows, None), f"pyfim finds {peer_rows:,} rows, and we {rows:,}"
    return rows, ours_s, peer_s


def main(*words):
    columns = "mpilb, s", "pyfim, s"
    harness.header("Baskets", *columns, *(f"Ten times: {c}" for c in columns), "Ratio", "Rows")
    with tempfile.TemporaryDirectory() as root, Cluster() as cluster:
        for shape, title, form in CASES:
            if harness.picks(words, name := f"{shape}, {title}"):
                cells = []
                for size in SIZES:
                    folder = Path(tempfile.mkdtemp(dir=root))
                    rows, *times = measure(shape, form, size, folder, cluster)
                    cells += times
                    shutil.rmtree(folder)
                cells.append(cells[-1] / cells[-2])
                if cells[-2] == MOST_PEER_S:  # pyfim was stopped.
                    cells[-2:] = f"over {MOST_PEER_S}", f"over {cells[-1]:.1f}"
                harness.row(name, *cells, f"{rows:,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
