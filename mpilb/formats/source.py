"""What a job reads: something that can be cut into splits."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from mpilb.formats.files import InputFile


class Source(ABC):
    """Reading a split again has to give the same rows, since a lost split is simply read again."""

    files: Sequence[InputFile] = ()
    """The files behind it, which no output may replace."""

    @abstractmethod
    def splits(self, workers: int) -> Iterable[tuple[Any, int]]:
        """Each split, as anything that can be pickled, with its size in bytes."""

    @abstractmethod
    def read(self, split: Any, *surveyed: Any) -> Iterable[pa.RecordBatch]:
        """Runs on a worker. If there is a survey, its digest follows the split."""

    def hosts(self, split: Any) -> Sequence[str]:
        """Where a split is best read. For a list of file ranges: where most of their blocks are."""
        held: Counter[str] = Counter()
        for part in split if isinstance(split, list) else ():
            if isinstance(file := getattr(part, "file", None), InputFile):
                held += file.holders(part.start, part.stop)
        return [host for host, size_bytes in held.items() if size_bytes == max(held.values())]

    def survey(self) -> "Survey | None":
        """A first pass over the input, for a source whose splits cannot be read without one."""
        return None


class Survey(Source):
    @abstractmethod
    def digest(self, findings: pa.Table) -> Any:
        """Turn the rows of all splits into what the source needs to know."""
