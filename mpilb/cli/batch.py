"""`mpilb batch`: the body of the Slurm scripts, which sbatch copies and so cannot share a file."""

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpilb import slurm
from mpilb.display import Display
from mpilb.errors import InputError, JobError
from mpilb.launch.signals import SignalledError
from mpilb.scratch import scratch_root

if TYPE_CHECKING:
    from mpilb.api.store import Store

SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_STAGE = "--stage"


def batch(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="Such as: mine INPUT -o OUTPUT ...")],
) -> None:
    """Run a command in a Slurm batch job, and requeue the job at its time limit.

    In the command, `--stage PATH` stands for an input that is first copied to the nodes' disks.
    """
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        raise InputError("this runs in a Slurm batch job. Submit a script of slurm/ with sbatch.")
    os.environ["SLURM_EXPORT_ENV"] = "ALL"  # or steps would inherit the job's own --export
    allocation = int(os.environ.get("SLURM_RESTART_COUNT") or 0) + 1
    end = command.index("--") if "--" in command else len(command)
    own, rest = command[:end] + ["--resume"] * (allocation > 1), command[end:]
    try:
        with _staged(own, job) as words:
            context.find_root().command.main([*words, *rest], "mpilb")
    except SignalledError as stop:
        if stop.signal is not signal.SIGUSR1:  # A job that was cancelled must not come back.
            raise
        if allocation > 1 and not stop.units_done:
            raise JobError(
                f"allocation {allocation} finished no new unit of work, so the job is not "
                "requeued again. Submit it with --resume and a longer --time, or with a --scratch "
                "folder that outlasts an allocation."
            ) from None
        Display().notice(
            f"Allocation {allocation} ends with {stop.units_done:,} more units done. Requeueing."
        )
        slurm.requeue()
        sys.exit(stop.exit_status)


@contextlib.contextmanager
def _staged(words: list[str], job: str) -> Iterator[list[str]]:
    """Each allocation has a store of its own, since the last one's disks are gone."""
    words = [
        part for w in words for part in (w.split("=", 1) if w.startswith(f"{_STAGE}=") else [w])
    ]
    if _STAGE not in words:
        yield words
        return
    if words[-1] == _STAGE or any(
        w.partition("=")[0] == "--store" or w.startswith("dfs:") for w in words
    ):
        raise InputError(f"{_STAGE} takes a path, and cannot be combined with a store of your own")
    folder = Path(f".mpilb-store-{job}").absolute()
    shutil.rmtree(folder, ignore_errors=True)
    os.environ["MPILB_STORE"] = str(folder)
    try:
        with _store(folder) as store:
            while _STAGE in words:
                at = words.index(_STAGE)
                words[at : at + 2] = [_put(store, Path(words[at + 1]), words[:at])]
        yield words
    finally:
        with contextlib.suppress(InputError, JobError), _store(folder) as store:
            if store.names.find("/staged"):
                store.names.remove("/staged", recursive=True)
            store.collect_orphans()
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _store(folder: Path) -> Iterator["Store"]:
    from mpilb.api.store import Store
    from mpilb.launch.cluster import Cluster

    blocks = scratch_root(None, 0) / f"mpilb-blocks-{os.getuid()}"
    with Cluster() as cluster, Store(folder, cluster, create=True, blocks=blocks) as store:
        yield store


def _put(store: "Store", local: Path, words_before: list[str]) -> str:
    """The copies keep their files' times, by which a resumed job knows its input."""
    path = f"/staged/{sum(word.startswith('dfs:') for word in words_before)}/{local.resolve().name}"
    store.put(local, path)
    entries = [
        entry._replace(modified_ns=(local / os.path.relpath(entry.path, path)).stat().st_mtime_ns)
        for entry in store.names.walk(path)
    ]
    store.names.publish(path, entries, overwrite=True)
    return f"dfs:{path}"
