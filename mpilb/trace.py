"""What happened in a run, as plain data, for the report and the simulator."""

from msgspec import Struct


class Span(Struct, frozen=True, array_like=True):
    """One attempt that committed. Times are from the start of the run."""

    worker: int
    stage: int
    index: int
    start_s: float
    end_s: float
    fetch_s: float
    cpu_s: float
    input_bytes: int
    output_bytes: int
    kind: str  # "moved", "piece", "rerun", "backup", or "" for a unit that ran where it was dealt


class JoinSample(Struct, frozen=True, array_like=True):
    """The state of a tiled join at one resizing of its buddies."""

    at_s: float
    arrived_bytes: tuple[int, int]
    arrived_weight: float
    buddy_sizes: list[int]


class StageInfo(Struct, frozen=True):
    name: str
    reads: list[tuple[int, str]]  # each channel's producer and route


class Trace(Struct):
    stages: list[StageInfo]
    hosts: dict[int, str]
    balance: str
    spans: list[Span] = []
    losses: list[tuple[float, int]] = []  # when which worker died or fell silent
    joins: list[JoinSample] = []
    seconds: float = 0.0
    simulated: bool = False
