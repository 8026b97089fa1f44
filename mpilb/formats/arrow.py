"""Arrow IPC files and streams. Results are files, uncompressed."""

import io
import mmap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from mpilb.arrays.batches import decoded
from mpilb.arrays.types import plain_schema
from mpilb.formats.files import InputFile
from mpilb.formats.sink import Sink, Writer
from mpilb.formats.table_file import Extent, TableFile

_MAGIC = b"ARROW1"


class _Place(NamedTuple):
    """Of each of some batches, the rows of one of `shares` equal shares."""

    batches: range
    share: int = 0
    shares: int = 1


class ArrowFile(TableFile):
    """A stream, or a compressed file, has no index to seek by, and so is one extent."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with file.open() as stream:
            self._has_magic = stream.read(len(_MAGIC)) == _MAGIC
        self._batches, self._is_packed = 0, False
        if self._has_magic and not file.compressed:
            reader = pa.ipc.open_file(_map(file)[0])
            self._batches = reader.num_record_batches
            first = reader.get_batch(0) if self._batches else None
            self.rows = len(first) * self._batches if first else 0
            full_bytes = first.nbytes * max(self._batches - 1, 1) if first else 0
            self._is_packed = full_bytes > file.size_bytes
        else:
            reader = self._open_stream()
            first = next(iter(reader), None)
            self.rows = len(first) * max(file.size_bytes // (first.nbytes + 1), 1) if first else 0
        self.schema = reader.schema.remove_metadata()

    def extents(self, target_rows: int) -> Iterator[Extent]:
        count = self._batches
        if not count:
            yield self.even_extent(None, 0, 1, 1)
            return
        step = max(target_rows * count // (self.rows + 1), 1)
        # Each share of a compressed batch would have to unpack all of it.
        shares = 1 if self._is_packed else max(self.rows // count // target_rows, 1)
        for first in range(0, count, step):
            batches = range(first, min(first + step, count))
            for share in range(shares):
                start = first * shares + share
                place = _Place(batches, share, shares)
                yield self.even_extent(place, start, start + len(batches), count * shares)

    def read(
        self, place: _Place | None, columns: Sequence[str], batch_rows: int, *surveyed: Any
    ) -> Iterator[pa.RecordBatch]:
        release: Callable[[], None] = _keep
        batches: Iterator[pa.RecordBatch]
        if place is None:
            batches = (batch.select(columns) for batch in self._open_stream())
        else:
            source, release = _map(self.file)
            batches = self._read_indexed(source, place, columns)
        for batch in batches:
            for first in range(0, batch.num_rows, batch_rows):
                yield batch.slice(first, batch_rows)
                release()

    def _read_indexed(
        self, source: pa.NativeFile, place: _Place, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        for batch in map(reader.get_batch, place.batches):
            batch.validate()
            first, end = (len(batch) * (place.share + n) // place.shares for n in (0, 1))
            yield batch.select(columns)[first:end]

    def _open_stream(self) -> pa.RecordBatchReader:
        stream = self.file.open()
        stream.read(8 * self._has_magic)  # A file is a stream between its magic and its index.
        return pa.ipc.open_stream(stream)


def _map(file: InputFile) -> tuple[pa.NativeFile, Callable[[], None]]:
    """A batch may be as large as its file, so the file is mapped where that can be done.

    Mapped pages count as resident until the function that comes with the file is called.
    """
    with file.open() as stream:
        try:
            pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        except io.UnsupportedOperation:
            return file.open_arrow(), _keep
    return pa.BufferReader(pa.py_buffer(pages)), lambda: pages.madvise(mmap.MADV_DONTNEED)


def _keep() -> None:
    pass


class Arrow(Sink):
    name = "arrow"
    suffixes = (".arrow", ".feather", ".ipc", ".arrows")

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _ArrowWriter(path, schema)

    def join(self, parts: list[Path], path: Path) -> None:
        copy_parts(parts, self, path)


def copy_parts(parts: list[Path], sink: Sink, path: Path) -> None:
    """Write the rows of Arrow files as one file of any format."""
    with pa.OSFile(str(parts[0])) as first:
        writer = sink.open(path, pa.ipc.open_file(first).schema)
    for part in parts:
        with pa.OSFile(str(part)) as file:
            reader = pa.ipc.open_file(file)
            for number in range(reader.num_record_batches):
                writer.write_batch(reader.get_batch(number))
    writer.close()


class _ArrowWriter:
    """The file format allows only one dictionary for a column, so dictionaries are decoded."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._file = pa.OSFile(str(path), "w")
        self._writer = pa.ipc.new_file(self._file, plain_schema(schema))

    def write_batch(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(decoded(batch))

    def close(self) -> None:
        self._writer.close()
        self._file.close()
