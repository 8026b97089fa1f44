"""The shipped batch scripts, on a real Slurm of three nodes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpilb.jobs import generate_baskets, mine

from support import ROOT, itemsets_of, require, run, wait_until

NODES = {"node1", "node2", "node3"}
SMALL = "--nodes=3", "--ntasks-per-node=1", "--mem=1000"

RATIONED = '''
"""Each allocation can finish so many partitions. Its workers then wait to be stopped."""
import contextlib, os, sys, time
from pathlib import Path
from mpilb import Job, Tables, current_unit

source, *rations = sys.argv[1:]

def rationed(rows):
    allocation = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    mark = Path(os.environ["SLURM_TMPDIR"], f"allocation-{allocation}")
    mark.touch()
    assert list(mark.parent.glob("allocation-*")) == [mark], "the disk was not wiped"
    for ticket in range(int(rations[allocation])):
        with contextlib.suppress(FileExistsError):
            Path(f"ticket-{allocation}-{ticket}").touch(exist_ok=False)
            return rows.read_all()
    Path(f"waiting-{allocation}-{os.getpid()}").touch()
    while True:
        current_unit().check()
        time.sleep(0.05)

job = Job(partitions=12)
job.run(job.read(Tables(source)).ranges("n").process(rationed))
'''


@pytest.fixture(scope="module")
def slurm():
    require(os.geteuid() == 0 and shutil.which("sbatch"), "this needs root and Slurm's packages")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        subprocess.run([ROOT / "slurm/local-cluster", "up", folder], check=True)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield Path(folder)
        subprocess.run([ROOT / "slurm/local-cluster", "down", folder], check=True)


@pytest.fixture(autouse=True)
def outside_the_checkout(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def baskets(tmp_path_factory, cluster):
    path = tmp_path_factory.mktemp("input") / "my baskets.dat"
    generate_baskets(200_000, items=1000, output=path, cluster=cluster)
    return path, itemsets_of(mine(path, min_count=500, cluster=cluster))


def output_of(*command):
    return subprocess.check_output([*map(str, command)], text=True, timeout=120).strip()


def submit(script, *arguments, size=SMALL):
    path = ROOT / "slurm" / f"{script}.sbatch"
    return output_of("sbatch", "--parsable", *size, path, *arguments, "--summary=run.json")


def submit_rationed(source, *rations):
    Path("rationed.py").write_text(RATIONED)
    pq.write_table(pa.table({"n": range(6000)}), "input.parquet")
    return submit("job", "rationed.py", source, *rations, "-o", "numbers.parquet")


def state_of(job):
    return output_of("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)


def finish(job, state="COMPLETED"):
    """Returns the job's log."""
    wait_until(lambda: state_of(job) in ("COMPLETED", "FAILED", "CANCELLED"), 120)
    log = Path(f"slurm-{job}.out").read_text()
    assert state_of(job) == state, log
    return log


def summary():
    figures = json.loads(Path("run.json").read_text())
    assert {worker["host"] for worker in figures["workers"]} == NODES
    return figures


def signal_when_waiting(job, allocation, name="USR1"):
    """As Slurm does before the time limit, which it checks only twice a minute."""
    waiting = f"waiting-{allocation}-*"
    wait_until(lambda: len(list(Path().glob(waiting))) == len(NODES) or state_of(job) == "FAILED")
    output_of("scancel", "--batch", f"--signal={name}", job)


def test_mining_with_input_staged_on_the_nodes(baskets):
    path, expected = baskets
    size = "--nodes=3", "--ntasks-per-node=2", "--mem=1500"
    finish(submit("mine", "--stage", path, "--min-count=500", "-o", "sets.parquet", size=size))
    assert itemsets_of(pq.read_table("sets.parquet")) == expected
    assert len(summary()["workers"]) == 6
    assert not list(Path().glob(".*"))


def test_a_join_with_srun_as_the_launcher(monkeypatch):
    pq.write_table(pa.table({"k": range(200_000), "a": range(200_000)}), "left.parquet", 20_000)
    pq.write_table(pa.table({"k": range(0, 600_000, 3), "b": range(200_000)}), "right.parquet")
    arguments = "left.parquet", "right.parquet", "--on", "k", "-o"
    assert run("join", *arguments, "local.parquet").returncode == 0
    monkeypatch.setenv("MPILB_MPIEXEC", "srun")
    finish(submit("join", *arguments, "joined/"))
    assert pq.read_table("joined").sort_by("k") == pq.read_table("local.parquet").sort_by("k")
    assert summary()["output_rows"] == 66_667


def test_a_users_job_gets_no_more_workers_than_its_memory_holds():
    arguments = ROOT / "examples/pairs.py", ROOT / "examples/cafe.csv", "-o"
    assert run("run", *arguments, "local.csv").returncode == 0
    finish(submit("job", *arguments, "nodes.csv", size=["--nodes=3", "--exclusive", "--mem=1000"]))
    assert Path("nodes.csv").read_text() == Path("local.csv").read_text()
    assert len(summary()["workers"]) == 3


@pytest.mark.parametrize("launcher", [[], ["srun", "--mpi=pmix", "--ntasks=6"]])
def test_from_a_login_node(baskets, launcher):
    path, expected = baskets
    command = "mpilb", "mine", path, "--min-count=500", "-o", "sets.parquet", "--summary=run.json"
    output_of("salloc", "--nodes=3", "--exclusive", "--mem=2000", *launcher, *command)
    assert itemsets_of(pq.read_table("sets.parquet")) == expected
    assert len(summary()["workers"]) == (5 if launcher else 6)


def test_a_job_that_needs_three_allocations():
    job = submit_rationed("input.parquet", 4, 4, 4)
    for allocation in range(2):
        signal_when_waiting(job, allocation)
    assert finish(job).count("Requeueing") == 2
    assert pq.read_table("numbers.parquet")["n"].to_pylist() == list(range(6000))
    assert summary()["units_rerun"] > 0


def test_a_requeue_without_progress_is_the_last():
    job = submit_rationed("--stage=input.parquet", 4, 0)
    for allocation in range(2):
        signal_when_waiting(job, allocation)
    assert "allocation 2 finished no new unit of work" in finish(job, "FAILED")
    assert not Path("numbers.parquet").exists()


def test_a_terminated_job_is_not_requeued():
    job = submit_rationed("input.parquet", 0)
    signal_when_waiting(job, 0, "TERM")
    assert "Add --resume" in finish(job, "FAILED")


def test_the_doctor_visits_every_node(slurm):
    report = output_of("salloc", *SMALL, "mpilb", "doctor")
    for node in NODES:
        assert f"{node}: scratch {slurm}/local" in report
