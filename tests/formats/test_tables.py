import csv
import datetime
import gzip
import io
import pickle
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb import InputError, Job, Lines, Tables
from mpilb.formats import lines, text
from mpilb.formats.hdf5 import Hdf5

TABLE = pa.table({"k": range(300_000), "name": [f"n{n % 7}" for n in range(300_000)]})


def read(source, workers=2):
    """As the engine would: survey first, and each split through a pickle."""
    surveyed = []
    if survey := source.survey():
        found = [batch for split, _ in survey.splits(workers) for batch in survey.read(split)]
        surveyed = [survey.digest(pa.Table.from_batches(found) if found else pa.table({}))]
    splits = [pickle.loads(pickle.dumps(split)) for split, _ in source.splits(workers)]
    reader = pickle.loads(pickle.dumps(source))
    batches = [batch for split in splits for batch in reader.read(split, *surveyed)]
    assert all(batch.schema == source.schema for batch in batches)
    return pa.Table.from_batches(batches)


def write_part(sink, path, table):
    writer = sink.open(path, table.schema)
    for batch in table.to_batches():
        writer.write_batch(batch)
    writer.close()


def write_ipc(path, table, new=pa.ipc.new_file):
    with pa.output_stream(path) as file, new(file, table.schema) as writer:
        writer.write_table(table)


WRITERS = {
    "t.parquet": lambda path, table: pq.write_table(table, path, row_group_size=20_000),
    "t.feather": lambda path, table: pyarrow.feather.write_feather(table, path),
    "one-batch.arrow": write_ipc,
    "t.arrow.gz": write_ipc,
    "t.arrows": lambda path, table: write_ipc(path, table, pa.ipc.new_stream),
    "t.h5": lambda path, table: write_part(Hdf5(), path, table),
}


@pytest.mark.parametrize("name", WRITERS)
def test_typed_formats_are_split_and_read_whole(tmp_path, name):
    WRITERS[name](tmp_path / name, TABLE)
    source = Tables(tmp_path / name)
    assert read(source).equals(TABLE)
    assert read(source.select([" NAME"])).equals(TABLE.select(["name"]))
    assert not source.is_text
    assert 0.8 < source.size_bytes / TABLE.nbytes < 1.25
    assert name.endswith(("gz", "s")) or len(list(source.splits(2))) > 2


@pytest.mark.parametrize("name", WRITERS)
def test_no_rows_still_have_columns_and_a_cut_file_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, TABLE[:0])
    assert read(Tables(tmp_path / name)).equals(TABLE[:0])
    WRITERS[name](tmp_path / name, TABLE)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    with pytest.raises(InputError, match=name):
        read(Tables(tmp_path / name))


def test_a_large_row_group_streams_in_flat_memory(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 2**62, 8_000_000)
    pq.write_table(pa.table({"n": numbers}), tmp_path / "t.parquet", row_group_size=len(numbers))
    source, before = Tables(tmp_path / "t.parquet"), pa.total_allocated_bytes()
    [(split, _)] = source.splits(1)
    assert max(pa.total_allocated_bytes() for _ in source.read(split)) - before < numbers.nbytes / 2


@given(
    rows=st.lists(st.lists(st.text('a,"\r\n é', max_size=6), min_size=2, max_size=2), max_size=30),
    ending=st.sampled_from(["\n", "\r\n"]),
    columns=st.integers(1, 2),
    sizes=st.tuples(st.integers(4, 40), st.integers(60, 100)),
)
def test_csv_cells_survive_the_edges_of_blocks_and_splits(tmp_path, rows, ending, columns, sizes):
    rows = [row[:columns] for row in rows]
    lines_out = io.StringIO()
    csv.writer(lines_out, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(rows)
    header = ",".join("xy"[:columns]) + ending
    (tmp_path / "t.csv").write_bytes((header + lines_out.getvalue()).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", sizes[0])
        patch.setattr(lines, "LEAST_SPLIT_BYTES", sizes[1])
        found = read(Tables(tmp_path / "t.csv", skip_lines=0, delimiter=","))
    assert [list(row.values()) for row in found.to_pylist()] == [
        [cell or None for cell in row] for row in rows
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufeff\n a ,b\r\nNA,007\r\n\r\n \r\nnu\0ll,", {"a": ["NA", "null"], "b": ["007", None]}),
        ("a\r\n1\r\n\r\n2\r\n", {"a": ["1", None, "2"]}),
        (',b\n5" nail,x\n', {"column1": ['5" nail'], "b": ["x"]}),
        ("a,b", {"a": [], "b": []}),
    ],
)
def test_csv_cells_are_text(tmp_path, content, expected):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content.encode()))
    source = Tables(tmp_path / "t.csv.gz")
    assert source.is_text
    assert read(source).to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,2\n3,"4\n5,6\n', "quote is never closed"),
        ("a,b\n1,2\n\n3\n", "line 4: the header has 2 cells, but this row has 1"),
        ("a;b\n1,5;2\n", "--delimiter ';'"),
        ("a;b, c\n1;2\n", "--delimiter ';'"),
        ("Sales,,\n\na,b,c\n1,2,3\n", "--skip-lines 2"),
        ("a, a\n1,2\n", "2 columns named 'a'"),
        ("\n", "is empty"),
    ],
)
def test_bad_csv_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(Tables(tmp_path / "t.csv"))


