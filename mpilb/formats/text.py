"""Text files as blocks of whole records, in clean UTF-8.

A record is a line. In a file with a delimiter, a line break inside quotes does not end it.
"""

import codecs
import io
import re
from collections.abc import Collection, Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.errors import InputError
from mpilb.formats.files import READ_ERRORS, InputFile
from mpilb.memory import MB

BLOCK_BYTES = 256 * 1024
MOST_RECORD_BYTES = 16 * MB

_BREAK = re.compile(rb"[\r\n]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_HEAD_BYTES = 4096
_MOST_SKIPPED_BYTES = 256 * 1024
_SIGNATURES = {
    b"\x1f\x8b": "It is compressed with gzip, so its name has to end in .gz.",
    b"PK\x03\x04": "It is a zip archive or a workbook. Unpack it, or save it as CSV.",
    codecs.BOM_UTF16_LE: "If it is UTF-16, add --encoding utf-16.",
    codecs.BOM_UTF16_BE: "If it is UTF-16, add --encoding utf-16.",
}


class TextFile(NamedTuple):
    file: InputFile
    encoding: str | None = None  # None for UTF-8
    delimiter: str | None = None
    skip_bytes: int = 0  # of clean text, such as a header

    @property
    def splittable(self) -> bool:
        in_first_range = self.skip_bytes <= _MOST_SKIPPED_BYTES
        return not self.file.compressed and self.encoding is None and in_first_range

    def open(self) -> IO[bytes]:
        stream = self.file.open()
        if self.encoding is None:
            return stream
        recoded = pa.transcoding_input_stream(pa.input_stream(stream, None), self.encoding, "utf-8")
        return io.BufferedReader(recoded)

    def error(self, offset: int, cause: str) -> InputError:
        """Finds the line of a byte, which is worth a second read only now."""
        lines = 1
        with self.open() as stream:
            while offset > 0 and (block := stream.read(min(offset, BLOCK_BYTES))):
                lines, offset = lines + block.count(b"\n"), offset - len(block)
        return self.error_in_line(lines, cause)

    def error_in_line(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.file.path}, line {number}: {cause}")


class TextRange(NamedTuple):
    """The records that start after the first line break from `start` on, up to that of `stop`."""

    text: TextFile
    start: int
    stop: int

    @property
    def file(self) -> InputFile:
        return self.text.file

    @classmethod
    def whole(cls, text: TextFile) -> "TextRange":
        return cls(text, 0, text.file.size_bytes)


Edge = tuple[str, int]
"""A path, and an offset at which two ranges meet."""


def check_encoding(encoding: str | None) -> str | None:
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    return None if name in ("utf-8", "utf-8-sig") else name


def check_delimiter(delimiter: str | None) -> str | None:
    delimiter = {"\\t": "\t", "tab": "\t"}.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
        raise InputError(f"--delimiter must be one ASCII character or 'tab', not {delimiter!r}")
    return delimiter


def read_records(
    part: TextRange, quoted_edges: Collection[Edge] = (), *, honour_quotes: bool = True
) -> Iterator[bytes]:
    """Blocks that each end with a line break."""
    text = part.text
    offset, skip_bytes = 0, 0 if part.start else text.skip_bytes
    try:
        with text.open() as stream:
            size = None
            if text.splittable:
                stop = _record_start(stream, text, part.stop, quoted_edges)
                offset = stream.seek(_record_start(stream, text, part.start, quoted_edges))
                size = stop - offset
            delimiter = text.delimiter if honour_quotes else None
            for block in _whole_records(_chunks(stream, size), delimiter):
                clean = _clean(block, text, offset)
                if skip_bytes < len(clean):
                    yield clean[skip_bytes:]
                skip_bytes = max(skip_bytes - len(clean), 0)
                offset += len(block)
    except _RecordError as error:
        raise text.error(offset, str(error)) from None
    except UnicodeError as error:
        raise InputError(f"{text.file.path} is not {text.encoding} text: {error}") from None
    except READ_ERRORS as error:
        raise text.file.unreadable(error) from None


def scan_quotes(block: bytes, quoted: bool, delimiter: str) -> tuple[bool, int, int]:
    """For a block of whole lines: whether it ends inside quotes, and where its first and last
    records end, or 0 if none does."""
    if b'"' not in block:
        first = _BREAK.search(block)
        return (True, 0, 0) if quoted or not first else (False, first.end(), len(block))
    tokens = kernels.tokens
    start = tokens.QUOTED if quoted else tokens.LINE_START
    state, first_end, last_end = tokens.scan_quotes(
        np.frombuffer(block.replace(b"\0", b" "), np.uint8), start, ord(delimiter)
    )
    return state == tokens.QUOTED, first_end, last_end


class _RecordError(Exception):
    pass


def _chunks(stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    while chunk := stream.read(BLOCK_BYTES if size is None else min(BLOCK_BYTES, size)):
        size = None if size is None else size - len(chunk)
        yield chunk


def _ending_in_break(chunks: Iterable[bytes]) -> Iterator[bytes]:
    chunk = b"\n"
    for chunk in chunks:
        yield chunk
    if not chunk.endswith(b"\n"):
        yield b"\n"


def _whole_records(chunks: Iterable[bytes], delimiter: str | None) -> Iterator[bytes]:
    lines: list[bytes] = []  # which end inside quotes
    rest: list[bytes] = []  # of a line
    for chunk in _ending_in_break(chunks):
        cut = chunk.rfind(b"\n") + 1
        cut = max(cut, chunk.rfind(b"\r", cut, -1) + 1)  # The last may be half of a CRLF.
        if cut:
            block, rest = b"".join([*rest, memoryview(chunk)[:cut]]), []
            end = len(block)
            if delimiter:
                unmarked = block if lines else block.removeprefix(codecs.BOM_UTF8)
                last_end = scan_quotes(unmarked, bool(lines), delimiter)[2]
                end = last_end and last_end + len(block) - len(unmarked)
            if end:
                yield b"".join([*lines, block[:end]])
                lines = []
            if end < len(block):
                lines.append(block[end:])
        rest.append(chunk[cut:])
        if sum(map(len, lines + rest)) > MOST_RECORD_BYTES:
            kind = "a quote is not closed within" if lines else "the line is longer than"
            raise _RecordError(f"{kind} the limit of {MOST_RECORD_BYTES // MB} MiB")
    if lines:
        raise _RecordError("a quote is never closed")


def _record_start(
    stream: IO[bytes], text: TextFile, edge: int, quoted_edges: Collection[Edge]
) -> int:
    """Where the first record after an edge starts."""
    if edge in (0, text.file.size_bytes):
        return edge
    offset = stream.seek(edge)
    for chunk in _chunks(stream, MOST_RECORD_BYTES + BLOCK_BYTES):
        if line_break := _BREAK.search(chunk):
            offset += line_break.end()
            break
        offset += len(chunk)
    if text.delimiter and (text.file.path, edge) in quoted_edges:
        stream.seek(offset)
        for block in _whole_records(_chunks(stream, MOST_RECORD_BYTES + BLOCK_BYTES), None):
            first_end = scan_quotes(block, True, text.delimiter)[1]
            offset += first_end or len(block)
            if first_end:
                break
    stream.seek(offset - 1)
    return min(offset + (stream.read(2) == b"\r\n"), text.file.size_bytes)


def _clean(block: bytes, text: TextFile, offset: int) -> bytes:
    if offset == 0:
        hint = next((hint for mark, hint in _SIGNATURES.items() if block.startswith(mark)), "")
        if hint or _CONTROL.search(block, 0, _HEAD_BYTES):
            raise InputError(f"{text.file.path} is not a UTF-8 text file. {hint}".strip())
    if not block.isascii():
        try:
            block.decode()
        except UnicodeDecodeError as error:
            cause = f"byte 0x{block[error.start]:02x} is not UTF-8"
            advice = "Name the file's encoding, such as --encoding cp1252."
            raise text.error(offset + error.start, f"{cause}. {advice}") from None
        # Files that were joined with `cat` have byte-order marks on later lines too.
        if codecs.BOM_UTF8[:1] in block:  # One byte is much quicker to look for.
            block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return block.replace(b"\0", b"") if b"\0" in block else block
