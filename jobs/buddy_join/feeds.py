"""A database as a feed. The reading worker does the hashing, and the read cannot be repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mpilb.arrays.batches import coalesced
from mpilb.errors import ReadBrokenError
from mpilb.formats.database import Database
from mpilb.formats.feed import Chunk, Feed
from mpilb.jobs.buddy_join.sides import report_keys
from mpilb.memory import MB
from mpilb.operators.key_types import KeyColumn
from mpilb.operators.keys import partition_by_key

_CHUNK_BYTES, _CHUNK_S = 8 * MB, 0.3
_BEGUN = "begun"


@dataclass
class DatabaseFeed(Feed):
    database: Database
    side: int
    keys: Sequence[KeyColumn]
    buckets: int

    def chunks(self, place: str | None) -> Iterator[Chunk]:
        if place is not None:
            raise ReadBrokenError(f"Part of what {self.database.description} gave has been lost.")
        rows, sizes = 0, np.zeros(self.buckets)
        for batch in coalesced(self.database.batches(), _CHUNK_BYTES, _CHUNK_S):
            if not rows:
                report_keys(self.side, batch, self.keys)
            parts = partition_by_key(batch, self.keys, self.buckets)
            rows += len(batch)
            sizes += np.array([len(part) for part in parts]) * (batch.nbytes / len(batch))
            remaining = sizes * max(self.database.rows_estimate / rows - 1, 0)
            yield Chunk(parts, _BEGUN, _BEGUN, remaining.astype(np.int64).tolist())
