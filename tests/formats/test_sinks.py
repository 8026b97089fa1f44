import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from mpilb.formats.csv import Csv
from mpilb.formats.parquet import Parquet

SCHEMA = pa.schema({"items": pa.list_(pa.string()), "count": pa.int64()})
ROWS = st.lists(
    st.fixed_dictionaries(
        {"items": st.lists(st.text(max_size=5), max_size=4), "count": st.integers(0, 2**62)}
    ),
    max_size=30,
)


def joined(sink, folder, batches):
    paths = [folder / f"{number}.part" for number in range(len(batches))]
    for path, batch in zip(paths, batches, strict=True):
        writer = sink.open(path, batch.schema)
        writer.write_batch(batch)
        writer.close()
    sink.join(paths, folder / "whole")
    return folder / "whole"


@given(st.lists(ROWS, min_size=1, max_size=20), st.integers(0, 20))
def test_parquet_parts_join_without_decoding(tmp_path, parts, extra_columns):
    batches = [pa.RecordBatch.from_pylist(rows, SCHEMA) for rows in parts]
    for number in range(extra_columns):
        batches = [b.append_column(f"c{number}", b["count"].cast(pa.string())) for b in batches]
    table = pq.read_table(joined(Parquet(), tmp_path, batches))
    assert table.to_pylist() == pa.Table.from_batches(batches).to_pylist()


@given(st.lists(ROWS, min_size=1, max_size=4))
def test_lists_come_back_from_csv_as_json(tmp_path, parts):
    batches = [pa.RecordBatch.from_pylist(rows, SCHEMA) for rows in parts]
    with joined(Csv(), tmp_path, batches).open(newline="", encoding="utf-8") as file:
        rows = [{name: json.loads(cell) for name, cell in r.items()} for r in csv.DictReader(file)]
    assert rows == [row for part in parts for row in part]


def test_parquet_takes_text_however_each_batch_has_encoded_it(tmp_path):
    plain = pa.array(["a", None])
    columns = [plain.dictionary_encode(), plain, plain.dictionary_encode("encode")]
    writer = Parquet().open(tmp_path / "part", pa.schema({"text": columns[0].type}))
    for column in columns:
        writer.write_batch(pa.record_batch({"text": column}))
    writer.close()
    assert pq.read_table(tmp_path / "part").equals(pa.table({"text": ["a", None] * 3}))
