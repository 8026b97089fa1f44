"""Every message between the launcher, rank 0 and the workers."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, msgpack

from mpilb import errors
from mpilb.graph import Balance, Block, Graph, Identity, Output, Plan
from mpilb.trace import Trace

MASTER = 0

ATTEMPT_STEP = 1 << 24
"""Attempt ids are this far apart, and a feed numbers its chunks in between."""


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Shard(Struct, frozen=True, array_like=True):
    """What one committed attempt wrote to one channel. Readers take shards by (index, unit)."""

    channel: int
    index: int
    unit: int
    attempt: int
    worker: int
    rows: int
    number: int = 0  # among the channel's shards, in the order of their units' first commits
    checksum: bytes = b""
    blocks: tuple[Block, ...] = ()


class Written(Struct, frozen=True, array_like=True):
    """`sizes` packs the bytes in each partition as 64-bit little-endian numbers."""

    channel: int
    rows: int
    sizes: bytes
    checksum: bytes = b""  # of a part
    blocks: tuple[Block, ...] = ()  # of a part in the store
    remaining: bytes = b""  # packed like the sizes: what a feed has yet to bring

    @property
    def size_bytes(self) -> int:
        return sum(memoryview(self.sizes).cast("Q"))


class WorkerInfo(Struct, frozen=True):
    rank: int
    host: str
    pid: int
    host_memory_bytes: int


class JobSpec(Struct, frozen=True):
    """`token` is unguessable, and names the scratch folders of one run of the job."""

    identity: Identity
    graph: Graph
    plan: Plan
    output: Output
    balance: Balance
    memory_bytes: int
    scratch: str | None
    import_path: list[str]
    block_root: str | None
    stored_files: dict[str, tuple[Block, ...]]
    resume: bool
    token: str = ""


class Failure(Message, frozen=True):
    """An exception on its way to the user. `kind` names a class in `mpilb.errors`."""

    kind: str
    text: str

    @classmethod
    def of(cls, error: errors.MpilbError) -> "Failure":
        kind = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
        return cls(kind.__name__, str(error))

    def error(self) -> errors.MpilbError:
        kind: type[errors.MpilbError] = getattr(errors, self.kind)
        return kind(self.text)


class Notice(Message, frozen=True):
    text: str


# From the launcher to rank 0.


class Submit(Message, frozen=True):
    job: JobSpec


class Cancel(Message, frozen=True):
    resumable: bool


class Shutdown(Message, frozen=True):
    pass


# From rank 0 to the launcher.


class Ready(Message, frozen=True):
    workers: list[WorkerInfo]


class StageProgress(Struct, frozen=True, array_like=True):
    name: str
    done: int
    total: int


class Progress(Message, frozen=True):
    stages: list[StageProgress]
    committed: int
    output_bytes: int


class Pulse(Message, frozen=True):
    """Rank 0 is alive, though it may be waiting for a disk."""


class Published(Message, frozen=True):
    """The whole output is in place, even if rank 0 should die before it has cleaned up."""

    summary: dict[str, Any]


class Finished(Message, frozen=True):
    summary: dict[str, Any]
    trace: Trace | None = None


# From rank 0 to a worker.


class OpenJob(Message, frozen=True):
    job: JobSpec
    hosts: dict[int, str]
    earlier_tokens: list[str]


class Run(Message, frozen=True):
    """Make an attempt at a unit. `shards` are those of its inputs that are news to the worker."""

    attempt: int
    stage: int
    index: int
    piece: bytes
    follows: int | None
    shards: list[Shard]
    totals: dict[str, int]
    size_bytes: int = 0


class Prepare(Message, frozen=True):
    """These partitions are dealt to the worker, which may fetch and fold them ahead of time."""

    stage: int
    partitions: list[int]
    shards: list[Shard]


class Divide(Message, frozen=True):
    """Commit what is done, and leave the rest in up to this many pieces."""

    attempt: int
    pieces: int


class Drop(Message, frozen=True):
    attempt: int


class CloseJob(Message, frozen=True):
    """`absent` workers cannot remove their own scratch folders."""

    absent: list[int]
    resumable: bool


class Exit(Message, frozen=True):
    pass


# From a worker to rank 0.


class Hello(Message, frozen=True):
    worker: WorkerInfo


class Heartbeat(Message, frozen=True):
    pass


class Commit(Message, frozen=True):
    """An attempt is done. If it divided its unit, `done` is the piece that it finished."""

    attempt: int
    written: list[Written]
    counters: dict[str, int]
    done: bytes | None = None
    pieces: tuple[bytes, ...] = ()
    reports: tuple[bytes, ...] = ()
    goes_on: bool = False  # with its only piece, under the next attempt id
    seconds: float = 0.0
    fetch_seconds: float = 0.0
    cpu_seconds: float = 0.0


class Cut(Message, frozen=True):
    """In the journal: all that had arrived of a bucket was made into tiles."""

    stage: int
    bucket: int


class Unreadable(Message, frozen=True):
    """An attempt ended because it could not get these shards."""

    attempt: int
    shards: list[Shard]


class Crashed(Message, frozen=True):
    attempt: int
    failure: Failure


class Retire(Message, frozen=True):
    """The worker can run no more of this job, though it still serves its shards."""

    attempt: int
    reason: str


Outcome = Commit | Unreadable | Crashed | Retire


class Report(Message, frozen=True):
    token: str
    outcome: Outcome


class Adopted(Message, frozen=True):
    """The worker has these shards from an earlier run, each given by channel and attempt."""

    token: str
    shards: list[tuple[int, int]]


class JobClosed(Message, frozen=True):
    token: str
    busy_seconds: float
    peak_rss_bytes: int


# Between workers.


class Fetch(Message, frozen=True):
    token: str
    request: int
    shards: list[Shard]
    partitions: list[int]


class Data(Message, frozen=True):
    """The next bytes of the shard that is being sent. Empty data says that it is gone."""

    request: int
    data: bytes
    ends_shard: bool
    in_memory: bool = False


class DiskCall(Message, frozen=True):
    number: int
    method: str
    arguments: list[Any]


class DiskAnswer(Message, frozen=True):
    number: int
    result: Any
    error: str | None


# From a rank to itself.


class Died(Message, frozen=True):
    rank: int


Order = Run | Prepare | Divide | Drop
ForLauncher = Ready | Progress | Pulse | Notice | Published | Finished | Failure
ForMaster = Submit | Cancel | Shutdown | Hello | Heartbeat | Notice | Report | Adopted | JobClosed
ForWorker = OpenJob | Order | CloseJob | Exit | Fetch | Data | DiskCall | DiskAnswer
AnyMessage = ForLauncher | ForMaster | ForWorker | Died
Send = Callable[[int, AnyMessage], None]

encode = msgpack.encode
_DECODER = msgpack.Decoder(AnyMessage)


def decode(data: bytes | bytearray) -> AnyMessage:
    message: AnyMessage = _DECODER.decode(data)
    return message
