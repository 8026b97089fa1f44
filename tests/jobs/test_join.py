import datetime as dt
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import InputError, Job, Tables
from mpilb.jobs import generate_tables, join

from support import rows_of, run, sql_join

HOWS = ["inner", "left", "right", "full", "semi", "anti"]
KEYS = [
    (pa.int64(), pa.int8(), [0, 1, -1, 7]),
    (pa.uint64(), pa.int32(), [0, 1, 2]),
    (pa.float64(), pa.float32(), [0.0, -0.0, 1.5, float("nan"), float("inf")]),
    (pa.int32(), pa.float64(), [0, 1, 2]),
    (pa.string(), pa.large_string(), ["", "a", "ab", "b", "a long key, of more than 8 bytes"]),
    (pa.dictionary(pa.int8(), pa.string()), pa.string(), ["x", "y", "z"]),
    (pa.decimal128(5, 1), pa.decimal128(30, 3), [Decimal("1.5"), Decimal(0), Decimal(-2)]),
    (pa.decimal128(5, 1), pa.decimal128(9, 3), [Decimal("1.5"), Decimal(0), Decimal(-2)]),
    (pa.timestamp("ms"), pa.timestamp("us"), [dt.datetime(1960, 1, 1), dt.datetime(2020, 1, 1, 3)]),
    (pa.date32(), pa.date32(), [dt.date(1960, 1, 1), dt.date(2020, 1, 1)]),
    (pa.bool_(), pa.bool_(), [True, False]),
]


@st.composite
def sides(draw):
    kinds = draw(st.lists(st.sampled_from(KEYS), min_size=1, max_size=3))
    tables = []
    for side, name in zip(draw(st.permutations([0, 1])), "ab", strict=True):
        size = draw(st.integers(0, 25))
        values = [
            st.lists(st.sampled_from([*k[2], None]), min_size=size, max_size=size) for k in kinds
        ]
        columns = {f"k{n}": pa.array(draw(values[n]), k[side]) for n, k in enumerate(kinds)}
        payload = pa.array([[n, None] for n in range(size)], pa.list_(pa.int32()))
        tables.append(pa.table(columns | {name: payload}))
    return *tables, [f"k{n}" for n in range(len(kinds))]


@settings(max_examples=200)
@given(sides(), st.sampled_from(HOWS), st.sampled_from([1, 2, 5]), st.none() | st.integers(1, 9))
def test_rows_equal_duckdbs(clusters, tables, how, workers, partitions):
    left, right, on = tables
    joined = join(left, right, on=on, how=how, partitions=partitions, cluster=clusters[workers])
    assert rows_of(joined) == rows_of(sql_join(left, right, on, how))


CASES = json.loads(Path(__file__).with_name("join_cases.json").read_text())


def typed_column(column):
    kind, values = column["type"], column["values"]
    if kind.startswith("decimal"):
        return pa.array(map(Decimal, values), pa.decimal128(*map(int, kind[11:-1].split(","))))
    if "dictionary" in column:
        codes = pa.array(map(column["dictionary"].index, values), pa.int8())
        return pa.DictionaryArray.from_arrays(codes, column["dictionary"])
    kind = pa.timestamp(kind[10:-1], column["tz"]) if "tz" in column else kind
    return pa.array([float("nan") if value == "NaN" else value for value in values], kind)


@pytest.mark.parametrize("partitions", [None, 3, 129, 257])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_faults_of_other_tools(cluster, tmp_path, case, partitions):
    for name, text in case.get("files", {}).items():
        (tmp_path / name).write_text(text)
    tables = [
        pa.table({n: typed_column(c) for n, c in t.items()}) for t in case.get("arrow", {}).values()
    ]
    inputs = tables or [tmp_path / "left.csv", tmp_path / "right.csv"]
    joined, expect = (
        join(*inputs, **case["params"], partitions=partitions, cluster=cluster),
        case["expect"],
    )
    assert len(joined) == expect["rows"]
    assert len(set(joined.column_names)) == joined.num_columns
    for name, table in {
        "table": joined,
        "non_key_table": joined.drop(case["params"]["on"]),
    }.items():
        lines = [
            ",".join("" if v is None else str(v) for v in r.values()) for r in table.to_pylist()
        ]
        assert sorted(lines) == expect.get(name, sorted(lines))


ID = uuid.UUID(int=0xABCDEF << 90)


@pytest.mark.parametrize("partitions", [None, 5])
@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        (pa.array([2**64 - 1, 5], pa.uint64()), pa.array([-1, 5]), 1),
        (pa.array([2**53 + 1, 2**63 - 1, 4]), pa.array([2.0**53, 2.0**63, 4.0]), 1),
        (pa.array([float("nan")]), pa.array(np.array([-np.nan], np.float32)), 1),
        (pa.array([2**62, 1], pa.timestamp("s")), pa.array([0, 10**9], pa.timestamp("ns")), 1),
        (
            pa.array([0], pa.timestamp("s", "Asia/Tokyo")),
            pa.array([0], pa.timestamp("us", "UTC")),
            1,
        ),
        (pa.array([1, 2], pa.date32()), pa.array([86_400, 172_801], pa.timestamp("s")), 1),
        (pa.array([1], pa.time32("s")), pa.array([10**6], pa.time64("us")), 1),
        (pa.array([3, 2**62]), pa.array([Decimal("3.00"), Decimal("3.01")]), 1),
        (pa.array([ID.bytes, None], pa.uuid()), pa.array([str(ID).upper(), "x"]), 1),
        (pa.array([ID.bytes, None], pa.uuid()), pa.array([ID.bytes, None], pa.uuid()), 1),
        (pa.array(["a"], pa.string_view()), pa.array([b"a"], pa.binary(1)), 1),
        (pa.nulls(2), pa.array(["a", None]), 0),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_keys_match_by_value(cluster, left, right, matches, partitions):
    for a, b in [(left, right), (right, left)]:
        joined = join(
            pa.table({"k": a}), pa.table({"k": b}), on="k", partitions=partitions, cluster=cluster
        )
        assert len(joined) == matches


