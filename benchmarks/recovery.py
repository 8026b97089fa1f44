"""What losing a worker costs, how local a store's reads are, and how fast it copies. Needs root."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from hosts import Hosts
from support import ranks_of, start


def lose_a_worker(baskets, folder):
    def wall(kill_after=None):
        command = "mine", baskets, "--min-count", 100, "--workers", 4, "-o", folder / "sets.parquet"
        started = time.perf_counter()
        with start(*command, "--overwrite", env={"TMPDIR": str(folder)}) as process:
            if kill_after:
                time.sleep(kill_after)
                ranks_of(folder)[2].kill()
            assert "369,354 rows" in process.communicate()[1]
        return time.perf_counter() - started

    whole = statistics.median(wall() for _ in range(3))
    harmed = statistics.median(wall(whole / 2) for _ in range(3))
    harness.row(
        "Mining with one of four workers killed half-way, and none", harmed, whole, harmed / whole
    )


def copy(folder):
    source, store = folder / "big", ("--store", folder / "store")
    with source.open("wb") as file:
        file.writelines([os.urandom(10**7)] * 200)
    os.sync()
    copied, back = folder / "copy", folder / "back"
    commands = {
        "cp": ["sh", "-c", f"cp {source} {copied} && sync {copied}"],
        "put": [harness.MPILB, "dfs", "put", source, "/big", *store],
        "get": [harness.MPILB, "dfs", "get", "/big", back, *store],
    }
    times = {name: [] for name in commands}
    for _ in range(3):
        for (name, command), target in zip(commands.items(), [copied, store[1], back], strict=True):
            harness.seconds("rm", "-rf", target)
            os.sync()
            time.sleep(
                4
            )  # A virtual machine gives free pages back, and then they are slow for all.
            times[name].append(harness.seconds(*command))
    plain = statistics.median(times.pop("cp"))
    for name, ours in zip(times, map(statistics.median, times.values()), strict=True):
        harness.row(f"`{name}` of 2 GB, and `cp` with `sync`", ours, plain, ours / plain)
    harness.seconds("cmp", source, folder / "back")


def locality(baskets, folder):
    with Hosts(folder) as hosts:
        command, env = [*hosts.prefix, harness.MPILB], os.environ | hosts.env
        env["MPILB_STORE"] = str(folder / "spread")
        harness.seconds(*command, "dfs", "put", baskets, "/b.dat", "--blocks", hosts.local, env=env)
        mine = "mine", "dfs:/b.dat", "--min-count", 100, "-o", "dfs:/sets/"
        harness.seconds(*command, *mine, "--summary", folder / "run.json", env=env)
    summary = json.loads((folder / "run.json").read_text())
    print(f"On three hosts, {summary['splits_remote']} of {summary['splits']} splits were remote.")


def main():
    baskets = harness.generated("quest-10m.dat", "baskets", "--baskets", 10**7).absolute()
    harness.header("Work, and what it is compared with", "Seconds", "Compared, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        lose_a_worker(baskets, Path(folder))
        copy(Path(folder))
        locality(baskets, Path(folder))


if __name__ == "__main__":
    main()
