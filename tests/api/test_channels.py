"""Partitionings, groupings and the memory channel."""

import os
import signal
import sys
from collections import defaultdict

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from mpilb import Cluster, Count, InputError, Job, JobError, current_unit

ROWS, SPLITS = 2000, 5

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test.


def rows_of(split):
    n = np.arange(split * ROWS, (split + 1) * ROWS)
    key = pa.array(n * 7919 % 101, mask=n % 50 == 0)
    return {
        "key": key,
        "name": pa.array([f"name {each % 13}" for each in n]).dictionary_encode(),
        "n": n,
    }


def everything():
    table = pa.concat_tables(pa.table(rows_of(split)) for split in range(SPLITS))
    return table.set_column(1, "name", table["name"].cast(pa.string()))


def wide_rows(keys):
    """20 MB for each split, which show whether they are whole."""

    def rows(split):
        for part in range(10):
            key = np.random.default_rng([split, part]).integers(keys, size=20_000)
            yield {"key": key, "text": pc.utf8_lpad(pa.array(key).cast(pa.string()), 88)}

    return rows


@pytest.fixture(scope="module")
def small():
    with Cluster(1, memory="450MB") as cluster:
        yield cluster


@pytest.mark.parametrize(("workers", "partitions"), [(1, 1), (2, None), (5, 300)])
def test_sort(clusters, workers, partitions):
    job = Job(cluster=clusters[workers], partitions=partitions)
    table = job.run(job.generate(rows_of, SPLITS).sort(["key", "name", "n"], descending="name"))
    ways = [("key", "ascending"), ("name", "descending"), ("n", "ascending")]
    assert table.to_pylist() == everything().sort_by(ways).to_pylist()


def test_ranges_are_about_equal_even_for_sorted_input(cluster):
    job = Job(cluster=cluster, partitions=4)
    ranges = job.generate(rows_of, SPLITS).ranges("n")
    sizes = job.run(ranges.process(lambda rows: {"rows": [len(rows.read_all())]}))
    assert sizes["rows"].to_pylist() == pytest.approx([ROWS * SPLITS / 4] * 4, rel=0.15)


@pytest.mark.parametrize(
    "step", [lambda rows: rows.sort("key"), lambda rows: rows.shuffle("key").group("key")]
)
def test_no_rows_keep_their_columns(cluster, step):
    job = Job(cluster=cluster)
    table = job.run(step(job.generate(rows_of, 2).map(lambda batch: batch[:0])))
    assert (table.num_rows, table.column_names) == (0, ["key", "name", "n"])


def test_custom_partitions_with_no_grouping(clusters):
    job = Job(cluster=clusters[5])
    rows = (
        job.generate(rows_of, SPLITS).partition(lambda batch: batch["n"].to_numpy() % 3, 4).rows()
    )
    table = job.run(rows.map(lambda b: {"n": b["n"], "at": [current_unit().index] * len(b)}))
    assert sorted(zip(*table.to_pydict().values(), strict=True)) == [
        (n, n % 3) for n in range(ROWS * SPLITS)
    ]


def test_a_partitioner_that_leaves_its_range_is_refused(cluster):
    job = Job(cluster=cluster)
    with pytest.raises(InputError, match="from 0 to 3"):
        job.run(job.generate(rows_of, 1).partition(lambda batch: batch["n"], 4).rows())


def test_groups_become_lists(clusters):
    job = Job(cluster=clusters[5], partitions=3)
    table = job.run(job.generate(rows_of, SPLITS).shuffle("key").group("key", order_by="n"))
    expected = defaultdict(list)
    for row in everything().to_pylist():
        expected[row["key"]].append(row["n"])
    assert table.num_rows == len(expected)
    assert {row["key"]: row["n"] for row in table.to_pylist()} == expected


