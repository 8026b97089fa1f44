"""Time whole commands side by side, and print the results as a Markdown table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
DATA = Path(__file__).parent / "data"
MPILB = str(Path(sys.executable).with_name("mpilb"))


def seconds(*command, repeats=1, **options):
    """The median wall time of a command, which has to succeed."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
        times.append(time.perf_counter() - started)
        if result.returncode:
            raise SystemExit(f"{command} failed:\n{result.stderr}")
    return statistics.median(times)


def timed(function, *arguments, before=lambda: None, **options):
    """The median time of three calls, and the last one's result."""
    times = []
    for _ in range(3):
        result = None  # Two results at once could outgrow the memory.
        before()
        started = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return statistics.median(times), result


def mpilb(*arguments, repeats=3, **options):
    """The summary of a job's last run, with the median time of the whole command as `wall`."""
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = MPILB, *arguments, "--overwrite", "--summary", summary
        wall = seconds(*command, repeats=repeats, **options)
        return json.loads(summary.read_text()) | {"wall": wall}


def peak_mb(summary):
    return max(worker["peak_rss_bytes"] for worker in summary["workers"]) / 1e6


def generated(name, *arguments):
    """An input made by `mpilb generate`, which is kept for later runs."""
    path = DATA / name
    if not path.exists():
        seconds(MPILB, "generate", *arguments, "-o", path)
    return path


def spark():
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "10g",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 4 * CORES,
        "spark.shuffle.compress": "false",
    }
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()


def picks(words, name):
    return not words or any(word in name for word in words)


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    shown = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
