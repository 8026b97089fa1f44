"""A job as plain data: stages linked by channels. Its functions are opaque bytes."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct


class Route(Enum):
    """Which of a channel's rows a unit reads."""

    SHUFFLE = "shuffle"  # one partition, from every producer
    ONE_TO_ONE = "one-to-one"  # all that one producer wrote
    BROADCAST = "broadcast"  # all of them, as a parameter
    PARTS = "parts"  # all of them, as files in the staging folder, which outlive their writer


class Balance(Enum):
    """How far partitions may leave the worker that they were dealt to."""

    DYNAMIC = "dynamic"
    PAPER = "paper"
    STATIC = "static"


class Channel(Struct, frozen=True):
    producer: int
    route: Route


class Split(Struct, frozen=True):
    """A piece of a source, and the hosts that can read it from their own disks."""

    piece: bytes
    size_bytes: int
    hosts: tuple[str, ...] = ()


class Tiling(Struct, frozen=True):
    """For a stage that joins two channels while they are still being written."""

    buckets: int
    finishes: bool  # whether each bucket also needs a unit that sees all of it
    groups: tuple[int, ...] = ()  # of each bucket; if empty, they follow from the first chunks
    arrived_weight: float | None = None


class Tile(NamedTuple):
    """Some chunks of each side of one bucket."""

    chunks: tuple[range, range]
    finishes: bool = False


class Stage(Struct, frozen=True):
    """Its units are its splits if it has any, and otherwise come of the channels it reads."""

    name: str
    program: bytes = b""
    splits: tuple[Split, ...] = ()
    reads: tuple[int, ...] = ()
    folds: bool = False
    live: bool = False  # Its unit waits on a thread of its own, and commits chunk by chunk.
    tiling: Tiling | None = None


class Graph(Struct, frozen=True):
    """Every stage comes after those it reads from. `result` is the channel that is published."""

    stages: tuple[Stage, ...]
    channels: tuple[Channel, ...]
    result: int

    def reads(self, stage: int, *routes: Route) -> list[int]:
        return [read for read in self.stages[stage].reads if self.channels[read].route in routes]


class Plan(Struct, frozen=True):
    """What a job may base its choices on. A rerun sees the same, whichever worker runs it."""

    workers: int
    memory_bytes: int
    input_bytes: int
    partitions: int | None


class Output(Struct, frozen=True):
    """Where the result goes: one file, or a folder of parts that end in `suffix`."""

    path: str
    suffix: str
    folder: bool
    overwrite: bool
    store: str | None = None  # the folder of the store that the path is in

    @property
    def name(self) -> str:
        return f"dfs:{self.path}" if self.store else self.path


class Identity(Struct, frozen=True):
    """What has to be the same for a job to be resumed."""

    code: bytes
    inputs: dict[str, tuple[int, int]]  # by path, the size and the time of the last change


class Block(NamedTuple):
    """Part of a stored file. Each replica is named by the folder that holds it."""

    id: str
    size_bytes: int
    checksum: bytes
    replicas: tuple[str, ...]
