"""A user's own script, however it is started."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import MPILB, ROOT, plain_mpiexec, run, wait_until

STOPPABLE = """
import pathlib, time
from mpilb import Job, current_unit

def rows(split):
    pathlib.Path(f"began-{split}").touch()
    while split and not pathlib.Path("go").exists():
        current_unit().check()
        time.sleep(0.01)
    return {"split": [split]}

job = Job(workers=1, output="out.csv", resume=True)
job.run(job.generate(rows, 2))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable],
        [*MPILB, "run"],
        [*plain_mpiexec(3), sys.executable],
        [*plain_mpiexec(3), *MPILB, "run"],
    ],
)
def test_a_script_with_a_kernel_of_its_own(command):
    Path("baskets").write_text("a,b,c\nb,c\n")
    printed = subprocess.check_output([*command, ROOT / "examples/pairs.py", "baskets"], text=True)
    assert printed.count('[[["b","c"],["c","a"],["b","a"]]]') == 1


def test_run_shares_the_arguments_between_the_job_and_the_script():
    Path("beside.py").write_text(
        "def rows(split):\n    import pandas\n    return pandas.DataFrame({'n': [split]})"
    )
    Path("job.py").write_text(
        "import sys, beside, mpilb\n"
        "job = mpilb.Job(workers=2, output='own.csv')\n"
        "print(sys.argv[1:], len(job.run(job.generate(beside.rows, 2))['workers']))"
    )
    result = run("run", "job.py", "x", "--own=1", "--workers", 1, "-o", "out.csv", "--", "-o")
    assert result.stdout == "['x', '--own=1', '-o'] 1\n"
    assert Path("out.csv").read_text().split() == ['"n"', "0", "1"]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (None, 2, "there is no script job.py"),
        ("1 / 0", 1, 'last):\n  File "job.py", line 1'),
        ("1 /", 1, "SyntaxError"),
        ("raise SystemExit(7)", 7, ""),
        ("import mpilb; job = mpilb.Job(); job.run(job.generate(lambda n: 1 / n, 1))", 1, "rank"),
    ],
)
def test_run_reports_a_script_that_fails(text, status, message):
    if text:
        Path("job.py").write_text(text)
    result = run("run", "job.py")
    assert result.returncode == status
    assert message in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_plain_script_stops_on_a_signal_and_resumes(number):
    Path("job.py").write_text(STOPPABLE)
    with subprocess.Popen([sys.executable, "job.py"]) as process:
        wait_until(lambda: os.path.exists("began-1"))
        process.send_signal(number)
    assert process.returncode == 75
    Path("go").touch()
    subprocess.run([sys.executable, "job.py"], check=True)
    assert Path("out.csv").read_text().split() == ['"split"', "0", "1"]
