"""What happened in a run, as plain data, for the report and the simulator."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from mpilb.graph import Graph

FORMAT = 1

Size = Annotated[int, Meta(ge=0, le=2**60)]


class Span(Struct, frozen=True, array_like=True):
    """One attempt that committed. Times are from the start of the run."""

    worker: int
    stage: int
    index: int
    start_s: float
    end_s: float
    fetch_s: float
    cpu_s: float
    input_bytes: Size
    output_bytes: Size
    kind: str  # "moved", "piece", "rerun", "backup", or "" for a unit that ran where it was dealt


class JoinSample(Struct, frozen=True, array_like=True):
    """The state of a tiled join at one resizing of its buddies."""

    at_s: float
    arrived_bytes: tuple[int, int]
    arrived_weight: float
    buddy_sizes: list[int]


class Trace(Struct):
    graph: Graph
    hosts: dict[int, str]
    balance: str
    spans: list[Span] = []
    losses: list[tuple[float, int]] = []  # when which worker died or fell silent
    joins: list[JoinSample] = []
    seconds: float = 0.0
    outside_s: float = 0.0  # before and after those: starting ranks, planning and publishing
    partition_bytes: list[list[Size]] = []  # by channel
    divided: list[int] = []  # the stages that left pieces
    output_rows: Size = 0
    resumed: bool = False
    simulated: bool = False
    master_busy_s: float = 0.0  # known only of a simulated run
    format: int = FORMAT


def outline(graph: Graph) -> Graph:
    """Programs and splits can hold passwords, so a trace has only their shape."""
    stages = (
        replace(stage, program=b"", splits=tuple(replace(s, piece=b"") for s in stage.splits))
        for stage in graph.stages
    )
    return replace(graph, stages=tuple(stages))
