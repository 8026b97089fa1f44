"""The options that every job takes, and their checks."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, TypedDict

from mpilb.dfs.namespace import SCHEME, normal_path, store_folder
from mpilb.display import Display
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow
from mpilb.formats.csv import Csv
from mpilb.formats.files import InputFile, StrPath
from mpilb.formats.hdf5 import Hdf5
from mpilb.formats.parquet import Parquet
from mpilb.formats.sink import Sink
from mpilb.graph import Balance, Output
from mpilb.launch.cluster import Cluster
from mpilb.memory import parse_size

MOST_PARTITIONS = 100_000
TABLE_SINKS = (Parquet(), Csv(), Arrow(), Hdf5())


class Options(TypedDict, total=False):
    """See docs/options.md. None means the default."""

    output: StrPath | None
    format: str | None
    overwrite: bool
    cluster: Cluster | None
    workers: int | None
    memory: str | int | None
    scratch: StrPath | None
    partitions: int | None
    balance: Literal["dynamic", "paper", "static"]
    summary: StrPath | None
    report: StrPath | None
    trace: StrPath | None
    store: StrPath | None
    resume: bool
    display: Display


IMPOSED: ContextVar[Options] = ContextVar("imposed")
"""The options of `mpilb run JOB.py`, which replace those of the script's jobs."""


def with_imposed(options: Options) -> Options:
    combined = options | IMPOSED.get({})
    if options.get("cluster"):
        combined["workers"] = options.get("workers")
    if "display" in options:
        combined["display"] = options["display"]
    return combined


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise InputError(f"there is no option '{min(unknown)}'")
    if any(str(options.get(name)).startswith(SCHEME) for name in ("summary", "report", "trace")):
        raise InputError("--summary, --report and --trace take plain paths, not dfs: ones")
    if options.get("cluster") and options.get("workers") is not None:
        raise InputError("a cluster already has its workers, so pass one of workers= and cluster=")
    if (partitions := options.get("partitions")) is not None:
        check_whole(partitions, "--partitions", MOST_PARTITIONS)
    if (memory := options.get("memory")) is not None:
        parse_size(memory, "--memory")
    names = [balance.value for balance in Balance]
    if options.get("balance", names[0]) not in names:
        raise InputError(f"--balance must be one of {', '.join(names)}")


def listed(given: Any) -> list[Any]:
    """An option that can be repeated is None, one value, or several."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if several else [] if given is None else [given]


def check_whole(number: object, option: str, most: int = 2**62, least: int = 1) -> None:
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise InputError(f"{option} must be a whole number, not {number!r}")
    if not least <= number.__index__() <= most:
        bound = f"at least {least}" if number.__index__() < least else f"at most {most:,}"
        raise InputError(f"{option} must be {bound}, not {number}")


def choose_output(name: StrPath, options: Options, sinks: Sequence[Sink]) -> tuple[Output, Sink]:
    """A path with no suffix, or with a slash at its end, is a folder of parts."""
    given, format_name = os.path.expanduser(name), options.get("format")
    store = str(store_folder(options.get("store"))) if given.startswith(SCHEME) else None
    path = Path(normal_path(given)) if store else Path(given).resolve()
    suffix = Path(given).suffix.lower()
    by_suffix = next((sink for sink in sinks if suffix in sink.suffixes), None)
    by_name = next((sink for sink in sinks if sink.name == (format_name or "").lower()), None)
    folder = (
        given.endswith("/") or not suffix or (by_suffix is None and not store and path.is_dir())
    )
    if format_name and not by_name:
        raise InputError(f"--format must be one of {', '.join(sink.name for sink in sinks)}")
    if not folder and by_name and by_suffix and by_name is not by_suffix:
        raise InputError(f"--format {format_name} does not agree with the name {given}")
    sink = by_name or by_suffix or (sinks[0] if folder else None)
    if sink is None:
        suffixes = ", ".join(sink.suffixes[0] for sink in sinks)
        raise InputError(f"output {given} has to end in {suffixes}, or in / for a folder of parts")
    if not path.name:
        raise InputError("the root folder cannot be an output")
    overwrite = options.get("overwrite", False)
    return Output(str(path), sink.suffixes[0], folder, overwrite, store), sink


def check_targets(output: Output | None, reports: list[Path], inputs: list[InputFile]) -> None:
    """Refuse, before any work, what could not be written or would harm an input."""
    targets = reports + ([Path(output.name)] if output else [])
    real = functools.cache(_real)  # Thousands of files may share their folders.
    files = {_real_file(file.path, real) for file in inputs}
    folders = {real(file.origin) for file in inputs} - files
    for target in targets:
        if any(f"{file}/".startswith(f"{target}/") for file in files):
            raise InputError(f"output {target} would replace an input")
        if any(target.is_relative_to(folder) for folder in folders):
            raise InputError(f"output {target} is inside an input folder")
        if any(other is not target and target.is_relative_to(other) for other in targets):
            raise InputError(f"{target} cannot be part of two outputs")
    for target in filter(Path.is_absolute, targets):
        nearest = next(parent for parent in target.parents if os.path.exists(parent))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"cannot write output {target}: {nearest} is not a writable folder")
    if folder := next((report for report in reports if report.is_dir()), None):
        raise InputError(f"cannot write {folder}: it is a folder")


def _real(name: str) -> str:
    return name if name.startswith(SCHEME) else os.path.realpath(name)


def _real_file(path: str, real: Callable[[str], str]) -> str:
    folder, name = os.path.split(path)
    return real(path) if os.path.islink(path) or not folder else os.path.join(real(folder), name)
