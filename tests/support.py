"""Oracles, and ways to run the command, for all tests."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
SHARED = Path(__file__).parents[2] / "shared"
MPILB = [sys.executable, "-m", "mpilb"]


def require(present, reason):
    """Skip a test that lacks something, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public data in {SHARED} is absent")
    return SHARED / name


def brute_force(baskets, min_count, max_length=None):
    """Every frequent itemset, as a sorted tuple, with its count."""
    counts = Counter(
        subset
        for basket in baskets
        for size in range(1, min(len(set(basket)), max_length or len(basket)) + 1)
        for subset in itertools.combinations(sorted(set(basket)), size)
    )
    return {itemset: count for itemset, count in counts.items() if count >= min_count}


def brute_force_closed(baskets):
    """Every closed itemset with its count. They are the intersections of baskets."""
    baskets, closed = [frozenset(basket) for basket in baskets], set()
    for basket in baskets:
        closed |= {basket, *(basket & other for other in closed)}
    return {each: sum(each <= basket for basket in baskets) for each in closed if each}


def expected_itemsets(
    baskets, min_count, kind=None, top_k=None, min_length=1, max_length=None, include=(), exclude=()
):
    """By the definitions. For top-K, a key is an item and then its set."""
    baskets = [set(basket) - set(exclude) for basket in baskets]
    if kind in ("closed", "maximal") or top_k:
        found = {each: n for each, n in brute_force_closed(baskets).items() if n >= min_count}
        if kind == "maximal":
            found = {each: n for each, n in found.items() if not any(each < s for s in found)}
    else:
        found = brute_force(baskets, min_count, max_length)
    found = {
        tuple(sorted(each)): count
        for each, count in found.items()
        if min_length <= len(each) <= (max_length or len(each)) and set(include) <= set(each)
    }
    return first_for_each_item(found, top_k) if top_k else found


def first_for_each_item(found, top_k):
    taken, best = Counter(), {}
    for itemset in sorted(found, key=lambda each: (-found[each], -len(each), each)):
        taken.update(itemset)
        best |= {(item, itemset): found[itemset] for item in itemset if taken[item] <= top_k}
    return best


def itemsets_of(table):
    keys = list(map(tuple, table["items"].to_pylist()))
    if "item" in table.column_names:
        keys = zip(table["item"].to_pylist(), keys, strict=True)
    found = dict(zip(keys, table["count"].to_pylist(), strict=True))
    assert len(found) == table.num_rows, "an itemset was reported twice"
    return found


def write_baskets(path, baskets, separator=" "):
    path.write_text("".join(separator.join(map(str, basket)) + "\n" for basket in baskets))
    return path


def start(*arguments, prefix=(), env=None, **options):
    return subprocess.Popen(
        [*prefix, *MPILB, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run(*arguments, **options):
    with start(*arguments, **options) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def plain_mpiexec(ranks):
    """A user's own launcher, with no fault tolerance."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    as_root = ["--allow-run-as-root"] * (os.geteuid() == 0)
    return [str(mpiexec), "-n", str(ranks), "--oversubscribe", *as_root]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def ranks_of(temporary_folder):
    """By rank, the processes of the launchers that were given this TMPDIR, or one under it."""
    ranks = {}
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        ours = words[3:4] == ["mpilb.launch.rank"] and words[4].startswith(f"{temporary_folder}/")
        with contextlib.suppress(psutil.Error, KeyError):
            ranks |= {int(process.environ()["OMPI_COMM_WORLD_RANK"]): process} if ours else {}
    return ranks


@contextlib.contextmanager
def serving(*arguments, token="a secret"):
    """A running `mpilb source`. Yields its port."""
    with start("source", *arguments, "--listen", "127.0.0.1:0", env={"MPILB_TOKEN": token}) as site:
        try:
            line = next(line for line in site.stderr if "Compiling" not in line)
            assert "Serving" in line, line
            yield int(line.rsplit(":", 1)[1])
        finally:
            site.kill()


def sql_join(left, right, on, how):
    """What DuckDB makes of it, with mpilb's columns."""
    import duckdb

    keys = [
        f"coalesce(l.{key}, r.{key}) AS {key}"
        if how == "full"
        else f"{'r' if how == 'right' else 'l'}.{key}"
        for key in on
    ]
    others = [f"l.{name}" for name in left.column_names if name not in on]
    if how not in ("semi", "anti"):
        others += [f"r.{name}" for name in right.column_names if name not in on]
    condition = " AND ".join(f"l.{key} = r.{key}" for key in on)
    with duckdb.connect(config={"threads": 1}) as db:
        for name, table in {"l": left, "r": right}.items():
            db.register("given", table)
            db.execute(f"CREATE TABLE {name} AS FROM given")
        query = f"SELECT {', '.join(keys + others)} FROM l {how} JOIN r ON {condition}"
        return db.sql(query).to_arrow_table()


def rows_of(table):
    """As a multiset in which NaN equals NaN, and a number equals itself in any type."""
    columns = [column.to_pylist() for column in table.columns]
    return Counter(
        tuple(
            repr(value) if value != value or isinstance(value, list | dict) else value
            for value in row
        )
        for row in zip(*columns, strict=True)
    )
