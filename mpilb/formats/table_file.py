"""What a format must do to be read as a table: name its columns, and cut itself into extents."""

import contextlib
import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from mpilb.errors import InputError
from mpilb.formats.files import READ_ERRORS, InputFile

SAMPLE_ROWS = 1000


class Extent(NamedTuple):
    """Rows of one file that can be read by themselves."""

    table: "TableFile"
    place: Any  # in the format's own terms
    rows: int  # estimated, as are the bytes of the file that hold them
    start: int
    stop: int

    @property
    def file(self) -> InputFile:
        return self.table.file


class TableFile(ABC):
    """Made in the launcher, without numba, and sent to the workers with each of its extents."""

    file: InputFile
    schema: pa.Schema  # with the names as they are in the file
    rows: int  # an estimate, where the format does not say
    coded: frozenset[str] = frozenset()  # its columns of text with small dictionaries
    kept_coded: Collection[str] = ()  # of those, the ones that are read as they are stored

    @abstractmethod
    def extents(self, target_rows: int) -> Iterable[Extent]: ...

    @abstractmethod
    def read(
        self, place: Any, columns: Sequence[str], batch_rows: int, *surveyed: Any
    ) -> Iterator[pa.RecordBatch]: ...

    def shares(self, extent: Extent, count: int) -> list[Extent]:
        """Cut an extent further, even if that costs more in all, since workers would be idle."""
        return [extent]

    def keeping_codes(self, columns: Collection[str]) -> Self:
        other = copy.copy(self)
        other.kept_coded = columns
        return other

    def sample(self) -> pa.RecordBatch | None:
        """Some of the first rows."""
        for extent in itertools.islice(self.extents(SAMPLE_ROWS), 1):
            for batch in self.read(extent.place, self.schema.names, SAMPLE_ROWS):
                return batch
        return None

    def even_extent(self, place: Any, first: int, end: int, total: int) -> Extent:
        """The extent of some of `total` steps that are taken to be of equal size."""
        size, rows = self.file.size_bytes, self.rows * (end - first) // total
        return Extent(self, place, rows, size * first // total, size * end // total)


@contextlib.contextmanager
def reading(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (*READ_ERRORS, pa.ArrowNotImplementedError) as error:
        raise file.unreadable(error) from None


def require_seekable(file: InputFile) -> None:
    if file.compressed:
        raise InputError(f"{file.path} cannot be read while it is compressed. Unpack it first.")
