"""What the scheduler is told, beside the outcomes of attempts."""

from typing import NamedTuple

from mpilb.messages import Outcome


class Tick(NamedTuple):
    """It is time for the work that is done at intervals."""


class Silent(NamedTuple):
    """A worker has not been heard for a while. Its attempts may still commit."""

    worker: int


class Heard(NamedTuple):
    worker: int


class Lost(NamedTuple):
    worker: int


class Found(NamedTuple):
    """A worker has shards of an earlier run, each given by channel and attempt."""

    worker: int
    shards: list[tuple[int, int]]


Presence = Silent | Heard | Lost
Event = Outcome | Tick | Presence | Found


def tick_seconds(workers: int) -> float:
    """A tick looks at every worker, so they are rarer on a large cluster."""
    return max(0.02, workers / 20_000)
