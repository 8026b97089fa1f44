"""Keys that have to change their type, and payloads that a format has no type for."""

import csv
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from mpilb import InputError
from mpilb.jobs import join

from support import rows_of, run


def side(folder, keys):
    """A list of strings stands for a CSV file."""
    if isinstance(keys, pa.Array):
        return pa.table({"k": keys})
    (folder / "t.csv").write_text("k\n" + "\n".join(keys))
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("left", "right", "key_type"),
    [
        (["1234567890123456789"], pa.array([1.0]), None),
        (["16777217"], pa.array([1.0], pa.float32()), None),
        (["0x10"], pa.array([16]), None),
        (["2020-01-01 12:00"], pa.array([1], pa.date32()), None),
        (pa.array([1.004]), pa.array([1.001]), "decimal(18,2)"),
        (pa.array([1e300]), pa.array([float("inf")]), "float32"),
        (pa.array([2]), pa.array([7]), "bool"),
        (pa.array([1], pa.duration("s")), pa.array([1], pa.duration("ms")), "int64"),
    ],
)
def test_a_cast_that_would_change_a_key_is_refused(cluster, tmp_path, left, right, key_type):
    with pytest.raises(InputError, match="key 'k'"):
        join(
            side(tmp_path, left), side(tmp_path, right), on="k", key_type=key_type, cluster=cluster
        )


@pytest.mark.parametrize(
    ("left", "right", "key_type"),
    [
        (["0.1", "123456"], pa.array([0.1], pa.float32()), None),
        (["-1", "5.0"], pa.array([5, 2**64 - 1], pa.uint64()), None),
        (["00:00:01.0", "00:00:01.5"], pa.array([1], pa.time32("s")), None),
        (["7"], pa.array([Decimal(7)], pa.decimal256(76, 0)), None),
        (pa.array([123456789012.0, None]), pa.array(["123456789012"]), "string"),
        (pa.array([1.5, 100.0]), pa.array([Decimal("1.50"), Decimal("10.00")]), "string"),
        (pa.array([1], pa.timestamp("s")), pa.array([1000], pa.timestamp("ms")), "string"),
        (pa.array([0.1]), pa.array([Decimal("0.1")]), pa.float64()),
    ],
)
def test_equal_values_match_across_a_cast(cluster, tmp_path, left, right, key_type):
    sides = side(tmp_path, left), side(tmp_path, right)
    assert len(join(*sides, on="k", key_type=key_type, cluster=cluster)) == 1


def test_one_key_of_several_can_be_cast(cluster):
    left, right = pa.table({"k": [1], "n": ["a"]}), pa.table({"k": ["1"], "n": ["a"]})
    assert rows_of(join(left, right, on=["k", "n"], key_type="k=int64", cluster=cluster)) == {
        (1, "a"): 1
    }


def test_one_column_as_two_keys_loses_none(cluster):
    left, right = pa.table({"a": [1]}), pa.table({"x": [1, 5], "y": [1, 6]})
    joined = join(left, right, left_on=["a", "a"], right_on=["x", "y"], how="full", cluster=cluster)
    assert rows_of(joined).keys() == {(1, 1), (5, 6)}


def test_each_side_has_its_own_text_options(cluster, tmp_path):
    (tmp_path / "l.csv").write_bytes("k;a\né;1\n".encode("cp1252"))
    (tmp_path / "r.csv").write_bytes("k,b\né,2\n".encode())
    options = {"left_encoding": "cp1252", "left_delimiter": ";", "cluster": cluster}
    assert rows_of(join(tmp_path / "l.csv", tmp_path / "r.csv", on="k", **options)) == {
        ("é", "1", "2"): 1
    }


def test_payloads_are_written_or_refused_with_a_reason(cluster, tmp_path):
    def written(values, name):
        sides = pa.table({"k": [1, 2]}), pa.table({"k": [1], "v": values})
        join(*sides, on="k", how="left", output=tmp_path / name, cluster=cluster)
        return tmp_path / name

    text = written(pa.array([uuid.UUID(int=9).bytes], pa.uuid()), "u.csv").read_text()
    assert ["1", str(uuid.UUID(int=9))] in list(csv.reader(text.splitlines()))
    coded = pa.array([["x"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))
    assert ["x"] in pa.ipc.open_file(written(coded, "d.arrow")).read_all()["v"].to_pylist()
    for values, name in [
        ([b"\xff"], "b.csv"),
        ([b"\xff"], "b.h5"),
        ([pa.MonthDayNano([1, 2, 3])], "i.parquet"),
    ]:
        with pytest.raises(InputError, match="cannot hold"):
            written(pa.array(values), name)


def test_a_mistyped_command_does_not_show_a_password():
    result = run("join", "a.csv", "b.csv", "postgresql://analyst:s3cret@127.0.0.1/db")
    assert "analyst:***@" in result.stderr
    assert "s3cret" not in result.stderr
