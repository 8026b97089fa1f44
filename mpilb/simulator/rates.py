"""Rates that change with time, and the disks and links that workers share."""

import bisect
from collections.abc import Sequence
from itertools import accumulate


class Rate:
    """Steps of seconds and amounts a second, which repeat. A step at zero is a stall."""

    def __init__(self, steps: Sequence[tuple[float, float]]) -> None:
        self._rates = [rate for _, rate in steps]
        self._times_s = [0.0, *accumulate(seconds for seconds, _ in steps)]
        self._amounts = [0.0, *accumulate(seconds * rate for seconds, rate in steps)]

    def finish_s(self, start_s: float, amount: float) -> float:
        """When an amount that is begun at `start_s` is done."""
        if len(self._rates) == 1 or amount <= 0:
            return start_s + amount / (self._rates[0] or 1)
        rounds, rest = divmod(self._amount_by(start_s) + amount, self._amounts[-1])
        if not rest:  # It is done before any stall that ends the round.
            rounds, rest = rounds - 1, self._amounts[-1]
        step = bisect.bisect_left(self._amounts, rest) - 1
        within_s = self._times_s[step] + (rest - self._amounts[step]) / self._rates[step]
        return max(rounds * self._times_s[-1] + within_s, start_s)

    def _amount_by(self, at_s: float) -> float:
        rounds, within_s = divmod(at_s, self._times_s[-1])
        step = bisect.bisect_right(self._times_s, within_s) - 1
        in_step = (within_s - self._times_s[step]) * self._rates[step]
        return rounds * self._amounts[-1] + self._amounts[step] + in_step


class Device:
    """Moves bytes in the order in which it is asked to. With no rate, it takes no time."""

    def __init__(self, rate: Rate | None) -> None:
        self._rate, self._free_s = rate, 0.0
        self.is_limited = rate is not None

    def move(self, now_s: float, size_bytes: float) -> float:
        """Returns when they are through."""
        if self._rate is None or size_bytes <= 0:
            return now_s
        self._free_s = self._rate.finish_s(max(now_s, self._free_s), size_bytes)
        return self._free_s
