"""Cut partitions by hash, on the local disk, until each part fits in memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from mpilb.api import current_unit
from mpilb.channels.files import ShardFile, ShardWriter
from mpilb.memory import MB
from mpilb.operators.partition import hash_partition

_LEAST_PART_BYTES = 4 * MB
_PARTS = 16


class Batches(Protocol):
    @property
    def size_bytes(self) -> int: ...

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...


class _Part:
    def __init__(self, file: ShardFile, number: int) -> None:
        self._file, self._number = file, number
        self.size_bytes = file.size_bytes(number)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._file.batches(self._number)


class Keyed(NamedTuple):
    batches: Batches
    keys: Sequence[str]


def room_bytes(working_factor: int) -> int:
    return max(current_unit().free_bytes() // working_factor, _LEAST_PART_BYTES)


def fitting_parts(
    inputs: Sequence[Keyed], most_bytes: int, seed: int = 1
) -> Iterator[list[Batches]]:
    """Yields the inputs' rows of the same keys together.

    Those of the first input take at most `most_bytes`, unless hashing cannot tell them apart.
    """
    if inputs[0].batches.size_bytes <= most_bytes:
        yield [batches for batches, _ in inputs]
        return
    paths = [current_unit().spill_path() for _ in inputs]
    for path, (batches, keys) in zip(paths, inputs, strict=True):
        writer = ShardWriter(path)
        for batch in batches:
            writer.write(hash_partition(batch, keys, _PARTS, seed))
        writer.close()
    files = [ShardFile(path) for path in paths]
    numbers = [number for number in range(_PARTS) if files[0].size_bytes(number)]
    for number in numbers:
        current_unit().check()
        parts = [
            Keyed(_Part(file, number), keys) for file, (_, keys) in zip(files, inputs, strict=True)
        ]
        yield from fitting_parts(parts, most_bytes if len(numbers) > 1 else 2**63, seed + 1)
    for path in paths:
        path.unlink()
