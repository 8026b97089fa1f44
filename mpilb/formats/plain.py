"""Results with one column of text, as lines."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.arrays.columns import Strings
from mpilb.formats.sink import Sink, Writer, append_file


class Plain(Sink):
    name = "text"
    suffixes = (".dat", ".txt")

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _PlainWriter(path)

    def join(self, parts: list[Path], path: Path) -> None:
        with path.open("wb") as target:
            for part in parts:
                append_file(part, target)


class _PlainWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write_batch(self, batch: pa.RecordBatch) -> None:
        [lines] = batch.columns
        ended = pc.binary_join_element_wise(lines.cast(pa.string()), "", "\n")
        offsets, text = Strings.of(ended)
        self._file.write(text[: offsets[-1]].data)

    def close(self) -> None:
        self._file.close()