@pytest.mark.parametrize("keys", [2, 10**9])
def test_a_sort_spills_within_its_memory(small, tmp_path, keys):
    job = Job(cluster=small, partitions=1, output=tmp_path / "out.parquet")
    summary = job.run(job.generate(wide_rows(keys), 20).sort("key"))
    table = pq.read_table(tmp_path / "out.parquet")
    made = np.concatenate(
        [
            np.random.default_rng([s, p]).integers(keys, size=20_000)
            for s in range(20)
            for p in range(10)
        ]
    )
    assert np.array_equal(table["key"], np.sort(made))
    assert pc.utf8_ltrim_whitespace(table["text"]).cast(pa.int64()) == table["key"]
    assert summary["workers"][0]["peak_rss_bytes"] < 450e6


def test_grouping_spills_within_its_memory(small, tmp_path):
    job = Job(cluster=small, output=tmp_path / "out.parquet")
    groups = job.generate(wide_rows(1000), 15).in_memory().gather().group("key")
    summary = job.run(groups.map(lambda batch: {"rows": batch["text"].value_lengths()}))
    rows = pq.read_table(tmp_path / "out.parquet")["rows"]
    assert (len(rows), pc.sum(rows).as_py()) == (1000, 3_000_000)
    assert summary["workers"][0]["peak_rss_bytes"] < 450e6


def test_a_group_that_cannot_fit_is_refused(small):
    job = Job(cluster=small)
    with pytest.raises(JobError, match="one key"):
        job.run(job.generate(wide_rows(1), 8).gather().group("key"))


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_a_memory_channel_touches_no_disk(clusters, workers):
    def look(rows):
        files = [path.name for path in current_unit().job.folder.iterdir()]
        return {"rows": [len(rows.read_all())], "files": [len(files)]}

    job = Job(cluster=clusters[workers], partitions=7)
    table = job.run(job.generate(rows_of, SPLITS).in_memory().shuffle("n").process(look))
    assert pc.sum(table["rows"]).as_py() == ROWS * SPLITS
    assert table["files"].to_pylist() == [0] * 7


def test_a_sort_keeps_its_bounds_when_all_that_was_in_memory_is_lost(tmp_path):
    """The worker dies after half of the ranges are written, and the next sample is another."""
    died = tmp_path / "died"

    def die_once(batch):
        (tmp_path / f"{current_unit().index}.sorted").touch()
        if len(list(tmp_path.glob("*.sorted"))) == 4 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    job = Job(workers=1, partitions=8)
    sample = job.generate(lambda _: {"n": range(1000 if died.exists() else ROWS * SPLITS)}, 1)
    table = job.run(
        job.generate(rows_of, SPLITS).in_memory().sort("n", sample=sample).map(die_once)
    )
    assert died.exists()
    assert table["n"].to_pylist() == list(range(ROWS * SPLITS))


def test_counting_a_dictionary_column_over_several_batches(cluster):
    job = Job(cluster=cluster)
    rows = job.generate(lambda split: map(rows_of, range(SPLITS)), 1)
    table = job.run(rows.aggregate("name", rows=Count()).sort("name"))
    assert (
        table.to_pylist()
        == everything()
        .group_by("name")
        .aggregate([([], "count_all")])
        .rename_columns(["name", "rows"])
        .sort_by("name")
        .to_pylist()
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rows: rows.sort([]), "at least one column"),
        (lambda rows: rows.sort("key", descending="n"), "not a key"),
        (lambda rows: rows.shuffle(len), "a column's name"),
        (lambda rows: rows.map("key"), "needs a function"),
        (lambda rows: rows.aggregate("key", total=sum), "a reduction"),
        (lambda rows: rows.partition(len, 0), "at least 1"),
        (lambda rows: rows.gather().process(len, rows), "partitioned or broadcast"),
        (lambda rows: rows.ranges("n").process(len, rows.shuffle("n")), "same way"),
        (lambda rows: rows.shuffle("key"), "on a stream"),
    ],
)
def test_a_mistake_is_refused_before_any_rank_starts(monkeypatch, mistake, message):
    monkeypatch.setenv("MPILB_MPIEXEC", "there-is-none")
    job = Job()
    with pytest.raises(InputError, match=message):
        job.run(mistake(job.generate(rows_of, 1)))
