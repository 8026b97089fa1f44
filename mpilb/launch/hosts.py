"""The hosts that ranks are started on."""

import itertools
import os
import re
import socket
from collections import Counter

from mpilb.allocation import slurm_workers
from mpilb.errors import InputError

Hosts = dict[str, int]
"""The number of workers on each. Empty means this host, or whatever the launcher's flags say."""

_HOST = re.compile(r"(\w[\w.-]*)(?::([1-9]\d{0,5}))?")


def allocated_hosts() -> Hosts:
    hosts: Counter[str] = Counter()
    for entry in os.environ.get("MPILB_HOSTS", "").replace(",", " ").split():
        if not (match := _HOST.fullmatch(entry)):
            raise InputError(f"MPILB_HOSTS lists hosts such as 'a:8,b:4', not '{entry}'")
        hosts[match[1]] += int(match[2] or 1)
    return dict(hosts) or slurm_workers()


def this_host() -> str:
    """Slurm's name for a node need not be its host name."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def spread(workers: int, hosts: Hosts) -> Hosts:
    """Deal workers to the hosts in turn, as far as each has room, and then over again."""
    rounds = range(max(hosts.values(), default=0))
    seats = [host for turn in rounds for host, room in hosts.items() if turn < room]
    return dict(Counter(itertools.islice(itertools.cycle(seats), workers)))
