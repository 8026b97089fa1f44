"""The file that holds a shard: segments of Arrow data, then an index of them by partition."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_ENTRY = np.dtype([("partition", "<i8"), ("start", "<i8"), ("size", "<i8")])
_TAIL = struct.Struct("<q8s")  # the number of entries, and a mark that the file is whole
_MARK = b"mpilb\0\0\1"
_LEAST_MAPPED_BYTES = 1 << 20
_PIECE_BYTES = 1 << 20


def _footer(entries: NDArray[np.void]) -> bytes:
    by_partition = entries[np.argsort(entries["partition"], kind="stable")]
    return by_partition.tobytes() + _TAIL.pack(len(entries), _MARK)


class Spool:
    """Bytes on their way to a file. They stay in memory for as long as `has_room` says so."""

    def __init__(self, path: Path, has_room: Callable[[], bool] | None = None) -> None:
        self._path, self._has_room = path, has_room
        self.stream = pa.BufferOutputStream() if has_room else _create(path)

    def check_room(self) -> None:
        if self._has_room and not self._has_room():
            data, self.stream, self._has_room = self.stream.getvalue(), _create(self._path), None
            self.stream.write(data)

    def close(self) -> "ShardFile":
        self.check_room()
        if self._has_room:
            return ShardFile(self._path, data=self.stream.getvalue())
        self.stream.close()
        return ShardFile(self._path)


def _create(path: Path) -> pa.NativeFile:
    return pa.BufferedOutputStream(pa.OSFile(str(path), "w"), 1 << 16)


class ShardWriter:
    """Each batch becomes a segment, which is an Arrow stream of its own."""

    file: "ShardFile"  # once it is closed

    def __init__(self, path: Path, has_room: Callable[[], bool] | None = None) -> None:
        self.rows = 0
        self._spool = Spool(path, has_room)
        self._entries: list[tuple[int, int, int]] = []
        self._partitions = 1
        self._empty: pa.RecordBatch | None = None

    def write(self, partitions: Sequence[pa.RecordBatch]) -> None:
        """Add one batch to each partition."""
        self._partitions = max(self._partitions, len(partitions))
        for partition, batch in enumerate(partitions):
            if batch.num_rows:
                self.append(partition, batch)
            else:
                self._empty = batch
        self._spool.check_room()

    def close(self) -> bytes:
        """Returns the packed sizes of the partitions."""
        if not self._entries and self._empty is not None:
            self.append(0, self._empty)  # An empty result still has its columns.
        entries = np.array(self._entries, _ENTRY)
        self._spool.stream.write(_footer(entries))
        self.file = self._spool.close()
        sizes = np.zeros(self._partitions, "<i8")
        np.add.at(sizes, entries["partition"], entries["size"])
        return sizes.tobytes()

    def append(self, partition: int, batch: pa.RecordBatch) -> None:
        sink = self._spool.stream
        start = sink.tell()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        self._entries.append((partition, start, sink.tell() - start))
        self._partitions = max(self._partitions, partition + 1)
        self.rows += batch.num_rows


class ShardFile:
    """A shard in a file of its own, or between `start` and `end` of a file of fetched shards.

    With `data`, it is in memory, and its file comes to be only if it is spilled.
    """

    def __init__(
        self, path: Path, start: int = 0, end: int | None = None, data: pa.Buffer | None = None
    ) -> None:
        self.path, self._start, self._data = path, start, data
        with self._open() as file:
            end = (file.size() if end is None else end) - _TAIL.size
            tail = file.read_at(_TAIL.size, max(end, 0))
            if end < 0 or not tail.endswith(_MARK):
                raise OSError(f"{path} is cut off")
            size = _TAIL.unpack(tail)[0] * _ENTRY.itemsize
            self._index = np.frombuffer(file.read_at(size, end - size), _ENTRY)
        self._partitions = np.ascontiguousarray(self._index["partition"])

    @property
    def in_memory(self) -> bool:
        return self._data is not None

    def spill(self) -> None:
        """The file appears whole, since other workers on this host may look for it at any time."""
        unfinished = self.path.with_suffix(".spilling")
        unfinished.write_bytes(self._data or b"")
        unfinished.rename(self.path)
        self._data = None

    def size_bytes(self, partition: int) -> int:
        return int(self._segments(partition)["size"].sum())

    def batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        segments = self._segments(partition).tolist()
        if segments:
            with self._open() as file:
                for _, start, size in segments:
                    segment = self._read(file, self._start + start, size)
                    yield pa.ipc.open_stream(segment).read_next_batch()

    def _read(self, file: pa.NativeFile, start: int, size: int) -> pa.Buffer:
        """A large segment is mapped until its batch is dropped, which takes no copy or new page."""
        is_mapped = size >= _LEAST_MAPPED_BYTES and isinstance(file, pa.OSFile)
        with pa.memory_map(str(self.path)) if is_mapped else nullcontext(file) as source:
            source.seek(start)
            return source.read_buffer(size)

    def extract(self, partitions: Sequence[int]) -> Iterator[bytes]:
        """The bytes of a shard that holds only these partitions, in pieces of a bounded size."""
        entries = self._index[np.isin(self._partitions, partitions)]
        with self._open() as file:
            for _, start, size in entries.tolist():
                for done in range(0, size, _PIECE_BYTES):
                    length = min(_PIECE_BYTES, size - done)
                    yield file.read_at(length, self._start + start + done)
        entries["start"] = np.cumsum(entries["size"]) - entries["size"]
        yield _footer(entries)

    def _open(self) -> pa.NativeFile:
        data = self._data
        return pa.OSFile(str(self.path)) if data is None else pa.BufferReader(data)

    def _segments(self, partition: int) -> NDArray[np.void]:
        first, end = self._partitions.searchsorted((partition, partition + 1))
        return self._index[first:end]
