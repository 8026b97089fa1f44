"""What a worker knows of a job's committed shards, and how its units read them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait

import pyarrow as pa

from mpilb.channels.exchange import Fetcher
from mpilb.channels.files import ShardFile
from mpilb.messages import Shard

_CHECK_S = 0.05


class UnreadableError(BaseException):
    """Ends an attempt whose input is gone. Users' `except Exception` does not catch it."""

    def __init__(self, shards: list[Shard]) -> None:
        self.shards = shards


class Partition:
    """One partition's batches, on the local disk. They can be read any number of times."""

    def __init__(self, index: int, files: dict[Shard, ShardFile], check: Callable[[], None]):
        self.index = index
        self._files, self._check = files, check

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes(self.index) for file in self._files.values())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for shard, file in self._files.items():
            try:
                for batch in file.batches(self.index):
                    self._check()
                    yield batch
            except (OSError, pa.ArrowInvalid):
                raise UnreadableError([shard]) from None

    def read_all(self) -> pa.Table:
        batches = list(self)
        return pa.Table.from_batches(batches) if batches else pa.table({})


class Inputs:
    """The thread that receives messages adds shards, and the thread that computes reads them."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self.waited_s = 0.0
        self._shards: defaultdict[int, dict[int, Shard]] = defaultdict(dict)

    def add(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            self._shards[shard.channel][shard.unit] = shard

    def shard(self, channel: int, unit: int) -> Shard:
        return self._shards[channel][unit]

    def shards(self, channel: int) -> list[Shard]:
        """In an order that does not depend on who ran what."""
        shards = self._shards[channel].copy().values()
        return sorted(shards, key=lambda shard: (shard.index, shard.unit))

    def partition(self, shards: list[Shard], index: int, check: Callable[[], None]) -> Partition:
        """Wait until the partition is here. `check` raises if the attempt is no longer wanted."""
        copies = self.fetcher.request(shards, [index])
        pending = {copy for copy in copies if not copy.done()}
        while pending:
            check()
            started_s = time.monotonic()
            pending = wait(pending, _CHECK_S).not_done
            self.waited_s += time.monotonic() - started_s
        results = {shard: copy.result() for shard, copy in zip(shards, copies, strict=True)}
        files = {shard: file for shard, file in results.items() if file}
        if len(files) < len(shards):
            raise UnreadableError([shard for shard in shards if shard not in files])
        return Partition(index, files, check)
