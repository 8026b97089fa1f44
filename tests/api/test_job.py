import random
import threading
import time
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from mpilb import Cluster, Count, InputError, Job, JobError, Max, Min, Source, Sum, current_unit
from mpilb.display import Display
from mpilb.jobs.wordcount import wordcount


def numbers(count, splits=4):
    class Numbers(Source):
        def splits(self, workers):
            return [(range(first, count, splits), 1) for first in range(splits)]

        def read(self, split):
            for start in range(0, len(split), 100_000):
                yield pa.record_batch({"n": np.array(split[start : start + 100_000])})

    return Numbers()


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_word_count(clusters, tmp_path, workers):
    rng = random.Random(0)
    words = [f"wörd{int(rng.paretovariate(0.5))}" for _ in range(400_000)]
    text = "".join(word + rng.choice([" ", "\n", " \t", "\r\n"]) for word in words)
    (tmp_path / "words.txt").write_text(text)
    table = wordcount(tmp_path / "words.txt", partitions=7, cluster=clusters[workers])
    assert sorted(zip(*table.to_pydict().values(), strict=True)) == sorted(Counter(words).items())


def test_aggregate_by_several_keys_with_nulls(clusters):
    def label(batch):
        n = batch["n"].to_numpy()
        return {"a": pa.array(n % 2, mask=n % 3 == 0), "b": pa.array(n % 2 == 0), "n": n}

    job = Job(cluster=clusters[5], partitions=3)
    reductions = {"rows": Count(), "sum": Sum("n"), "min": Min("n"), "max": Max("n")}
    table = job.run(job.read(numbers(12)).map(label).aggregate(["a", "b"], **reductions))
    assert {tuple(row.values()) for row in table.to_pylist()} == {
        (None, True, 2, 6, 0, 6),
        (None, False, 2, 12, 3, 9),
        (0, True, 4, 24, 2, 10),
        (1, False, 4, 24, 1, 11),
    }


def test_a_sum_is_exact_or_refused(cluster):
    def total(*values):
        job = Job(cluster=cluster)
        rows = job.generate(lambda _: {"k": [0] * len(values), "n": list(values)}, 1)
        return job.run(rows.aggregate("k", total=Sum("n")))["total"].to_pylist()

    assert total(2**62, 2**62, -5) == [2**63 - 5]
    with pytest.raises(InputError, match="'total' passes the 64 bits"):
        total(2**62, 2**62)
    nines = Decimal("9" * 38)
    assert total(nines, nines, nines.copy_negate()) == [nines]
    with pytest.raises(InputError, match="'total' passes the 128 bits"):
        total(nines, nines)


def test_keys_are_names_and_values_whatever_they_look_like(cluster):
    def run(step):
        job = Job(cluster=cluster, partitions=7)
        rows = {".k": [0.0, -0.0, float("nan"), -float("nan"), 1.0], "k": [7] * 5, "n": range(5)}
        return job.run(step(job.generate(lambda _: rows, 1)).sort(["k", ".k"]))["n"].to_pylist()

    assert run(lambda rows: rows.aggregate([".k", "k"], n=Sum("n"))) == [1, 4, 5]
    assert run(lambda rows: rows.shuffle(".k").group([".k", "k"])) == [[0, 1], [4], [2, 3]]


def test_more_groups_than_fit_in_memory(tmp_path):
    with Cluster(1, memory="400MB") as cluster:
        job = Job(cluster=cluster, partitions=1, output=tmp_path / "out/")
        keys = job.read(numbers(12_000_000)).map(lambda batch: {"k": batch["n"].to_numpy() // 2})
        summary = job.run(keys.aggregate("k", rows=Count()))
    assert summary["output_rows"] == 6_000_000
    assert pc.unique(pq.read_table(tmp_path / "out")["rows"]).to_pylist() == [2]


def test_broadcasts_counters_and_several_inputs(clusters):
    def pair_up(left, right, largest):
        current_unit().count("partitions_seen")
        same = sorted(left.read_all()["n"].to_pylist()) == sorted(right.read_all()["n"].to_pylist())
        return {"same": [same], "largest": [largest]}

    job = Job(cluster=clusters[5], partitions=3)
    left, right = job.read(numbers(100)), job.read(numbers(100, splits=7))
    largest = left.broadcast(lambda table: pc.max(table["n"]).as_py())
    table = job.run(left.shuffle("n").process(pair_up, right.shuffle("n"), largest))
    assert table.to_pylist() == [{"same": True, "largest": 99}] * 3


def test_a_fold_starts_on_partial_input(cluster, tmp_path):
    folded = tmp_path / "folded"

    def wait_in_one_split(batch):
        deadline = time.monotonic() + 30
        while current_unit().index == 0 and not folded.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return batch.append_column(
            "overlapped", pa.repeat(folded.exists() or current_unit().index > 0, len(batch))
        )

    class AllTrue:
        def __init__(self):
            self.values = []

        def add(self, batch):
            folded.touch()
            self.values += batch["overlapped"].to_pylist()

        def finish(self):
            yield pa.record_batch({"overlapped": self.values})

    job = Job(cluster=cluster, partitions=4)
    table = job.run(job.read(numbers(40, 2)).map(wait_in_one_split).shuffle("n").fold(AllTrue))
    assert table["overlapped"].to_pylist() == [True] * 40


def test_an_exception_comes_back_with_its_place_and_the_cluster_lives_on(cluster, tmp_path):
    def explode(batch):
        return 1 / 0

    job = Job(cluster=cluster, output=tmp_path / "out.csv")
    with pytest.raises(JobError, match=r"(?s)stage 'boom' failed in rank \d on .*in explode.*Zero"):
        job.run(job.read(numbers(9)).map(explode).named("boom"))
    assert not list(tmp_path.iterdir())
    job = Job(cluster=cluster)
    assert len(job.run(job.read(numbers(9)))) == 9


def test_an_interrupted_job_leaves_the_cluster_usable(cluster, tmp_path):
    class Interrupting(Display):
        def progress(self, stages):
            raise KeyboardInterrupt

    def endless(batch):
        while True:
            time.sleep(0.01)
            yield batch

    job = Job(cluster=cluster, display=Interrupting(), output=tmp_path / "out/")
    with pytest.raises(KeyboardInterrupt):
        job.run(job.read(numbers(9)).map(endless))
    assert not list(tmp_path.iterdir())
    job = Job(cluster=cluster)
    assert len(job.run(job.read(numbers(9)))) == 9


def test_a_wrong_graph_is_refused_before_any_rank_starts(monkeypatch):
    monkeypatch.setenv("MPILB_MPIEXEC", "there-is-none")
    job = Job()
    rows = job.read(numbers(9))
    with pytest.raises(InputError, match="keep"):
        job.run(rows.map(lambda batch, _: batch, rows.broadcast()))
    job, lock = Job(), threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"):
        job.run(job.read(numbers(9)).map(lambda batch: lock and batch))
