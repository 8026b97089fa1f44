"""The shards of memory channels, which a worker holds until it needs the room."""

from collections.abc import Callable
from pathlib import Path

from mpilb.channels.files import ShardFile


class HeldShards:
    """Any thread may hold and open shards. The thread that computes spills them."""

    def __init__(self, has_room: Callable[[], bool] = lambda: False) -> None:
        self.has_room = has_room
        self._shards: dict[Path, ShardFile] = {}

    def hold(self, shard: ShardFile) -> None:
        if shard.in_memory:
            self._shards[shard.path] = shard

    def open(self, path: Path) -> ShardFile:
        """From memory, or else from the disk."""
        return self._shards.get(path) or ShardFile(path)

    def spill(self) -> None:
        for path, shard in self._shards.copy().items():
            shard.spill()
            del self._shards[path]
