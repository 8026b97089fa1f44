"""Whether the simulator predicts real runs that it was not calibrated on.

    python benchmarks/prediction.py mine BASKETS MIN_COUNT [CASE...]
    python benchmarks/prediction.py join LEFT RIGHT [CASE...]

Four real workers are throttled. The simulator gets the trace of a run with equal workers under
dynamic balance, and the shares of a core in each case. The machine's own speed drifts, so each
case has a recording of its own, made just before it. The traces are kept in benchmarks/data.
"""

import sys
import tempfile
from pathlib import Path

from mpilb import Cluster
from mpilb.graph import Balance
from mpilb.jobs import join, mine
from mpilb.simulator.description import describe
from mpilb.simulator.recording import read_recording
from mpilb.simulator.simulation import Simulation

import harness
from throttle import PERIOD_S, throttled

EVEN = 0.4
UNEVEN = (0.6, 0.6, 0.2, 0.2)
CASES = {
    "dynamic": (UNEVEN, "dynamic"),
    "paper": (UNEVEN, "paper"),
    "static": (UNEVEN, "static"),
    "slow": ((0.25,) * 4, "static"),
    "one-slow": ((0.5, 0.5, 0.5, 0.15), "dynamic"),
}


def predict(trace, shares, balance):
    """A message to a stopped worker waits for its next turn, which is the latency here."""
    hosts = [{"speed": s / EVEN, "latency_s": (1 - s) ** 2 * PERIOD_S / 4} for s in shares]
    simulation = Simulation(read_recording(trace), describe({"hosts": hosts}), Balance(balance))
    return simulation.run()[0]["seconds"]


def main(job, first, second, *names):
    harness.header("Job", "Shares", "Balance", "Recorded, s", "Real, s", "Predicted, s", "Error")
    with Cluster(4) as cluster, tempfile.TemporaryDirectory() as folder:
        pids = [worker.pid for worker in cluster.workers(print)]

        def run(**options):
            with tempfile.TemporaryDirectory(dir=folder) as output:
                options |= {"cluster": cluster, "output": Path(output, "result")}
                if job == "mine":
                    return mine(first, min_count=int(second), **options)["seconds"]
                return join(first, second, on="k", **options)["seconds"]

        run()  # so that the workers have loaded their kernels
        for name in names or CASES:
            (shares, balance), trace = CASES[name], harness.DATA / f"{job}-{name}-recorded.json"
            with throttled(pids, [EVEN] * 4):
                recorded = run(trace=trace)
            with throttled(pids, shares):
                real = run(balance=balance, trace=harness.DATA / f"{job}-{name}-real.json")
            predicted = predict(trace, shares, balance)
            error = f"{predicted / real - 1:+.0%}"
            harness.row(job, " ".join(map(str, shares)), balance, recorded, real, predicted, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
