"""Read the trace of a real run, and refuse one that cannot be simulated."""

import os
from collections.abc import Iterator

import msgspec

from mpilb.errors import InputError
from mpilb.graph import Graph, Route
from mpilb.memory import format_size
from mpilb.trace import FORMAT, Trace

_MOST_BYTES = 10**9
_MOST_S = 1e9
_MOST_BUCKETS = 100_000


def read_bounded(path: str, most_bytes: int) -> bytes:
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > most_bytes
            if too_large or len(content := file.read(most_bytes + 1)) > most_bytes:
                raise InputError(f"{path} is larger than {format_size(most_bytes)}")
            return content
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_recording(path: str) -> Trace:
    try:
        trace = msgspec.json.decode(read_bounded(path, _MOST_BYTES), type=Trace)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a trace from --trace: {error}") from None
    if fault := next(_faults(trace), None):
        raise InputError(f"{path} cannot be simulated: {fault}")
    return trace


def _faults(trace: Trace) -> Iterator[str]:
    """Each check may rely on those before it."""
    if trace.format != FORMAT:
        yield f"it has format {trace.format}, and this version reads {FORMAT}"
    if trace.resumed:
        yield "its run was resumed, so the costs of the earlier units are missing"
    yield from _graph_faults(trace.graph)
    if len(trace.partition_bytes) != len(trace.graph.channels) or not all(trace.partition_bytes):
        yield "`$.partition_bytes` does not match the channels"
    if not trace.spans or not 0 <= trace.outside_s <= _MOST_S:
        yield "`$.spans` is empty, or `$.outside_s` is out of range"
    for number, span in enumerate(trace.spans):
        if span.worker not in trace.hosts or not 0 <= span.stage < len(trace.graph.stages):
            yield f"`$.spans[{number}]` names an unknown worker or stage"
        times_s = span.start_s, span.end_s - span.start_s, span.fetch_s, span.cpu_s
        if not all(0 <= seconds <= _MOST_S for seconds in times_s):
            yield f"`$.spans[{number}]` has an impossible time"


def _graph_faults(graph: Graph) -> Iterator[str]:
    channels = range(len(graph.channels))
    if graph.result not in channels:
        yield "`$.graph.result` is not a channel"
    if not all(0 <= channel.producer < len(graph.stages) for channel in graph.channels):
        yield "one of `$.graph.channels` has an unknown producer"
    for number, stage in enumerate(graph.stages):
        place = f"`$.graph.stages[{number}]`"
        if not all(n in channels and graph.channels[n].producer < number for n in stage.reads):
            yield f"{place} reads a channel that no earlier stage writes"
        shuffled = graph.reads(number, Route.SHUFFLE)
        followed = graph.reads(number, Route.ONE_TO_ONE)
        gathered = shuffled or graph.reads(number, Route.PARTS)
        if bool(stage.splits) + bool(gathered) + len(followed) != 1:
            yield f"{place} needs one source of units"
        if not all(0 <= split.size_bytes < 2**60 for split in stage.splits):
            yield f"{place} has a split of an impossible size"
        if (tiling := stage.tiling) and not (
            len(stage.reads) == len(shuffled) == 2 and 0 < tiling.buckets <= _MOST_BUCKETS
        ):
            yield f"{place} is not a join of two sides in buckets"
