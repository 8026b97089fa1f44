"""Runs the examples of README.md and docs/, each page's in order and in a folder of its own.

Blocks are `sh` or `python`. More words after the language change that:

    ```sh not-run          needs a cluster, a database or the user's own data
    ```python file=job.py  is saved for a later block to run
    ```text output         has to be in what the block before it printed
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

BLOCK = re.compile(r"^```(\w+) ?(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENV = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    printed = ""
    for language, mark, code in BLOCK.findall(page.read_text()):
        if mark.startswith("file="):
            (tmp_path / mark.removeprefix("file=")).write_text(code)
        elif mark == "output":
            assert code in printed
        elif language in INTERPRETERS and mark != "not-run":
            command = [*INTERPRETERS[language], code]
            result = subprocess.run(
                command, cwd=tmp_path, env=os.environ | ENV, capture_output=True, text=True
            )
            assert result.returncode == 0, f"{code}\n{result.stderr}"
            printed = result.stdout
