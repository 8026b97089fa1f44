import fcntl
import os

import pyarrow.parquet as pq
import pytest

from mpilb import InputError
from mpilb.jobs import mine

from support import write_baskets


@pytest.fixture
def run(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    write_baskets(tmp_path / "in/b.csv", [["a", "b"], ["a"]], ",")
    return lambda **options: mine("in", **{"min_count": 1, "cluster": cluster} | options)


@pytest.mark.parametrize("output", ["sets.parquet", "sets/"])
def test_an_output_is_replaced_only_when_asked_and_only_by_a_whole_one(run, tmp_path, output):
    run(output=output)
    with pytest.raises(InputError, match="--overwrite"):
        run(output=output)
    (tmp_path / "in/bad.csv").write_bytes(b"\xff\n")
    with pytest.raises(InputError, match="UTF-8"):
        run(output=output, overwrite=True)
    assert len(pq.read_table(output)) == 3
    (tmp_path / "in/bad.csv").unlink()
    run(output=output, overwrite=True, min_count=2)
    assert len(pq.read_table(output)) == 1
    assert sorted(os.listdir()) == ["in", output.strip("/")]


def test_a_folder_holds_parts_and_a_mark(run):
    run(output="deep/sets/", format="csv")
    assert sorted(os.listdir("deep/sets")) == ["_SUCCESS", "part-00000.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "in/b.csv"}, "replace an input"),
        ({"output": "./"}, "replace an input"),
        ({"summary": "in/b.csv"}, "replace an input"),
        ({"output": "in/sets.csv"}, "inside an input folder"),
        ({"output": "mine/"}, "other files, such as notes.txt"),
        ({"output": "mine/notes.txt/sets.csv"}, "not a writable folder"),
        ({"output": "sets.xlsx"}, "has to end in"),
        ({"output": "sets.csv", "format": "parquet"}, "does not agree"),
        ({"output": "sets.csv", "summary": "sets.csv"}, "two outputs"),
        ({"memory": "50MB"}, "too little"),
        ({"outptu": "sets.csv"}, "no option 'outptu'"),
    ],
)
def test_harmful_or_impossible_options_are_refused(run, tmp_path, options, message):
    os.mkdir("mine")
    (tmp_path / "mine/notes.txt").touch()
    with pytest.raises(InputError, match=message):
        run(overwrite=True, **options)
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == [
        "in",
        "in/b.csv",
        "mine",
        "mine/notes.txt",
    ]


def test_two_jobs_cannot_write_one_output(run, tmp_path):
    os.mkdir(".sets.csv.mpilb")
    with open(".sets.csv.mpilb/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another job"):
            run(output="sets.csv")
    assert os.listdir(".sets.csv.mpilb") == ["lock"]
