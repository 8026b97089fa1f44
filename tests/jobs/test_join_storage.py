"""How rows are stored changes how a join carries them, and never what comes out."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from mpilb.jobs import join

from support import rows_of, sql_join

ROWS = 12_000


def labelled(name, keys, kind="string"):
    labels = pa.array([None, *(f"{name} {n}" for n in range(1, 40))], kind).take(keys // 700 % 40)
    schema = pa.schema([("k", "int64", False), (name, kind), (f"{name}_n", "int64", False)])
    return pa.table([keys, labels, np.arange(len(keys))], schema)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    ("how", "suffix"), [("inner", "parquet"), ("left", "parquet"), ("left", "arrow"), ("anti", "")]
)
def test_repetitive_text_comes_out_plain(cluster, tmp_path, how, suffix, in_order):
    keys = np.arange(ROWS * 2).repeat(2)
    left = labelled("a", keys if in_order else np.random.default_rng(0).permutation(keys))
    right = labelled("b", np.arange(ROWS), "large_string")
    for name, table in {"left": left, "right": right}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=5000)
    output = tmp_path / f"out.{suffix}" if suffix else None
    sides = tmp_path / "left.parquet", tmp_path / "right.parquet"
    joined = join(*sides, on="k", how=how, output=output, cluster=cluster)
    joined = pyarrow.dataset.dataset(output, format=suffix).to_table() if output else joined
    assert rows_of(joined) == rows_of(sql_join(left, right, ["k"], how))
    others = [field.with_nullable(field.nullable or how == "left") for field in right.schema][1:]
    assert joined.schema == pa.schema([*left.schema, *others * (how != "anti")])


def test_text_of_rows_that_were_left_out_is_not_in_the_file(cluster, tmp_path):
    pq.write_table(labelled("secret", np.arange(ROWS)), tmp_path / "left.parquet")
    output = tmp_path / "out.parquet"
    join(tmp_path / "left.parquet", pa.table({"k": [700]}), on="k", output=output, cluster=cluster)
    [column] = pq.read_table(output, read_dictionary=["secret"])["secret"].chunks
    assert column.dictionary.to_pylist() == ["secret 1"]


def test_long_text_that_travels_as_codes_stays_within_the_memory(tmp_path):
    codes = pa.array(np.arange(200_000, dtype=np.int32) % 4)
    text = pa.DictionaryArray.from_arrays(codes, [letter * 2000 for letter in "abcd"])
    path = tmp_path / "left.parquet"
    pq.write_table(pa.table({"k": np.arange(len(text)), "text": text}), path, store_schema=False)
    options = {"output": tmp_path / "out", "format": "arrow", "workers": 1, "memory": "450MB"}
    summary = join(path, pa.table({"k": [0]}), on="k", how="anti", **options)
    assert summary["output_rows"] == len(text) - 1
    assert summary["workers"][0]["peak_rss_bytes"] < 450e6
