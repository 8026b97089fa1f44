"""`pip install` into a clean environment, used from outside the checkout.

These fetch packages and compile the kernels, so only `pytest -m installation` runs them.
"""

import os
import shutil
import subprocess
import sys

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from support import ROOT, brute_force, itemsets_of, require

pytestmark = [pytest.mark.installation, pytest.mark.timeout(600)]

READ_ONLY = 'mount --bind -o ro "$0" "$0" && exec "$@"'


def call(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that what is tested is what is here now."""
    require(shutil.which("git"), "this needs git")
    folder = tmp_path_factory.mktemp("repository")
    git = (
        "git",
        f"--git-dir={folder}/.git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    )
    call("git", "init", folder)
    call(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    call(*git, "commit", "--message=All", cwd=folder)
    call("git", "reset", "--hard", cwd=folder)
    return folder


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_a_read_only_installation_mines_and_joins(repository, tmp_path, kind):
    require(os.geteuid() == 0, "a read-only mount needs root")
    package, venv, home = f"git+file://{repository}", tmp_path / "venv", tmp_path / "home"
    if kind == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, repository)
        [package] = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "venv", venv)
    call(venv / "bin/pip", "install", package)
    home.mkdir()

    def mpilb(*arguments):
        command = "unshare", "--mount", "sh", "-c", READ_ONLY, venv, venv / "bin/mpilb"
        env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        return call(*command, *arguments, "--workers=6", cwd=home, env=env).stderr

    cafe = shutil.copy(ROOT / "examples/cafe.csv", home)
    assert mpilb("mine", cafe, "--min-count=4", "-o", "sets.parquet").count("Compiling") == 1
    baskets = [line.split(",") for line in (home / "cafe.csv").read_text().splitlines()]
    assert itemsets_of(pq.read_table(home / "sets.parquet")) == brute_force(baskets, 4)

    (home / "left.csv").write_text("k,a\n1,x\n2,y\n")
    (home / "right.csv").write_text("k,b\n2,z\n3,w\n")
    assert "Compiling" not in mpilb("join", "left.csv", "right.csv", "--on=k", "-o", "joined.csv")
    assert pyarrow.csv.read_csv(home / "joined.csv").to_pylist() == [{"k": 2, "a": "y", "b": "z"}]
    shutil.rmtree(venv)
