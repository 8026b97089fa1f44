"""Virtual time."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any

_LONGEST_NAP_S = 0.01


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._due: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._due)

    def at(self, when_s: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._due, (max(when_s, self.now_s), next(self._numbers), action, arguments))

    def step(self) -> None:
        self.now_s, _, action, arguments = heapq.heappop(self._due)
        action(*arguments)


def nap_left_s(quiet_s: float) -> float:
    """A quiet rank naps between polls, and a message comes half-way through a nap on average."""
    return min(max(quiet_s, 0) / 4, _LONGEST_NAP_S) / 2
