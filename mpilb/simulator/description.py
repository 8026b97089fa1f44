"""The TOML file that describes a cluster, and how the job differs from the recorded one."""

import tomllib
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from mpilb.errors import InputError
from mpilb.launch.cluster import MOST_WORKERS
from mpilb.memory import MB, parse_size
from mpilb.simulator.rates import Rate
from mpilb.simulator.recording import read_bounded

MOST_UNITS = 1_000_000

_Count = Annotated[int, Meta(ge=1, le=MOST_UNITS)]
_Factor = Annotated[float, Meta(ge=1e-6, le=1e6)]
_Delay = Annotated[float, Meta(ge=0, le=60)]
_LEAST, _MOST = 1e-6, 1e15


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Hosts(_Table, frozen=True):
    """Hosts that are alike. Each core is a worker, and speed 1 is the best recorded worker's."""

    name: str = "host"
    count: _Count = 1
    cores: _Count = 1
    speed: Rate = Rate([(1, 1)])
    disk: Rate | None = None
    link: Rate | None = None
    latency_s: _Delay = 50e-6


class StageChange(_Table, frozen=True):
    scale: _Factor | None = None
    units: _Count | None = None
    divides: bool | None = None
    rate: Rate | None = None


class JobChange(_Table, frozen=True):
    scale: _Factor = 1
    replicas: Annotated[int, Meta(ge=0, le=16)] = 0
    arrived_weight: Annotated[float, Meta(ge=0, le=1)] | None = None
    shard_s: _Delay = 20e-6


class Master(_Table, frozen=True):
    event_s: _Delay | None = None  # in place of what each event is measured to take
    message_s: _Delay = 10e-6
    link: Rate | None = None


class Description(_Table, frozen=True):
    hosts: Annotated[list[Hosts], Meta(min_length=1)]
    job: JobChange = JobChange()
    stages: dict[str, StageChange] = {}
    rank0: Master = Master()
    origin: str = ""

    def refuse(self, place: str, cause: str) -> InputError:
        return InputError(f"{self.origin}: {cause} - at `$.{place}`")


def read_description(path: str) -> Description:
    try:
        return describe(tomllib.loads(read_bounded(path, 4 * MB).decode("utf-8-sig")), path)
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}") from None


def describe(tables: dict[str, Any], origin: str = "the cluster") -> Description:
    try:
        description = msgspec.convert(tables | {"origin": origin}, Description, dec_hook=_rate)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {error}") from None
    if (workers := sum(hosts.count * hosts.cores for hosts in description.hosts)) > MOST_WORKERS:
        raise description.refuse("hosts", f"{workers:,} workers are more than {MOST_WORKERS:,}")
    return description


def _rate(_kind: type, given: Any) -> Rate:
    """From a number, a size such as "125MB", or a list of [seconds, either of those]."""
    steps = given if isinstance(given, list) else [[1, given]]
    if not all(isinstance(step, list) and len(step) == 2 for step in steps):
        raise ValueError("Expected steps of the form [seconds, rate]")
    parsed = [(_number(seconds), rate and _number(rate)) for seconds, rate in steps]
    if not any(rate for _, rate in parsed):
        raise ValueError("Expected a rate above 0")
    return Rate([(seconds, rate or 0) for seconds, rate in parsed])


def _number(given: Any) -> float:
    try:
        number = parse_size(given, "A rate") if isinstance(given, str) else given
    except InputError as error:
        raise ValueError(str(error)) from None
    if type(number) not in (int, float) or not _LEAST <= number <= _MOST:
        raise ValueError(f"Expected a number from {_LEAST:g} to {_MOST:g}, got {given!r}")
    return float(number)
