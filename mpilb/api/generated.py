"""The source whose rows a function makes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mpilb.api.options import check_whole
from mpilb.api.program import batches_of
from mpilb.errors import InputError
from mpilb.formats.lines import USUAL_SPLIT_BYTES
from mpilb.formats.source import Source

_MOST_SPLITS = 1_000_000


@dataclass(frozen=True)
class Generated(Source):
    function: Callable[[int], Any]
    count: int

    def __post_init__(self) -> None:
        check_whole(self.count, "the number of splits", _MOST_SPLITS)
        if not callable(self.function):
            raise InputError("generate takes a function, and then the number of splits")

    def splits(self, workers: int) -> Iterator[tuple[int, int]]:
        """Their sizes are not known, so later stages plan as for the splits of a large file."""
        return ((number, USUAL_SPLIT_BYTES) for number in range(self.count))

    def read(self, split: int, *surveyed: Any) -> Iterator[pa.RecordBatch]:
        return batches_of(self.function(split))
