"""Run jobs on real ranks, harm one at a random time, and check that the answer is exact.

`python tests/chaos.py FIRST LAST` runs a range of seeds. Those on several hosts need root.
"""

import contextlib
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import psutil

from hosts import NAMES, Hosts
from support import alive, ranks_of, run, start, wait_until

HARMS = ["SIGKILL", "SIGSTOP", "SIGKILL", "SIGSTOP", "host"]
JOINS = ["inner", "left", "right", "full", "semi", "anti"]
RUNS_AT_ONCE = 2


def rows_of(path):
    """Their number, and a sum of their hashes."""
    files = f"{path}/*.parquet" if path.is_dir() else str(path)
    with duckdb.connect(config={"threads": 1}) as db:
        query = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM read_parquet(?)"
        return db.execute(query, [files]).fetchall()


class Workloads:
    """Each job's command, its rows when nothing is harmed, and how long it then takes."""

    def __init__(self, folder):
        baskets = folder / "baskets.dat"
        made = run("generate", "baskets", "--baskets", 1_500_000, "--patterns", 2000, "-o", baskets)
        assert made.returncode == 0, made.stderr
        left, right = folder / "left.parquet", folder / "right.parquet"
        run(
            "generate",
            "tables",
            "--rows",
            3_000_000,
            "--keys",
            2_500_000,
            "--zipf",
            0.5,
            "-o",
            left,
        )
        run("generate", "tables", "--rows", 2_000_000, "-o", right)
        self.commands = {
            **{how: ["join", left, right, "--on", "k", "--how", how] for how in JOINS},
            "mine": ["mine", baskets, "--min-count", 150],
            "wordcount": ["run", "wordcount", baskets],
        }
        self.rows, self.seconds = {}, {}
        for name, command in self.commands.items():
            result = run(*command, "--workers", 3, "-o", folder / name, "--summary", folder / "run")
            assert result.returncode == 0, result.stderr
            workers = json.loads((folder / "run").read_text())["workers"]
            self.seconds[name] = max(worker["busy_seconds"] for worker in workers)
            self.rows[name] = rows_of(folder / name)


def is_on_hosts(seed):
    return seed % 2 == 1


def harmed_run(workloads, seed):
    """Returns what was done to the job, and its summary."""
    rng = random.Random(seed)
    name = rng.choice(["mine", "wordcount", rng.choice(JOINS)])
    harm = HARMS[seed // 2 % len(HARMS)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hosts = stack.enter_context(Hosts(folder)) if is_on_hosts(seed) else None
        where = (
            {"prefix": hosts.prefix, "env": hosts.env}
            if hosts
            else {"env": {"TMPDIR": str(folder)}}
        )
        output, summary = folder / rng.choice(["out", "out.parquet"]), folder / "summary.json"
        arguments = *workloads.commands[name], "--workers", 3, "-o", output, "--summary", summary
        process = stack.enter_context(start(*arguments, **where))
        stack.callback(process.kill)
        while len(ranks := ranks_of(folder)) < 4 and process.poll() is None:
            time.sleep(0.05)
        if rng.random() > 0.1:  # Otherwise the harm comes while the ranks start.
            wait_until(lambda: list(folder.glob(".out*.mpilb")) or process.poll() is not None)
            time.sleep(rng.random() * workloads.seconds[name])
        if harm == "host" and hosts:
            victim = rng.choice(NAMES[1:])
            hosts.lose(victim, silently=rng.random() < 0.5)
        else:
            harm, victim = "SIGKILL" if harm == "host" else harm, rng.randrange(4)
            with contextlib.suppress(psutil.NoSuchProcess, KeyError):
                ranks[victim].send_signal(signal.Signals[harm])
        story = f"seed {seed}: {name} on {3 if hosts else 1} hosts, {harm} {victim}"
        try:
            _, stderr = process.communicate(timeout=150)
        except Exception as error:
            error.add_note(story)
            raise
        assert process.returncode == 0, f"{story}\n{stderr}"
        assert rows_of(output) == workloads.rows[name], story
        assert hosts or not alive(ranks.values()), story
        return story, json.loads(summary.read_text())


def main(first, last):
    def report(seed):
        try:
            story, summary = harmed_run(workloads, seed)
        except Exception as error:
            print(f"seed {seed} FAILED: {error!r}", flush=True)
            return Counter(failed=1)
        figures = {key: summary[key] for key in ("seconds", "workers_lost", "restarts")}
        print(story, figures, flush=True)
        return Counter(exact=1, restarted=bool(summary["restarts"]), lost=summary["workers_lost"])

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        workloads = Workloads(Path(folder))
        totals = sum(pool.map(report, range(first, last)), Counter())
    print(dict(totals))
    return totals["failed"]


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
