"""How many cores and how much memory this process may use, which is not what its host has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from mpilb.memory import MB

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
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        words = _words(folder, "memory.max", "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def default_workers() -> int:
    """One for each core, unless that leaves each with too little memory."""
    return max(1, min(allowed_cores(), allowed_memory_bytes() // _LEAST_WORKER_BYTES))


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
