"""Sizes as people write them, and a worker's memory budget."""

import ctypes
import gc
import re
import resource
import sys
from collections.abc import Callable

import psutil

from mpilb.errors import InputError

MB = 1 << 20

LEAST_WORKING_BYTES = 96 * MB
_RESERVE_BYTES = 32 * MB  # for messages in flight and the interpreter's own growth

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse_size(size: str | int, option: str) -> int:
    """`512MB` is 512 million bytes, and `512MiB` is 512 times 2 ** 20."""
    match = _SIZE.fullmatch(str(size).strip())
    number, prefix, binary = match.groups() if match else ("0", "", "")
    power = " kmgt".index(prefix.lower()) if prefix else 0
    size_bytes = int(float(number) * (1024 if binary else 1000) ** power)
    if not size_bytes:
        raise InputError(f"{option} needs a size such as 512MB or 2GiB, not '{size}'")
    return size_bytes


def format_size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f}GB" if size_bytes >= 10**10 else f"{size_bytes / 1e6:.0f}MB"


def peak_rss_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


class Budget:
    """A limit on the whole resident memory of this process.

    It is measured, not booked, so libraries, caches and users' own objects all count.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.give_way: Callable[[], None] = lambda: None
        """Frees what is in memory only to save time."""
        self._process = psutil.Process()

    def is_light(self) -> bool:
        return self._process.memory_info().rss <= self.limit_bytes // 2

    def make_room(self) -> None:
        """Past half of the limit, memory channels and allocators give back what they hold."""
        if not self.is_light():
            self.give_way()
            _release_unused()

    def free_bytes(self) -> int:
        """What can still be used."""
        self.make_room()
        return self.limit_bytes - _RESERVE_BYTES - self._process.memory_info().rss

    def is_ample(self) -> bool:
        """Whether there is room for work that is only done to save time later."""
        return self.free_bytes() > max(self.limit_bytes // 3, LEAST_WORKING_BYTES)

    def check(self) -> None:
        """Refuse a limit that leaves too little beside what the process already holds."""
        if not self.is_light():
            gc.collect()  # An earlier job may have left cycles that hold large buffers.
        shortfall = LEAST_WORKING_BYTES - self.free_bytes()
        if shortfall > 0:
            raise InputError(
                f"{format_size(self.limit_bytes)} of memory is too little for a worker: it needs "
                f"about {format_size(self.limit_bytes + shortfall + 8 * MB)}. "
                "Raise --memory, or use fewer --workers."
            )


def _release_unused() -> None:
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
