"""How many cores and how much memory this process may use, which is not what its host has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from mpilb.memory import MB
from mpilb.slurm import allocated_cpus, allocated_memory_bytes

_CGROUPS = Path("/sys/fs/cgroup")
_LEAST_WORKER_BYTES = 640 * MB


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu"):
        words = _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def allowed_memory_bytes() -> int:
    limits = [psutil.virtual_memory().total, *filter(None, [allocated_memory_bytes()])]
    for folder in _cgroup_folders("memory"):
        words = _words(folder, "memory.max", "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def spans_hosts() -> bool:
    """Whether workers may be on other hosts, and so cannot see this one's temporary folder."""
    ranks, here = (os.environ.get(f"OMPI_COMM_WORLD_{size}") for size in ("SIZE", "LOCAL_SIZE"))
    hydra = os.environ.get("PMI_SIZE"), os.environ.get("MPI_LOCALNRANKS")
    named = os.environ.get("MPILB_HOSTS") or "host" in os.environ.get("MPILB_MPI_ARGS", "")
    return bool(named or ranks != here or hydra[0] != hydra[1] or "SLURM_JOB_ID" in os.environ)


def default_workers() -> int:
    return _workers_for(allowed_cores(), allowed_memory_bytes())


def slurm_workers() -> dict[str, int]:
    """The default for each node of a Slurm allocation."""
    nodes = allocated_cpus().items()
    return {node: _workers_for(cpus, allocated_memory_bytes(cpus)) for node, cpus in nodes}


def _workers_for(cores: int, memory_bytes: int | None) -> int:
    """One for each core, unless that leaves each with too little memory."""
    return max(1, min(cores, memory_bytes // _LEAST_WORKER_BYTES)) if memory_bytes else cores


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's groups and their ancestors, in either version of the hierarchy."""
    for line in _words(Path("/proc/self"), "cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if path.startswith("/") and (not controllers or controller in controllers.split(",")):
            for group in (Path(path), *Path(path).parents):
                yield _CGROUPS / controllers / group.relative_to("/")


def _words(folder: Path, *names: str) -> list[str]:
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text().split()
    return words