def test_columns_match_by_name_and_folders_add_their_own(tmp_path):
    tables = {
        "year=2020/shop=007": {"a": pa.array([1], pa.int32()), "b": pa.array(["x"], "string_view")},
        "year=2021/shop=a%2Fb": {"B ": pa.array(["y"]).dictionary_encode(), "a": [2**40]},
    }
    for folder, columns in tables.items():
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / folder / "t.parquet")
    expected = {"a": [1, 2**40], "b": ["x", "y"], "year": [2020, 2021], "shop": ["007", "a/b"]}
    for inputs in (tmp_path, f"{tmp_path}/*/*/t.parquet"):
        assert read(Tables(inputs)).equals(pa.table(expected))
    assert read(Tables(tmp_path).select(["year"])).to_pydict() == {"year": [2020, 2021]}
    pq.write_table(pa.table({"a": [3]}), tmp_path / "z.parquet")
    with pytest.raises(InputError, match=r"z\.parquet has no column 'b'"):
        Tables(tmp_path).select(["b"])


def test_frames_reach_the_workers_and_leave_no_file(cluster):
    expected = {"k": [1.0, None], "names": [["a"], []], "kind": ["u", "v"]}
    frames = (
        pd.DataFrame(expected).astype({"kind": "category"}),
        pl.DataFrame(expected).cast({"kind": pl.Categorical}),
        pa.table(expected),
    )
    for frame in frames:
        job, source = Job(cluster=cluster), Tables(frame)
        assert job.run(job.read(source)).to_pydict() == expected
    source = Tables(frames[0])
    [file] = source.files
    del source
    with pytest.raises(FileNotFoundError):
        file.open()


def test_list_views_are_read_in_their_own_order():
    views = pa.ListViewArray.from_arrays([2, 0], [1, 2], [7, 8, 9])
    assert read(Tables(pa.table({"v": views}))).to_pydict() == {"v": [[9], [7, 8]]}


def test_hdf5_keeps_types_nulls_and_names(tmp_path):
    table = pa.table(
        {
            "a/b": [1, None, 2**62],
            "items": [["é", "=x"], None, []],
            "offsets": ["", None, 'q,"'],
            "when": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), None, None],
            "day": [None, datetime.date(1999, 2, 3), None],
            "price": [Decimal("1.50"), None, Decimal("-2.25")],
            "flag": [True, False, None],
            "ratio": [float("inf"), 0.5, None],
        }
    )
    parts = [tmp_path / "0.part", tmp_path / "1.part"]
    write_part(Hdf5().for_joining(), parts[0], table[:1])
    write_part(Hdf5().for_joining(), parts[1], table[1:])
    Hdf5().join(parts, tmp_path / "t.h5")
    assert read(Tables(tmp_path / "t.h5")).equals(table)


@pytest.mark.parametrize("kind", ["virtual", "external", "link"])
def test_hdf5_that_points_at_other_files_is_refused(tmp_path, kind):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["k"] = [1, 2]
    with h5py.File(tmp_path / "t.h5", "w") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "k", (2,))
            file.create_virtual_dataset("k", layout)
        elif kind == "external":
            file.create_dataset("k", (2,), "i8", external=[(tmp_path / "other.h5", 0, 16)])
        else:
            file["k"] = h5py.ExternalLink(tmp_path / "other.h5", "k")
    with pytest.raises(InputError, match="'k' is a link, or a virtual or external"):
        Tables(tmp_path / "t.h5")


@pytest.mark.parametrize("source", [Tables, Lines])
def test_a_job_that_reads_in_another_encoding_is_another_job(tmp_path, source):
    (tmp_path / "t.csv").write_text("name\nab\n")

    def digest(encoding):
        job = Job()
        job.read(source(tmp_path / "t.csv", encoding=encoding))
        return job.draft.digest()

    assert digest("cp1252") == digest("cp1252") != digest("cp850")


@pytest.mark.parametrize("workers", [1, 3, 50])
def test_one_row_group_is_shared_between_workers(tmp_path, workers):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    source = Tables(tmp_path / "t.parquet")
    assert len(list(source.splits(workers))) == min(workers, 4)
    assert read(source, workers).equals(TABLE)


def test_hdf5_of_other_programs(tmp_path):
    with h5py.File(tmp_path / "records.h5", "w") as file:
        file["table"] = np.array([(1, b"ab"), (2, b"c")], [("k", ">i4"), ("name", "S2")])
    assert read(Tables(tmp_path / "records.h5")).to_pydict() == {"k": [1, 2], "name": ["ab", "c"]}
    with h5py.File(tmp_path / "lists.h5", "w") as file:
        file["items"], file["offsets"] = [5, 6, 7], [0, 1, 1, 3]
    assert read(Tables(tmp_path / "lists.h5")).to_pydict() == {"items": [[5], [], [6, 7]]}
    with h5py.File(tmp_path / "starts.h5", "w") as file:
        file["items"], file["offsets"] = [5, 6, 7], [0, 1]
    with pytest.raises(InputError, match="offsets"):
        read(Tables(tmp_path / "starts.h5"))
