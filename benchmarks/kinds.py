"""Closed, maximal and top-K itemsets and rules in a warm cluster, beside pyfim.

python benchmarks/kinds.py FOLDER [WORD...]

FOLDER holds the FIMI files and groceries.csv, at any depth. Words pick some of the cases.
"""

import gc
import gzip
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.compute as pc

from mpilb import Cluster
from mpilb.jobs import mine, rules

import harness

CASES = [
    ("chess", "closed", 959),
    ("connect", "closed", 10_000),
    ("connect", "closed", 6_000),
    ("retail", "closed", 2),
    ("T10I4D100K", "closed", 2),
    ("BMS1", "closed", 3),
    ("chess", "maximal", 640),
    ("connect", "maximal", 6_756),
    ("connect", "maximal", 2_000),
    ("retail", "maximal", 2),
    ("T10I4D100K", "maximal", 2),
    ("BMS1", "maximal", 3),
]
ALGORITHMS = "fpgrowth", "eclat", "ista"
LEAST_RATIO, FROM_PEER_S, MOST_PEER_S = 2, 2, 20
TOP_K_TARGET_S, RULES_TARGET_S = 10, 0.3


def run_pyfim(algorithm, path, kind, min_count, most_s):
    """Only the call is timed, with the baskets loaded and the collector off."""
    import fim

    gc.disable()
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as lines:
        baskets = [tuple(map(sys.intern, line.split())) for line in lines]
    signal.setitimer(signal.ITIMER_REAL, float(most_s))
    started = time.perf_counter()
    options = {"conf": 90, "mode": "o", "zmin": 2, "report": "a"} if kind == "rules" else {}
    found = getattr(fim, algorithm)(baskets, target=kind[0], supp=-int(min_count), **options)
    seconds = time.perf_counter() - started
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(json.dumps([seconds, [len(found), sum(len(row[-2]) * row[-1] for row in found)]]))


def fastest_peer(path, kind, min_count):
    """Its time, name and answer. An algorithm is stopped once an earlier one has beaten it."""
    best = MOST_PEER_S, "none finished", [None, None]
    for algorithm in ALGORITHMS if kind in ("closed", "maximal") else ALGORITHMS[:2]:
        command = sys.executable, __file__, "--pyfim", algorithm, path, kind, min_count, best[0]
        result = subprocess.run([*map(str, command)], capture_output=True, text=True)
        if result.returncode != -signal.SIGALRM:
            seconds, answer = json.loads(result.stdout)
            best = seconds, algorithm, answer
    return best


def main(folder, *words):
    def find(name):
        return next(Path(folder).rglob(f"{name}.*"))

    def wanted(*case):
        return harness.picks(words, " ".join(map(str, case)))

    harness.header("Case", "Rows", "mpilb, s", "pyfim, s", "Ratio", "Target")
    with Cluster(2) as cluster:
        for name, kind, min_count in (case for case in CASES if wanted(*case)):
            path = find(name)
            ours_s, table = harness.timed(
                mine, path, min_count=min_count, kind=kind, cluster=cluster
            )
            weights = pc.multiply(pc.list_value_length(table["items"]), table["count"])
            answer = [len(table), pc.sum(weights).as_py()]
            del table
            peer_s, algorithm, theirs = fastest_peer(path, kind, min_count)
            assert theirs in (answer, [None, None]), f"{algorithm} disagrees"
            met = "met" if peer_s >= LEAST_RATIO * ours_s else "missed"
            case, peer = f"{name}, {kind} at {min_count:,}", f"{peer_s:.2f} ({algorithm})"
            target = met if peer_s >= FROM_PEER_S else ""
            harness.row(case, f"{answer[0]:,}", ours_s, peer, peer_s / ours_s, target)
        for name, function, options, target_s in [
            ("retail", mine, {"top_k": 50, "min_count": 2}, TOP_K_TARGET_S),
            ("groceries", rules, {"min_support": 0.001, "min_confidence": 0.5}, RULES_TARGET_S),
        ]:
            if wanted(name, *options):
                ours_s, table = harness.timed(function, find(name), **options, cluster=cluster)
                met = "met" if ours_s <= target_s else "missed"
                harness.row(f"{name}, {options}", f"{len(table):,}", ours_s, "", "", met)


if __name__ == "__main__":
    run_pyfim(*sys.argv[2:]) if sys.argv[1:2] == ["--pyfim"] else main(*sys.argv[1:])
