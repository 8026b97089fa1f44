"""Read text that has one basket a line."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.api import current_unit
from mpilb.formats.files import Paths, find_files
from mpilb.formats.lines import TextSource
from mpilb.formats.text import (
    BLOCK_BYTES,
    TextFile,
    TextRange,
    check_delimiter,
    check_encoding,
    read_records,
)
from mpilb.jobs.pfp.baskets import Baskets
from mpilb.memory import MB

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_MOST_BATCH_BYTES = 34 * MB
_WORKING_FACTOR = 24  # text in which no name repeats takes this many times its size to count
_SPMF_START = (b"@CONVERTED_FROM_TEXT", b"@ITEM=")
_SPMF_LINE = re.compile(rb"^@(?:ITEM=([^=\s]+)=([^\r\n]*)|[^\r\n]*)", re.MULTILINE)
_SLACK = bytes(64)


class BasketLines(TextSource):
    def __init__(
        self, inputs: Paths, *, header: bool, delimiter: str | None, encoding: str | None
    ) -> None:
        delimiter, encoding = check_delimiter(delimiter), check_encoding(encoding)
        files = find_files(inputs)
        super().__init__(
            [TextFile(f, encoding, delimiter or _DELIMITERS.get(f.suffix)) for f in files]
        )
        self._header = header
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        self.description = files[0].path + others

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        room_bytes = current_unit().free_bytes() // _WORKING_FACTOR
        batch_bytes = min(max(room_bytes, MB), _MOST_BATCH_BYTES)
        for names, parts in itertools.groupby(split, lambda part: _spmf_names(part.text)):
            parser = _Parser(batch_bytes, names)
            for part in parts:
                skip_line = self._header and part.start == 0
                for block in read_records(part, *surveyed):
                    if not parser.has_room(block):
                        yield parser.finish()
                        parser = _Parser(max(batch_bytes, len(block)), names)
                    skip_line = parser.add(block, part.text.delimiter, skip_line)
            yield parser.finish()


def _spmf_names(text: TextFile) -> dict[str, str] | None:
    """The names that the lines at the top of an SPMF file give to its numbers."""
    blocks: Iterable[bytes] = read_records(TextRange.whole(text), honour_quotes=False)
    names: dict[str, str] | None = None
    for block in blocks:
        if names is None and not block.lstrip().startswith(_SPMF_START):
            return None
        names = names or {}
        lines = _SPMF_LINE.findall(block)
        if not lines:
            break
        names |= {item.decode(): name.decode() for item, name in lines if item}
    return names


class _Parser:
    """Turns blocks of text into one batch, so that they share a dictionary."""

    def __init__(self, capacity_bytes: int, spmf_names: dict[str, str] | None) -> None:
        self._room_bytes = capacity_bytes
        self._spmf_names = spmf_names
        most_tokens = capacity_bytes // 2 + 1
        self._vocabulary = kernels.vocabulary.empty_vocabulary(most_tokens, capacity_bytes)
        self._codes = np.empty(most_tokens, np.uint32)
        self._tokens = 0
        self._line_ends = [np.zeros(1, np.int32)]
        self._edges = self._ends = np.empty(0, np.uint32)

    def has_room(self, block: bytes) -> bool:
        return len(block) <= self._room_bytes

    def add(self, block: bytes, delimiter: str | None, skip_line: bool) -> bool:
        """Returns whether the line to be skipped, the first with an item, is still to come."""
        self._room_bytes -= len(block)
        if self._spmf_names is not None and b"@" in block:
            block = _SPMF_LINE.sub(b"", block)
        if len(self._edges) < len(block) + len(_SLACK):
            size = max(len(block), 2 * BLOCK_BYTES) + len(_SLACK)
            self._edges, self._ends = np.empty(size, np.uint32), np.empty(size, np.uint32)
        text, found = np.frombuffer(bytearray(block) + _SLACK, np.uint8), (self._edges, self._ends)
        if delimiter:
            tokens, lines = kernels.tokens.split_at_delimiter(
                text, len(block), ord(delimiter), *found
            )
        else:
            tokens, lines = kernels.tokens.split_at_spaces(text, len(block), *found)
        if not tokens:
            return skip_line
        ends = self._ends[:lines].view(np.int32)
        skipped = int(ends[ends > 0][0]) if skip_line else 0
        codes = self._codes[self._tokens : self._tokens + tokens - skipped]
        kernels.vocabulary.number_tokens(self._vocabulary, text, self._edges[2 * skipped :], codes)
        self._line_ends.append(np.maximum(ends - skipped, 0) + self._tokens)
        self._tokens += len(codes)
        return False

    def finish(self) -> pa.RecordBatch:
        count, vocabulary = int(self._vocabulary.size[0]), self._vocabulary
        offsets = vocabulary.offsets[: count + 1].copy()
        text = vocabulary.text[: offsets[-1]].tobytes()
        names = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
        baskets = Baskets(np.concatenate(self._line_ends), self._codes[: self._tokens], names)
        if self._spmf_names:
            names = pa.array([self._spmf_names.get(n, n) for n in names.to_pylist()], pa.string())
        if self._spmf_names or not text.isascii():
            names = pc.utf8_trim_whitespace(names)  # of no-break spaces, for example
            baskets = baskets.renamed(pc.if_else(pc.equal(names, ""), None, names))
        return baskets.without_empty().to_batch()
