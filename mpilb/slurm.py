"""What Slurm has allocated to this job, from the variables that it sets."""

import os
import re
import subprocess

from mpilb.errors import InputError
from mpilb.memory import MB

_CPUS = re.compile(r"(\d{1,6})(?:\(x(\d{1,6})\))?")


def allocated_cpus() -> dict[str, int]:
    """By node. It is empty outside an allocation."""
    nodes, cpus = map(os.environ.get, ("SLURM_JOB_NODELIST", "SLURM_JOB_CPUS_PER_NODE"))
    if not (nodes and cpus):
        return {}
    names, counts = scontrol("show", "hostnames", nodes).split(), parse_cpus(cpus)
    if len(names) != len(counts):
        raise InputError(f"SLURM_JOB_CPUS_PER_NODE={cpus} does not fit the nodes {nodes}")
    return dict(zip(names, counts, strict=True))


def parse_cpus(text: str) -> list[int]:
    """`8(x2),4` is two nodes with eight, and then one with four."""
    counts = []
    for entry in text.split(","):
        if not (match := _CPUS.fullmatch(entry)):
            raise InputError(f"cannot understand SLURM_JOB_CPUS_PER_NODE={text}")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts


def allocated_memory_bytes(cpus: int | None = None) -> int | None:
    """On a node with so many of the job's CPUs, or on this one. Slurm may not enforce it."""
    cpus = cpus or _number("SLURM_CPUS_ON_NODE")
    return MB * (_number("SLURM_MEM_PER_NODE") or cpus * _number("SLURM_MEM_PER_CPU")) or None


def requeue() -> None:
    """One task of an array has the array's own id, by which all its tasks would be requeued."""
    array, task = map(os.environ.get, ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"))
    scontrol("requeue", f"{array}_{task}" if array and task else os.environ["SLURM_JOB_ID"])


def scontrol(*arguments: str) -> str:
    try:
        result = subprocess.run(["scontrol", *arguments], capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"cannot run Slurm's scontrol: {error.strerror}") from None
    if result.returncode:
        raise InputError(f"scontrol {' '.join(arguments)} failed: {result.stderr.strip()}")
    return result.stdout


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