def test_two_text_keys_do_not_run_together(cluster):
    left, right = (
        pa.table({"a": ["x", "xy"], "b": ["yz", "z"]}),
        pa.table({"a": ["x"], "b": ["yz"]}),
    )
    assert len(join(left, right, on=["a", "b"], cluster=cluster)) == 1


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([0], pa.timestamp("s")), pa.array([0], pa.timestamp("s", "UTC"))),
        (pa.array(["1"]), pa.array([1])),
        (pa.array([[1]]), pa.array([[1]])),
    ],
)
def test_keys_that_would_need_a_guess_are_refused(cluster, left, right):
    with pytest.raises(InputError, match="--key-type") as refusal:
        join(pa.table({"k": left}), pa.table({"k": right}), on="k", cluster=cluster)
    assert str(left.type) in str(refusal.value)
    assert str(right.type) in str(refusal.value)


def test_a_csv_key_is_parsed_where_it_meets_a_typed_one(cluster, tmp_path):
    path, typed = tmp_path / "l.csv", pa.table({"id": pa.array([17850, 7], pa.int32())})
    path.write_text("ID,note\n17850.0,007\n 7 ,\n99999999999,x\n")
    assert rows_of(join(path, typed, on="id", cluster=cluster)).keys() == {
        ("17850.0", "007"),
        (" 7 ", None),
    }
    full = join(path, typed, on="id", how="full", cluster=cluster)
    assert sorted(full["ID"].to_pylist()) == [7, 17850, 99999999999]
    assert len(join(path, typed, on="id", key_type="string", cluster=cluster)) == 0
    path.write_text("id\n1\n2.5\n3\n")
    with pytest.raises(InputError, match=r"l\.csv has the value '2\.5'"):
        join(path, typed, on="id", cluster=cluster)


def test_columns_are_named_selected_and_of_any_type(cluster):
    payloads = {
        "v": pa.array([{"a": [1]}, None]),
        "m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "r": pc.run_end_encode(pa.array(["x", "x"])),
        "u": pa.array([ID.bytes, None], pa.uuid()),
    }
    left, right = (
        pa.table({"a": [1, 2], **payloads}),
        pa.table({"b": [2, 3], "a": [8, 9], **payloads}),
    )
    options = {"left_on": "a", "right_on": "b", "cluster": cluster}
    joined = join(left, right, how="full", partitions=2, **options).sort_by("a")
    assert joined.column_names == [*"avmru", *(f"{name}_right" for name in "avmru")]
    assert joined["v_right"].to_pylist() == [None, {"a": [1]}, None]
    assert joined["u"].to_pylist() == [ID, None, None]
    assert join(left, right, select="A_right", **options).to_pylist() == [{"a": 2, "a_right": 8}]


@pytest.mark.parametrize("how", HOWS)
def test_streams_of_a_users_job_can_be_joined(clusters, how):
    left = pa.table({"k": pa.array([-1, 2, 2, None], pa.int8()), "a": range(4)})
    right = pa.table({"k": [2, -1, 300, None], "b": range(4)})
    job = Job(cluster=clusters[5], partitions=7)
    joined = job.run(job.read(Tables(left)).join(job.read(Tables(right)), on="k", how=how))
    assert rows_of(joined) == rows_of(sql_join(left, right, ["k"], how))


def test_streams_whose_keys_hash_apart_are_refused(cluster):
    job = Job(cluster=cluster)
    left, right = (job.read(Tables(pa.table({"k": [key]}))) for key in (1, 1.0))
    with pytest.raises(InputError, match=r"int64.*double"):
        job.run(left.join(right, on="k"))


def test_no_match_at_all_is_remarked_on(tmp_path):
    (tmp_path / "l.csv").write_text("k\n007\n")
    (tmp_path / "r.csv").write_text("k\n7\n")
    result = run("join", tmp_path / "l.csv", tmp_path / "r.csv", "--on", "k", "--workers", 1)
    assert result.returncode == 0
    assert "The left has '007'; the right has '7'" in result.stderr


@pytest.mark.parametrize(("how", "partitions"), [("inner", None), ("left", None), ("full", 1)])
def test_a_hot_key_is_shared_among_workers(cluster, tmp_path, how, partitions):
    left = pa.table({"k": [0] * 6000 + [1], "a": range(6001)})
    right = pa.table({"k": [0] * 5000 + [2], "b": range(5001)})
    options = {"output": tmp_path / "out/", "partitions": partitions, "cluster": cluster}
    summary = join(left, right, on="k", how=how, **options)
    assert summary["output_rows"] == 30_000_000 + HOWS.index(how) // 2 + (how != "inner")
    assert summary["units_moved"] > 0
    joined = pq.read_table(tmp_path / "out", filters=pc.field("k") == 0)
    assert set(np.bincount(joined["a"].to_numpy())) == {5000}
    assert set(np.bincount(joined["b"].to_numpy())) == {6000}


@pytest.mark.parametrize("zipf", [0, 1, 1.25])
def test_generated_keys_follow_their_law(cluster, zipf):
    assert sorted(generate_tables(1000, cluster=cluster)["k"].to_pylist()) == list(range(1000))
    keys = generate_tables(600_000, keys=10, zipf=zipf, cluster=cluster)["k"].to_numpy()
    weights = np.arange(1.0, 11) ** -zipf
    assert np.allclose(
        np.sort(np.bincount(keys))[::-1] / len(keys), weights / weights.sum(), atol=0.003
    )
