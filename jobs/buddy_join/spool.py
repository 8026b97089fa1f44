"""One join's rows at a source site: hashed into buckets, kept on disk, and sent in chunks.

The site reads faster than its link sends, so most rows wait here, and can go out one bucket group
after another. A chunk's content is fixed when it is first sent.
"""

import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from mpilb.arrays.batches import decoded
from mpilb.errors import JobError, MpilbError, ReadBrokenError
from mpilb.memory import MB
from mpilb.operators.key_types import KeyColumn
from mpilb.operators.keys import partition_by_key

CHUNK_BYTES = 4 * MB
_FILL_S = 0.2


class _Segment(NamedTuple):
    bucket: int
    start: int
    size_bytes: int


class Spool:
    def __init__(self, schema: pa.Schema, buckets: int, size_estimate: int, folder: str | None):
        self.schema = schema
        self.used_s = time.monotonic()
        self._size_estimate = size_estimate
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._changed = threading.Condition()
        self._unsent: list[deque[_Segment]] = [deque() for _ in range(buckets)]
        self._order = list(range(buckets))
        self._spooled, self._sent = [0] * buckets, [0] * buckets
        self._chunks: list[list[_Segment]] = []
        self._ended = self._closed = False
        self._error: MpilbError | None = None

    def fill(self, batches: Iterable[pa.RecordBatch], keys: Sequence[KeyColumn]) -> None:
        """Runs on a thread of its own."""
        error = None
        try:
            for batch in map(decoded, batches):
                if self._closed:
                    break
                parts = enumerate(partition_by_key(batch, keys, len(self._unsent)))
                segments = [self._write(bucket, part) for bucket, part in parts if len(part)]
                with self._changed:
                    for segment in segments:
                        self._unsent[segment.bucket].append(segment)
                        self._spooled[segment.bucket] += segment.size_bytes
                    self._changed.notify_all()
        except Exception as cause:
            error = (
                cause if isinstance(cause, MpilbError) else JobError(f"the site failed: {cause}")
            )
        with self._changed:
            self._ended, self._error = True, error
            self._changed.notify_all()

    def sample(self) -> list[int]:
        """The buckets' sizes, as the first rows suggest."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended or any(self._spooled))
            self._check()
            return self.remaining()

    def remaining(self) -> list[int]:
        growth = 1 if self._ended else max(self._size_estimate / (sum(self._spooled) or 1), 1)
        return [
            int(growth * size) - sent for size, sent in zip(self._spooled, self._sent, strict=True)
        ]

    def send_by(self, groups: Sequence[int]) -> None:
        self._order = sorted(self._order, key=groups.__getitem__)

    def chunk(self, number: int) -> dict[int, pa.RecordBatch]:
        """A batch for each of some buckets. Waits for rows, and is empty after the last."""
        with self._changed:
            self.used_s = time.monotonic()
            if number == len(self._chunks):
                self._changed.wait_for(
                    lambda: self._ended or self._unsent_bytes() >= CHUNK_BYTES, _FILL_S
                )
                self._changed.wait_for(
                    lambda: self._ended or self._unsent_bytes() or number < len(self._chunks)
                )
            self._check()
            if number == len(self._chunks) and (segments := self._take()):
                self._chunks.append(segments)
            segments = self._chunks[number] if 0 <= number < len(self._chunks) else []
        parts: dict[int, list[pa.RecordBatch]] = {}
        for bucket, start, size_bytes in segments:
            data = pa.py_buffer(os.pread(self._file.fileno(), size_bytes, start))
            parts.setdefault(bucket, []).append(pa.ipc.read_record_batch(data, self.schema))
        return {bucket: pa.concat_batches(batches) for bucket, batches in parts.items()}

    def close(self) -> None:
        """The file has no name, and goes when the last thread lets go of this object."""
        with self._changed:
            self._closed = self._ended = True
            self._changed.notify_all()

    def _check(self) -> None:
        if self._error or self._closed:
            raise self._error or ReadBrokenError("the session has ended")

    def _unsent_bytes(self) -> int:
        return sum(self._spooled) - sum(self._sent)

    def _take(self) -> list[_Segment]:
        taken: list[_Segment] = []
        room_bytes = CHUNK_BYTES
        for bucket in self._order:
            while self._unsent[bucket] and room_bytes > 0:
                taken.append(self._unsent[bucket].popleft())
                self._sent[bucket] += taken[-1].size_bytes
                room_bytes -= taken[-1].size_bytes
        return taken

    def _write(self, bucket: int, batch: pa.RecordBatch) -> _Segment:
        start, data = self._file.tell(), batch.serialize()
        if self._file.write(data) != len(data):
            raise OSError("its disk is full")
        return _Segment(bucket, start, len(data))
