import gzip
import json
import os
import random
import signal
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from support import (
    alive,
    brute_force,
    itemsets_of,
    plain_mpiexec,
    run,
    start,
    wait_until,
    write_baskets,
)

BASKETS = [["tea", "milk"], ["tea", "milk", "[bold]"], ["tea", "[bold]"]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every temporary file of a run goes under `tmp`, so that leftovers can be seen."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    write_baskets(tmp_path / "b.dat", BASKETS)
    return tmp_path


def leftovers():
    return [name for name in os.listdir() if name != "b.dat" and name != "tmp"] + os.listdir("tmp")


@pytest.mark.parametrize("ranks", [None, 1, 3])
def test_the_same_command_runs_alone_and_under_mpiexec(folder, ranks):
    prefix, own = (plain_mpiexec(ranks), []) if ranks else ([], ["--workers", 2])
    options = "--min-support", "50%", "-o", "sets.parquet", "--summary", "run.json", *own
    result = run("mine", "b.dat", *options, prefix=prefix)
    assert result.returncode == 0, result.stderr
    assert itemsets_of(pq.read_table("sets.parquet")) == brute_force(BASKETS, 2)
    summary = json.loads((folder / "run.json").read_text())
    figures = {"output_rows": 5, "baskets": 3, "items": 3, "min_count": 2, "workers_lost": 0}
    assert summary.items() >= (figures | {"empty_baskets": 0, "rows_skipped": 0}).items()
    assert [worker["rank"] for worker in summary["workers"]] == ([0] if ranks == 1 else [1, 2])
    assert sorted(leftovers()) == ["run.json", "sets.parquet"]


def test_without_an_output_the_strongest_rows_are_shown():
    lines = run("mine", "b.dat", "--min-count", 2).stdout.splitlines()
    assert lines[2].split() == ["tea", "3", "1"]
    assert any(line.startswith("[bold], tea") for line in lines)
    assert lines[-1].startswith("5 rows")
    assert not leftovers()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("absent.dat", None, "does not exist"),
        ("empty.dat", b"", "no baskets"),
        ("blank.dat", b"\n \n", "no baskets"),
        ("binary.dat", random.Random(0).randbytes(5000), "not a UTF-8 text file"),
        ("cut.dat.gz", gzip.compress(b"a b c\n" * 999_999)[:-99], "cut off"),
    ],
    ids=["absent", "empty", "blank", "binary", "cut"],
)
def test_bad_input_gets_one_message_and_no_output(folder, name, data, message):
    if data is not None:
        (folder / name).write_bytes(data)
    result = run("mine", name, "--min-count", 1, "-o", "sets.csv", "--workers", 1)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert name in line
    assert message in line
    assert leftovers() == [name] * (data is not None)


@pytest.mark.parametrize("option", ["--min-support=2", "--nonsense"])
def test_under_mpiexec_a_complaint_is_printed_once(option):
    result = run("mine", "b.dat", option, prefix=plain_mpiexec(3))
    assert result.returncode == 2
    assert result.stderr.count(option.split("=")[0]) == 1


@pytest.fixture
def foreign_launcher(folder):
    """Starts copies as MPICH's launcher would, which Open MPI's library does not understand."""
    script = folder / "tmp" / "mpiexec"
    script.write_text(
        '#!/bin/sh\n[ "$1" = -n ] || exit 0\nsize=$2; shift 2\n'
        'for rank in $(seq 1 $((size - 1))); do PMI_SIZE=$size PMI_RANK=$rank "$@" & done\n'
        'PMI_SIZE=$size PMI_RANK=0 "$@"; status=$?; wait; exit $status\n'
    )
    script.chmod(0o755)
    return str(script)


@pytest.mark.parametrize("ours", [True, False])
def test_the_wrong_launcher_is_noticed(foreign_launcher, ours):
    how = (
        {"env": {"MPILB_MPIEXEC": foreign_launcher}}
        if ours
        else {"prefix": [foreign_launcher, "-n", "3"]}
    )
    result = run("mine", "b.dat", "--min-count", 1, "-o", "sets.csv", **how)
    assert result.returncode == 2
    assert result.stderr.count("not from the same MPI") == 1
    assert not os.path.exists("sets.csv")


def test_a_launcher_that_fails_is_reported():
    result = run("mine", "b.dat", "--min-count", 1, env={"MPILB_MPIEXEC": "false"})
    assert result.returncode == 1
    assert "the ranks did not start" in result.stderr


def test_an_unusable_scratch_folder_is_named():
    result = run("mine", "b.dat", "--min-count", 1, "--scratch", "b.dat/scratch")
    assert result.returncode != 0
    assert "cannot use the scratch folder" in result.stderr


def test_ctrl_c_leaves_no_process_and_no_file(folder):
    write_baskets(folder / "b.dat", [range(40)])
    with start("mine", "b.dat", "--min-count", 1, "-o", "sets.parquet") as process:
        wait_until(lambda: list(folder.glob(".sets.parquet.mpilb/*.part")))
        ranks = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    assert (process.returncode, stderr) == (130, "")
    assert not alive(ranks)
    assert not leftovers()


def test_ranks_do_not_outlive_a_killed_launcher(folder):
    write_baskets(folder / "b.dat", [range(40)])
    with start("mine", "b.dat", "--min-count", 1, "-o", "sets.parquet") as process:
        wait_until(lambda: list(folder.glob(".sets.parquet.mpilb/*.part")))
        ranks = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_until(lambda: not alive(ranks))
    assert not list(folder.glob("tmp/mpilb-*-*"))


def test_the_first_run_compiles_once_and_says_so(folder):
    arguments = "mine", "b.dat", "--min-count", 1, "--workers", 3
    first, second = (run(*arguments, env={"MPILB_CACHE": str(folder / "cache")}) for _ in range(2))
    assert (first.stderr.count("Compiling"), second.stderr.count("Compiling")) == (1, 0)
    assert first.returncode == second.returncode == 0


def test_help_and_rank_0_import_nothing_heavy():
    code = (
        "import sys, mpilb.cli.main, mpilb.master, mpilb.launch.rank; mpilb.cli.main.build_app();"
        "assert not {'numpy', 'pyarrow', 'numba'} & set(sys.modules);"
        "from mpilb.jobs import mine; assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_script_needs_no_main_guard(folder, ranks):
    (folder / "job.py").write_text(
        "from mpilb.jobs import mine\n"
        "for count in (2, 3):\n"
        "    print(len(mine('b.dat', min_count=count)))\n"
    )
    command = [*(plain_mpiexec(ranks) if ranks else []), sys.executable, "job.py"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "5\n1\n"
