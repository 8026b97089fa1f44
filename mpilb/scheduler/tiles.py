"""Cut a join into tiles while its two sides still arrive.

Each side's chunks are numbered in the order of their commits. For each bucket, the pairs of chunks
that have been tiled form a rectangle from (0, 0), and a cut adds the two strips that extend it. So
every pair lies in exactly one tile.
"""

import struct
from dataclasses import dataclass, field

from mpilb.graph import Tile, Tiling


def unpack_sizes(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}Q", packed)


@dataclass(slots=True)
class Bucket:
    """Each list has a value for each side."""

    arrived: list[int] = field(default_factory=lambda: [0, 0])  # bytes
    at_source: list[int] = field(default_factory=lambda: [0, 0])  # bytes, by estimate
    tiled: list[int] = field(default_factory=lambda: [0, 0])  # bytes
    tiled_chunks: list[int] = field(default_factory=lambda: [0, 0])
    output_bytes: int = 0

    @property
    def new_bytes(self) -> int:
        """Of the rows that have something to be joined with, and have not been."""
        return sum(self.arrived) - sum(self.tiled) if all(self.arrived) else 0

    def work(self, before: list[int], after: list[int]) -> float:
        """Of joining all that lies between two states: input, and output at the rate so far."""
        tiled_pairs = self.tiled[0] * self.tiled[1]
        pairs = after[0] * after[1] - before[0] * before[1]
        return (
            sum(after)
            - sum(before)
            + (self.output_bytes * pairs / tiled_pairs if tiled_pairs else 0)
        )


class Tiler:
    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.buckets = [Bucket() for _ in range(tiling.buckets)]
        self.chunks = [0, 0]

    def add_chunk(self, side: int, sizes: bytes, remaining: bytes, share_left: float) -> None:
        """A source that does not say what remains is taken to go on as it has begun."""
        self.chunks[side] += 1
        estimates = unpack_sizes(remaining)
        for number, size_bytes in enumerate(unpack_sizes(sizes)):
            bucket = self.buckets[number]
            bucket.arrived[side] += size_bytes
            by_share = int(bucket.arrived[side] * share_left / (1 - share_left))
            bucket.at_source[side] = estimates[number] if estimates else by_share

    def cut(self, number: int) -> list[tuple[Tile, int]]:
        """Tiles for all that has arrived in a bucket, each with the size of its new rows."""
        bucket = self.buckets[number]
        (left, right), (left_end, right_end) = bucket.tiled_chunks, self.chunks
        new_left, new_right = (
            now - then for now, then in zip(bucket.arrived, bucket.tiled, strict=True)
        )
        tiles = []
        if new_left and bucket.arrived[1]:
            size_bytes = new_left + (0 if bucket.tiled[0] else new_right)
            tiles.append((Tile((range(left, left_end), range(right_end))), size_bytes))
        if new_right and bucket.tiled[0]:
            tiles.append((Tile((range(left), range(right, right_end))), new_right))
        bucket.tiled, bucket.tiled_chunks = list(bucket.arrived), list(self.chunks)
        return tiles

    def close(self, number: int) -> list[tuple[Tile | None, int]]:
        """The last units of a bucket. None stands for all of it, if it has not been touched."""
        bucket = self.buckets[number]
        size_bytes, bucket.at_source = sum(bucket.arrived), [0, 0]
        if not any(bucket.tiled):
            bucket.tiled = list(bucket.arrived)
            return [(None, size_bytes)] if size_bytes or not number else []
        finishing = Tile((range(self.chunks[0]), range(self.chunks[1])), finishes=True)
        return [*self.cut(number), *[(finishing, size_bytes)] * self.tiling.finishes]
