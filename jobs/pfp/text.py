"""Read text that has one basket a line."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.api import current_unit
from mpilb.arrays.numbering import SLACK, Numbering
from mpilb.formats.files import InputFile
from mpilb.formats.head import DELIMITERS, check_separator, read_head, skipping
from mpilb.formats.lines import TextSource, describe
from mpilb.formats.text import (
    BLOCK_BYTES,
    TextFile,
    TextRange,
    check_delimiter,
    check_encoding,
    read_records,
)
from mpilb.jobs.pfp.baskets import Baskets, tidy
from mpilb.jobs.pfp.misfits import check_baskets, check_top
from mpilb.memory import MB

if TYPE_CHECKING:
    from mpilb.jobs.pfp.layouts import Layout

_FILES_CHECKED = 20
_MOST_BATCH_BYTES = 34 * MB
_WORKING_FACTOR = 24  # text in which no name repeats takes this many times its size to count
_SPMF_START = (b"@CONVERTED_FROM_TEXT", b"@ITEM=")
_SPMF_LINE = re.compile(rb"^@(?:ITEM=([^=\s]+)=([^\r\n]*)|[^\r\n]*)", re.MULTILINE)


class BasketLines(TextSource):
    def __init__(self, files: Sequence[InputFile], options: "Layout") -> None:
        super().__init__(
            [_text_of(file, options, number < _FILES_CHECKED) for number, file in enumerate(files)]
        )
        self.description = describe(files)

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        room_bytes = current_unit().free_bytes() // _WORKING_FACTOR
        batch_bytes = min(max(room_bytes, MB), _MOST_BATCH_BYTES)
        for names, parts in itertools.groupby(split, lambda part: _spmf_names(part.text)):
            parser = _Parser(batch_bytes, names)
            for part in parts:
                for block in read_records(part, *surveyed):
                    if not parser.has_room(block):
                        yield parser.finish()
                        parser = _Parser(max(batch_bytes, len(block)), names)
                    parser.add(block, part.text)
            yield parser.finish()


def _text_of(file: InputFile, options: "Layout", check: bool) -> TextFile:
    delimiter = check_delimiter(options.get("delimiter"))
    encoding = check_encoding(options.get("encoding"))
    text = TextFile(file, encoding, delimiter or DELIMITERS.get(file.suffix))
    text = skipping(text, options.get("skip_lines") or 0)
    has_header, check = bool(options.get("header")), check and not options.get("layout")
    head = read_head(text) if has_header or check else []
    if check and head and not head[0].text.lstrip().encode().startswith(_SPMF_START):
        if delimiter is None:
            check_separator(text, head, has_header=False)
        check_baskets(text, head, has_header=has_header)
        check_top(text, head, has_header=has_header)
    return text._replace(skip_bytes=head[0].end) if has_header and head else text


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
        self._items = Numbering(most_tokens, most_tokens, capacity_bytes)
        self._line_ends = [np.zeros(1, np.int32)]
        self._edges = self._ends = np.empty(0, np.uint32)

    def has_room(self, block: bytes) -> bool:
        return len(block) <= self._room_bytes

    def add(self, block: bytes, source: TextFile) -> None:
        self._room_bytes -= len(block)
        if self._spmf_names is not None and b"@" in block:
            block = _SPMF_LINE.sub(b"", block)
        if len(self._edges) < len(block) + len(SLACK):
            size = max(len(block), 2 * BLOCK_BYTES) + len(SLACK)
            self._edges, self._ends = np.empty(size, np.uint32), np.empty(size, np.uint32)
        text, found = np.frombuffer(bytearray(block) + SLACK, np.uint8), (self._edges, self._ends)
        if source.delimiter:
            tokens, lines = kernels.tokens.split_at_delimiter(
                text, len(block), ord(source.delimiter), *found
            )
        else:
            tokens, lines = kernels.tokens.split_at_spaces(text, len(block), *found)
        self._line_ends.append(self._ends[:lines].view(np.int32) + self._items.count)
        self._items.add(text, self._edges[: 2 * tokens])

    def finish(self) -> pa.RecordBatch:
        codes, names = self._items.finish()
        baskets = Baskets(np.concatenate(self._line_ends), codes.to_numpy().view(np.uint32), names)
        if self._spmf_names:
            names = pa.array([self._spmf_names.get(n, n) for n in names.to_pylist()], pa.string())
        if self._spmf_names or not pc.all(pc.string_is_ascii(names), min_count=0).as_py():
            baskets = baskets.renamed(tidy(names))  # of no-break spaces, for example
        return baskets.without_empty().to_batch()
