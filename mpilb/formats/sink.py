"""What a format must do to hold results: write a part, and join parts into one file."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa


class Writer(Protocol):
    def write_batch(self, batch: pa.RecordBatch) -> None: ...

    def close(self) -> None: ...


class Sink(ABC):
    name: str
    suffixes: tuple[str, ...]

    @abstractmethod
    def open(self, path: Path, schema: pa.Schema) -> Writer: ...

    def for_joining(self) -> "Sink":
        """The format of parts that are written only to be joined."""
        return self

    @abstractmethod
    def join(self, parts: list[Path], path: Path) -> None:
        """There is at least one part."""


def append_file(part: Path, target: BinaryIO, skip_bytes: int = 0) -> None:
    """The kernel copies it, which takes half the time."""
    with part.open("rb") as source:
        target.flush()
        while sent := os.sendfile(target.fileno(), source.fileno(), skip_bytes, 1 << 30):
            skip_bytes += sent
        target.seek(os.lseek(target.fileno(), 0, os.SEEK_CUR))
