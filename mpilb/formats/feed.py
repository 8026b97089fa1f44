"""A source that arrives over time, and is read on a thread of its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa


class Chunk(NamedTuple):
    """Rows that commit together, and the places that a later attempt could start from."""

    buckets: Sequence[pa.RecordBatch]
    again: Any  # to read this chunk alone
    rest: Any  # to read all that follows it, or None if that is not wanted
    remaining_bytes: Sequence[int] = ()  # in each bucket, by estimate


class Feed(ABC):
    @abstractmethod
    def chunks(self, place: Any) -> Iterator[Chunk]:
        """From the start if `place` is None. Raises `ReadBrokenError` if it cannot go on."""
