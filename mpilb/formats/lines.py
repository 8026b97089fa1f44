"""Sources that cut text files into splits at the edges of their records."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.formats.files import InputFile, Paths, find_files
from mpilb.formats.source import Source, Survey
from mpilb.formats.text import Edge, TextFile, TextRange, check_encoding, read_records, scan_quotes
from mpilb.memory import MB

LEAST_SPLIT_BYTES, USUAL_SPLIT_BYTES, _MOST_SPLIT_BYTES = MB, 32 * MB, 128 * MB
_SPLITS_PER_WORKER, _LARGE_SPLITS_PER_WORKER = 6, 24
_COMPRESSION_RATIO = 4

T = TypeVar("T")


def split_bytes(total_bytes: int, workers: int) -> int:
    """Past the usual size they grow only slowly, for a shuffle's sake: each reader opens each."""
    usual = min(total_bytes // (_SPLITS_PER_WORKER * workers), USUAL_SPLIT_BYTES)
    large = min(total_bytes // (_LARGE_SPLITS_PER_WORKER * workers), _MOST_SPLIT_BYTES)
    return max(usual, large, LEAST_SPLIT_BYTES)


def pack(parts: Iterable[tuple[T, int]], target_bytes: int) -> Iterator[tuple[list[T], int]]:
    """Put small parts, such as whole files, together. There is always at least one split."""
    split: list[T] = []
    size_bytes = 0
    for part, weight in parts:
        if split and size_bytes + weight > target_bytes:
            yield split, size_bytes
            split, size_bytes = [], 0
        split.append(part)
        size_bytes += weight
    yield split, size_bytes


def describe(files: Sequence[InputFile]) -> str:
    return files[0].path + (f" and {len(files) - 1} more" if len(files) > 1 else "")


def text_bytes(part: TextRange) -> int:
    """An estimate, where the file is compressed."""
    return (part.stop - part.start) * (_COMPRESSION_RATIO if part.text.file.compressed else 1)


def cut_ranges(text: TextFile, target_bytes: int) -> list[TextRange]:
    size = text.file.size_bytes
    count = max(-(-size // max(target_bytes, LEAST_SPLIT_BYTES)), 1) if text.splittable else 1
    edges = [size * number // count for number in range(count + 1)]
    return [TextRange(text, start, stop) for start, stop in itertools.pairwise(edges)]


class TextSource(Source):
    """A split is a list of ranges: part of a large file, or several small files."""

    def __init__(self, texts: Sequence[TextFile]) -> None:
        self.texts = texts
        self.files = [text.file for text in texts]

    def __getstate__(self) -> dict[str, Any]:
        """Workers get their files with their splits. How they are read is part of the job."""
        dialects = sorted({repr(text[1:]) for text in self.texts})
        return vars(self) | {"texts": [], "files": [], "dialects": dialects}

    def splits(self, workers: int) -> Iterator[tuple[list[TextRange], int]]:
        target = split_bytes(sum(file.size_bytes for file in self.files), workers)
        parts = (part for text in self.texts for part in cut_ranges(text, target))
        return pack(((part, text_bytes(part)) for part in parts), target)

    def survey(self) -> Survey | None:
        return QuoteSurvey(self.splits) if QuoteSurvey.is_needed(self.texts) else None


class QuoteSurvey(Survey):
    """Finds the edges between ranges that lie inside a quoted cell.

    No range can tell by itself, so each is scanned from both states and the results are chained.
    """

    def __init__(self, splits: Callable[[int], Iterable[tuple[list[TextRange], int]]]) -> None:
        self._splits = splits

    @staticmethod
    def is_needed(texts: Iterable[TextFile]) -> bool:
        large = (text for text in texts if text.file.size_bytes > LEAST_SPLIT_BYTES)
        return any(text.delimiter and text.splittable for text in large)

    def splits(self, workers: int) -> Iterable[tuple[Any, int]]:
        return self._splits(workers)

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        for part in split:
            delimiter, file = part.text.delimiter, part.text.file
            if delimiter and part.stop < file.size_bytes:
                states = [False, True]
                for block in read_records(part, honour_quotes=False):
                    after = {
                        state: scan_quotes(block, state, delimiter)[0] for state in set(states)
                    }
                    states = [after[state] for state in states]
                row = {"path": file.path, "start": part.start, "stop": part.stop, "ends": states}
                yield pa.RecordBatch.from_pylist([row])

    def digest(self, findings: pa.Table) -> set[Edge]:
        quoted: set[Edge] = set()
        for row in sorted(findings.to_pylist(), key=lambda row: row["start"]):
            if row["ends"][(row["path"], row["start"]) in quoted]:
                quoted.add((row["path"], row["stop"]))
        return quoted


class Lines(TextSource):
    """The lines of text files that are not empty, in a column named `line`."""

    def __init__(self, inputs: Paths, *, encoding: str | None = None) -> None:
        encoding = check_encoding(encoding)
        super().__init__([TextFile(file, encoding) for file in find_files(inputs)])

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        for block in itertools.chain.from_iterable(map(read_records, split)):
            text = pa.array([block.replace(b"\r", b"\n")]).view(pa.string())
            lines = pc.split_pattern(text, "\n").values
            yield pa.record_batch({"line": lines.filter(pc.not_equal(lines, ""))})
