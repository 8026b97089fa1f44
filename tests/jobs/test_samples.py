from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import JobError
from mpilb.jobs.terasort import generate_records, terasort, teravalidate
from mpilb.jobs.wordcount import wordcount

from support import run


@settings(max_examples=30)
@given(st.text("ab é\t\r\n\xa0\u2003", max_size=60))
def test_words_are_split_as_python_splits_them(cluster, tmp_path, text):
    (tmp_path / "text").write_bytes(text.encode())
    table = wordcount(tmp_path / "text", cluster=cluster)
    assert sorted(zip(*table.to_pydict().values(), strict=True)) == sorted(
        Counter(text.split()).items()
    )


def test_more_distinct_words_than_one_batch_holds(cluster, tmp_path):
    with pa.output_stream(tmp_path / "text.gz") as file:
        file.write("".join(f"{n % 600_000}\n" for n in range(1_200_000)).encode())
    assert wordcount(tmp_path / "text.gz", cluster=cluster)["count"].to_pylist() == [2] * 600_000


def test_generate_sort_and_validate(tmp_path):
    records, result = tmp_path / "records", tmp_path / "sorted.parquet"
    assert run("generate", "records", "--records", 400_001, "-o", records).returncode == 0
    assert run("run", "terasort", records, "-o", result).returncode == 0
    assert pq.read_table(result) == pq.read_table(records).sort_by("key")
    validated = run("run", "teravalidate", records, result)
    assert validated.returncode == 0
    assert "400001" in validated.stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: [rows[1:]], "are not the input's"),
        (lambda rows: [rows.set_column(1, "value", rows["value"][::-1])], "are not the input's"),
        (lambda rows: [rows[::-1]], "not in the order"),
        (lambda rows: [rows[500:], rows[:500]], "not in the order"),
    ],
)
def test_the_validator_finds_damage(cluster, tmp_path, damage, message):
    records, result = tmp_path / "records.arrow", tmp_path / "result"
    generate_records(1000, output=records, cluster=cluster)
    result.mkdir()
    for number, part in enumerate(damage(terasort(records, cluster=cluster))):
        pq.write_table(part, result / f"{number}.parquet")
    with pytest.raises(JobError, match=message):
        teravalidate(records, result, cluster=cluster)
