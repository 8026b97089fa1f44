"""The file that holds a shard: segments of Arrow data, then an index of them by partition."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_ENTRY = np.dtype([("partition", "<i8"), ("start", "<i8"), ("size", "<i8")])
_TAIL = struct.Struct("<q8s")  # the number of entries, and a mark that the file is whole
_MARK = b"mpilb\0\0\1"
_PIECE_BYTES = 1 << 20


def _footer(entries: NDArray[np.void]) -> bytes:
    by_partition = entries[np.argsort(entries["partition"], kind="stable")]
    return by_partition.tobytes() + _TAIL.pack(len(entries), _MARK)


class ShardWriter:
    """Each batch becomes a segment, which is an Arrow stream of its own."""

    def __init__(self, path: Path) -> None:
        self.rows = 0
        self._path = path
        self._file = pa.OSFile(str(path), "w")
        self._sink = pa.BufferedOutputStream(self._file, 1 << 16)
        self._entries: list[tuple[int, int, int]] = []
        self._partitions = 1
        self._empty: pa.RecordBatch | None = None

    def write(self, partitions: Sequence[pa.RecordBatch]) -> None:
        """Add one batch to each partition."""
        self._partitions = max(self._partitions, len(partitions))
        for partition, batch in enumerate(partitions):
            if batch.num_rows:
                self._append(partition, batch)
            else:
                self._empty = batch

    def close(self) -> bytes:
        """Returns the packed sizes of the partitions."""
        if not self._entries and self._empty is not None:
            self._append(0, self._empty)  # An empty result still has its columns.
        entries = np.array(self._entries, _ENTRY)
        self._sink.write(_footer(entries))
        self._sink.close()
        sizes = np.zeros(self._partitions, "<i8")
        np.add.at(sizes, entries["partition"], entries["size"])
        return sizes.tobytes()

    def _append(self, partition: int, batch: pa.RecordBatch) -> None:
        start = self._sink.tell()
        with pa.ipc.new_stream(self._sink, batch.schema) as stream:
            stream.write_batch(batch)
        self._entries.append((partition, start, self._sink.tell() - start))
        self.rows += batch.num_rows


class ShardFile:
    """A shard in a file of its own, or between `start` and `end` of a file of fetched shards."""

    def __init__(self, path: Path, start: int = 0, end: int | None = None) -> None:
        self._path, self._start = str(path), start
        with open(path, "rb", buffering=0) as file:
            end = (os.fstat(file.fileno()).st_size if end is None else end) - _TAIL.size
            count, mark = _TAIL.unpack(os.pread(file.fileno(), _TAIL.size, end))
            if mark != _MARK:
                raise OSError(f"{path} is cut off")
            size = count * _ENTRY.itemsize
            self._index = np.frombuffer(os.pread(file.fileno(), size, end - size), _ENTRY)
        self._partitions = np.ascontiguousarray(self._index["partition"])

    def size_bytes(self, partition: int) -> int:
        return int(self._segments(partition)["size"].sum())

    def batches(self, partition: int) -> Iterator[pa.RecordBatch]:
        segments = self._segments(partition).tolist()
        if segments:
            with pa.OSFile(self._path) as file:
                for _, start, size in segments:
                    file.seek(self._start + start)
                    yield pa.ipc.open_stream(file.read_buffer(size)).read_next_batch()

    def extract(self, partitions: Sequence[int]) -> Iterator[bytes]:
        """The bytes of a shard that holds only these partitions, in pieces of a bounded size."""
        entries = self._index[np.isin(self._partitions, partitions)]
        with open(self._path, "rb", buffering=0) as file:
            for _, start, size in entries.tolist():
                for done in range(0, size, _PIECE_BYTES):
                    length = min(_PIECE_BYTES, size - done)
                    yield os.pread(file.fileno(), length, self._start + start + done)
        entries["start"] = np.cumsum(entries["size"]) - entries["size"]
        yield _footer(entries)

    def _segments(self, partition: int) -> NDArray[np.void]:
        first, end = self._partitions.searchsorted((partition, partition + 1))
        return self._index[first:end]
