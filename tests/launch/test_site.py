"""A site's own MPI in place of the wheel, and the doctor that checks it."""

import os
import shlex
import shutil

import pyarrow.parquet as pq
import pytest

from mpilb.cli.doctor import scratch_check
from mpilb.launch.probe import Folder

from support import ROOT, brute_force, itemsets_of, require, run

CAFE = ROOT / "examples/cafe.csv"
LIBRARIES = {"mpiexec.mpich": "MPICH", "mpiexec.openmpi": "Open MPI 4"}


@pytest.fixture(params=LIBRARIES)
def launcher(request):
    require(shutil.which(request.param), "this needs Debian's mpich and openmpi-bin")
    return request.param


def test_the_library_follows_the_launcher(launcher, tmp_path):
    """The doctor's own job loses a rank, and so has to restart."""
    report = run("doctor", env={"MPILB_MPIEXEC": launcher})
    assert report.returncode == 0
    assert f"library: {LIBRARIES[launcher]}" in report.stdout
    assert "restarts from its journal" in report.stdout

    exports = shlex.split(report.stdout.partition("export ")[2].splitlines()[0])
    flags = ["--oversubscribe", "--allow-run-as-root"] * ("openmpi" in launcher)
    ways = {
        "ours": {"env": {"MPILB_MPIEXEC": launcher}},
        "theirs": {"prefix": ["env", *exports, launcher, "-n", "3", *flags]},
    }
    expected = brute_force([line.split(",") for line in CAFE.read_text().splitlines()], 4)
    for name, how in ways.items():
        output, scratch = tmp_path / f"{name}.parquet", tmp_path / "{rank}"
        result = run("mine", CAFE, "--min-count=4", "-o", output, "--scratch", scratch, **how)
        assert result.returncode == 0, result.stderr
        assert itemsets_of(pq.read_table(output)) == expected


def test_the_doctor_finds_nothing_wrong_with_the_wheel():
    report = run("doctor")
    assert report.returncode == 0
    assert "library: Open MPI 5" in report.stdout
    assert "went on when one of its ranks was killed" in report.stdout


def test_the_doctor_notices_a_library_of_another_mpi():
    require(shutil.which("mpiexec.mpich"), "this needs Debian's mpich")
    report = run("doctor", env={"MPILB_MPIEXEC": "mpiexec.mpich", "MPI4PY_LIBMPI": "libmpi.so.40"})
    assert report.returncode == 1
    assert "not from the same MPI" in report.stdout


@pytest.mark.parametrize(
    ("arguments", "env", "fix"),
    [
        ([], {"MPILB_MPIEXEC": "there-is-none"}, "set MPILB_MPIEXEC"),
        ([], {"MPILB_MPIEXEC": "false"}, "set MPILB_MPIEXEC"),
        ([], {"MPILB_CACHE": f"{os.devnull}/cache"}, "set MPILB_CACHE"),
        ([], {"SLURM_MEM_PER_NODE": "100"}, "allow at least"),
        (["--scratch", f"{os.devnull}/scratch"], {}, "pass --scratch"),
    ],
)
def test_each_problem_comes_with_its_fix(arguments, env, fix):
    report = run("doctor", *arguments, env=env)
    assert report.returncode == 1
    assert f"Fix: {fix}" in report.stdout


@pytest.mark.parametrize(
    ("file_system", "free_bytes", "verdict"),
    [
        ("xfs", 10**11, "ok"),
        ("xfs", 10**6, "warning"),
        ("tmpfs", 10**11, "warning"),
        ("nfs4", 10**11, "warning"),
    ],
)
def test_poor_scratch_is_pointed_out(file_system, free_bytes, verdict):
    assert scratch_check("a", Folder("/x", file_system, free_bytes, None)).verdict == verdict
