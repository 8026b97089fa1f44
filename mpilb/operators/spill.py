"""Cut rows by hash, on the local disk, until each part fits in memory."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from mpilb.channels.files import ShardFile, ShardWriter
from mpilb.memory import MB
from mpilb.operators.partition import hash_partition
from mpilb.unit import current_unit

PARTS = 32
_LEAST_PART_BYTES = 4 * MB


class Batches(Protocol):
    """They can be read any number of times."""

    @property
    def size_bytes(self) -> int: ...

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...


class Keyed(NamedTuple):
    batches: Batches
    keys: Sequence[str]


class _Part:
    def __init__(self, file: ShardFile, number: int) -> None:
        self._file, self._number = file, number
        self.size_bytes = file.size_bytes(number)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._file.batches(self._number)


@contextlib.contextmanager
def spilled(path: Path, rounds: Iterable[Sequence[pa.RecordBatch]]) -> Iterator[list[Batches]]:
    """Each round has a batch for each of the `PARTS`."""
    writer = ShardWriter(path)
    for parts in rounds:
        writer.write(parts)
    writer.close()
    yield [_Part(writer.file, number) for number in range(PARTS)]
    path.unlink()


def room_bytes(working_factor: int) -> int:
    """How large a part may be, if working on it takes so many times its size."""
    return max(current_unit().free_bytes() // working_factor, _LEAST_PART_BYTES)


def fitting_parts(
    inputs: Sequence[Keyed], most_bytes: int, seed: int = 1
) -> Iterator[Sequence[Batches]]:
    """Yields the inputs' rows of the same keys together.

    Those of the first input take at most `most_bytes`, unless hashing cannot tell them apart.
    """
    if inputs[0].batches.size_bytes <= most_bytes:
        yield [batches for batches, _ in inputs]
        return
    with contextlib.ExitStack() as files:
        cuts = []
        for batches, keys in inputs:
            rounds = (hash_partition(batch, keys, PARTS, seed) for batch in batches)
            cuts.append(files.enter_context(spilled(current_unit().spill_path(), rounds)))
        filled = [parts for parts in zip(*cuts, strict=True) if parts[0].size_bytes]
        if len(filled) == 1:
            yield filled[0]
            return
        for parts in filled:
            current_unit().check()
            smaller = [Keyed(part, keys) for part, (_, keys) in zip(parts, inputs, strict=True)]
            yield from fitting_parts(smaller, most_bytes, seed + 1)
