"""Where an output is published: at a plain path, or in the store."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import xxhash

from mpilb.dfs.namespace import Entry, NameSpace
from mpilb.errors import InputError
from mpilb.graph import Output
from mpilb.messages import Shard

SUCCESS = "_SUCCESS"
_OURS = re.compile(rf"part-\d{{5,}}\.\w+|{SUCCESS}")


def staging_folder(output: Output) -> Path:
    """Its name in a store is also the first half of the ids of the job's blocks."""
    if output.store:
        return Path(output.store, "staging", xxhash.xxh3_64_hexdigest(output.path.encode()))
    path = Path(output.path)
    return path.with_name(f".{path.name}.mpilb")


def part_path(output: Output, channel: int, attempt: int) -> Path:
    return staging_folder(output) / f"{attempt}-{channel}.part"


def file_checksum(path: Path) -> bytes:
    digest = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.digest()


def worth_keeping(parts: list[Shard]) -> list[Shard]:
    """The parts that hold rows. If none does, one is kept for its columns."""
    return [part for part in parts if part.rows] or parts[:1]


class Destination(Protocol):
    def check(self) -> None:
        """Refuse an output that would destroy anything that the user has not given up."""

    def stamp(self) -> str | None:
        """Tells what is at the output's path from anything else that ever is."""

    def publish(self, parts: list[Shard], announce: Callable[[str], None]) -> None:
        """Put exactly these parts in place. `announce` first gets the stamp that they will have."""

    def close(self) -> None: ...


def open_destination(output: Output) -> "contextlib.closing[Destination]":
    return contextlib.closing(_InStore(output) if output.store else _AtPath(output))


def _check(output: Output, is_folder: bool, names: list[str]) -> None:
    if is_folder != output.folder:
        kind = "folder" if output.folder else "file"
        raise InputError(f"output {output.name} exists and is not a {kind}")
    foreign = [name for name in names if not _OURS.fullmatch(name)]
    if foreign or (names and SUCCESS not in names):
        example = (foreign or names)[0]
        raise InputError(f"output folder {output.name} holds other files, such as {example}")
    if (names or not is_folder) and not output.overwrite:
        raise InputError(f"output {output.name} exists. Add --overwrite to replace it.")


def _part_name(output: Output, number: int) -> str:
    return f"part-{number:05d}{output.suffix}"


class _AtPath:
    def __init__(self, output: Output) -> None:
        self._output, self._path = output, Path(output.path)
        self._new, self._old = (staging_folder(output) / name for name in ("new", "old"))

    def check(self) -> None:
        if self._old.exists() and not self._path.exists():
            self._old.rename(self._path)  # A run ended between the two renames of `publish`.
        if self._path.is_dir():
            _check(self._output, True, sorted(os.listdir(self._path)))
        elif self._path.is_file():
            _check(self._output, False, [])
        elif self._path.exists():
            raise InputError(f"output {self._path} exists, and is neither a file nor a folder")

    def stamp(self) -> str | None:
        return _stamp(self._path) if self._path.exists() else None

    def publish(self, parts: list[Shard], announce: Callable[[str], None]) -> None:
        paths = [part_path(self._output, part.channel, part.attempt) for part in parts]
        self.check()
        if not self._output.folder:
            announce(_stamp(paths[0]))
            paths[0].replace(self._path)
            return
        for leftover in (self._new, self._old):
            shutil.rmtree(leftover, ignore_errors=True)
        self._new.mkdir()
        for number, path in enumerate(paths):
            path.rename(self._new / _part_name(self._output, number))
        (self._new / SUCCESS).touch()
        announce(_stamp(self._new))
        if self._path.exists():
            self._path.rename(self._old)
        self._new.rename(self._path)

    def close(self) -> None:
        pass


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino} {status.st_mtime_ns}"


class _InStore:
    def __init__(self, output: Output) -> None:
        assert output.store
        self._output = output
        self._names = NameSpace(Path(output.store))
        self.close = self._names.close

    def check(self) -> None:
        path = self._output.path
        if there := self._names.walk(path):
            names = [entry.path.removeprefix(f"{path}/") for entry in there[1:]]
            _check(self._output, there[0].is_folder, names)
        self._names.check_free(path, overwrite=True)

    def stamp(self) -> str | None:
        entry = self._names.find(self._output.path)
        return str(entry.modified_ns) if entry else None

    def publish(self, parts: list[Shard], announce: Callable[[str], None]) -> None:
        output, now_ns = self._output, time.time_ns()
        replicas = max((len(block.replicas) for part in parts for block in part.blocks), default=1)
        if output.folder:
            files = {_part_name(output, number): part.blocks for number, part in enumerate(parts)}
            entries = [Entry(output.path, now_ns, 0, None)] + [
                Entry(f"{output.path}/{name}", now_ns, replicas, blocks)
                for name, blocks in (files | {SUCCESS: ()}).items()
            ]
        else:
            entries = [Entry(output.path, now_ns, replicas, parts[0].blocks)]
        self.check()
        announce(str(now_ns))
        self._names.publish(output.path, entries, overwrite=output.overwrite)
