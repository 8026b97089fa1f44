"""What each way of starting a job costs, and what a second worker gains.

python benchmarks/starts.py [ways] [workers]
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from mpilb import Cluster, jobs

import harness
from joining import narrow, tpch
from mining import quest

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import plain_mpiexec

EXAMPLES = Path(__file__).parents[1] / "examples"


def mining(path, min_count):
    return "mine", [str(path)], {"min_count": min_count}


def joining(left, right, left_key, right_key):
    return "join", [str(left), str(right)], {"left_on": left_key, "right_on": right_key}


def warm(name, inputs, options, output, cluster):
    job, clear = getattr(jobs, name), lambda: shutil.rmtree(output, ignore_errors=True)
    return harness.timed(job, *inputs, **options, output=output, cluster=cluster, before=clear)[0]


def ways(output):
    harness.header("Job", "Command, s", "mpiexec, s", "Python script, s", "Warm Cluster, s")
    cases = {
        "Mining 20 baskets": mining(EXAMPLES / "cafe.csv", 3),
        "Joining 1,000 rows": joining(*narrow("uniform", rows=1000, keys=1000)),
        "Mining 10 million baskets": mining(quest(10), 100),
        "Joining 80 million rows": joining(*narrow("uniform")),
    }

    def afresh(*command):
        shutil.rmtree(output, ignore_errors=True)
        return harness.seconds(*command)

    for title, (name, inputs, options) in cases.items():
        flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
        command = [harness.MPILB, name, *inputs, *flags, "-o", output]
        script = f"from mpilb import jobs; jobs.{name}(*{inputs}, **{options}, output={output!r})"
        commands = (
            command,
            [*plain_mpiexec(harness.CORES + 1), *command],
            [sys.executable, "-c", script],
        )
        times = [statistics.median(afresh(*each) for _ in range(3)) for each in commands]
        with Cluster() as cluster:
            harness.row(title, *times, warm(name, inputs, options, output, cluster))


def workers(output):
    """One worker gets one core, or the kernel's and rank 0's work would be free for it alone."""
    harness.header("Job, warm", "One worker, s", "Two, s", "Ratio")
    cases = {
        "Mining 10 million baskets at 30": mining(quest(10), 30),
        "Joining TPC-H, scale 3": joining(*tpch()),
        "Joining 80 million rows": joining(*narrow("uniform")),
    }
    cores = sorted(os.sched_getaffinity(0))
    for title, case in cases.items():
        times = []
        for count in (1, 2):
            os.sched_setaffinity(0, cores[:count])
            with Cluster(count) as cluster:
                times.append(warm(*case, output, cluster))
        harness.row(title, *times, times[0] / times[1])
    os.sched_setaffinity(0, cores)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["ways", "workers"]:
            {"ways": ways, "workers": workers}[part](f"{folder}/out")
