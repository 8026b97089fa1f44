"""The first records of a text file, and the signs in them that it is being misread."""

import csv
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpilb.formats.text import MOST_RECORD_BYTES, TextFile, TextRange, read_records

DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}

_HEAD_RECORDS, _HEAD_BYTES = 200, 1 << 16
_TITLE_RECORDS = 10
_SEPARATORS = ";\t|,"
_QUOTED = re.compile(r'"[^"]*"')


class Record(NamedTuple):
    cells: list[str]
    line: int  # where it starts, from 1
    end: int  # in bytes of clean text
    text: str

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def skipping(text: TextFile, lines: int) -> TextFile:
    """The file without its first lines."""
    return text._replace(skip_bytes=sum(map(len, itertools.islice(_lines(text), lines))))


def read_head(text: TextFile) -> list[Record]:
    """Some records that are not blank. This needs no kernel, so the launcher can do it."""
    head: list[Record] = []
    for record in _records(text):
        if record.filled:
            head.append(record)
            long_enough = record.end - head[0].end > _HEAD_BYTES and len(head) > _TITLE_RECORDS
            if len(head) == _HEAD_RECORDS or long_enough or record.end > MOST_RECORD_BYTES:
                break
    return head


def find_line(text: TextFile, line: bytes) -> int | None:
    """The number of the first line that is this one."""
    numbered = enumerate(_lines(text), 1)
    return next((number for number, each in numbered if each.rstrip(b"\r\n") == line), None)


def _lines(text: TextFile) -> Iterator[bytes]:
    """From the very top."""
    for block in read_records(TextRange.whole(text._replace(skip_bytes=0)), honour_quotes=False):
        yield from block.splitlines(keepends=True)


def _records(text: TextFile) -> Iterator[Record]:
    lines, start, number = _lines(text), 0, 1
    while start < text.skip_bytes:
        start, number = start + len(next(lines)), number + 1
    taken: list[bytes] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.decode()

    csv.field_size_limit(max(csv.field_size_limit(), MOST_RECORD_BYTES))
    try:
        for cells in (
            csv.reader(noted(), delimiter=text.delimiter, skipinitialspace=text.delimiter != " ")
            if text.delimiter
            else map(str.split, noted())
        ):
            record = b"".join(taken)
            yield Record(cells, number, start + len(record), record.decode())
            start, number = start + len(record), number + len(taken)
            taken.clear()
    except csv.Error:
        raise text.error_in_line(number, "a quote is never closed") from None


def check_separator(text: TextFile, head: Sequence[Record], *, has_header: bool) -> None:
    """Refuse a file whose lines plainly have another separator than the one that is assumed."""
    lines = [_QUOTED.sub("", record.text) for record in head]
    others = [each for each in _SEPARATORS if each != text.delimiter]
    best = max(others, key=lambda separator: _lines_with(lines, separator))
    if lines and _separates(best, text.delimiter, lines, has_header):
        number = next(record.line for record, line in zip(head, lines, strict=True) if best in line)
        raise text.error_in_line(
            number,
            f"the cells seem to be separated by {best!r}. Add --delimiter {_spell(best)}, "
            f"or --delimiter {_spell(text.delimiter)} if they are not.",
        )


def _separates(other: str, own: str | None, lines: Sequence[str], has_header: bool) -> bool:
    share = _lines_with(lines, other) / len(lines)
    if lines[0].strip() == f"sep={other}":  # as Excel may write
        return True
    if own is None and other == "\t":
        # Tabs are white space, so they matter only where the names between them hold spaces.
        cells = (cell for line in lines if other in line for cell in line.split(other))
        return share >= 0.5 and any(" " in cell.strip() for cell in cells)
    if own and has_header:
        header = next((line for line in lines[:_TITLE_RECORDS] if own in line or other in line), "")
        if own in header:  # as part of a name, if the rows below do not have it too
            below = lines[lines.index(header) :]
            return other in header and _is_even(below, other) and not _is_even(below, own)
        return share > 0.5 and other in header
    if share == 1 and _is_even(lines, other) and not _is_even(lines, own):
        return True
    return share >= 0.25 and _lines_with(lines, other) > (_lines_with(lines, own) if own else 1)


def _lines_with(lines: Sequence[str], separator: str) -> int:
    return sum(separator in line for line in lines)


def check_title(text: TextFile, head: Sequence[Record]) -> None:
    """Refuse a table whose first line has far fewer cells than those below."""
    top = head[:_TITLE_RECORDS]
    widest = max((len(record.filled) for record in top), default=0)
    header = next((record for record in top if 2 * len(record.filled) > widest), None)
    if header and header is not head[0] and head[0].cells[0].strip():
        raise text.error_in_line(
            head[0].line,
            f"this seems to be a title, and line {header.line} the header. "
            f"Add --skip-lines {header.line - 1}, or --skip-lines 0 if this is the header.",
        )


def _is_even(lines: Sequence[str], separator: str | None) -> bool:
    return len({line.count(separator or " ") for line in lines}) == 1


def _spell(separator: str | None) -> str:
    return "tab" if separator == "\t" else shlex.quote(separator or " ")
