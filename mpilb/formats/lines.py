"""Sources that cut text files into splits at the edges of their records."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.formats.files import Paths, find_files
from mpilb.formats.source import Source, Survey
from mpilb.formats.text import Edge, TextFile, TextRange, check_encoding, read_records, scan_quotes
from mpilb.memory import MB

LEAST_SPLIT_BYTES, MOST_SPLIT_BYTES = MB, 32 * MB
_SPLITS_PER_WORKER = 6
_COMPRESSION_RATIO = 4


class TextSource(Source):
    """A split is a list of ranges: part of a large file, or several small files."""

    def __init__(self, texts: Sequence[TextFile]) -> None:
        self.texts = texts
        self.files = [text.file for text in texts]

    def splits(self, workers: int) -> Iterator[tuple[list[TextRange], int]]:
        share = sum(file.size_bytes for file in self.files) // (_SPLITS_PER_WORKER * workers)
        target = min(max(share, LEAST_SPLIT_BYTES), MOST_SPLIT_BYTES)
        ranges: list[TextRange] = []
        size_bytes = 0
        for part in (part for text in self.texts for part in _ranges(text, target)):
            weight = (part.stop - part.start) * (_COMPRESSION_RATIO**part.text.file.compressed)
            if ranges and size_bytes + weight > target:
                yield ranges, size_bytes
                ranges, size_bytes = [], 0
            ranges.append(part)
            size_bytes += weight
        yield ranges, size_bytes

    def survey(self) -> Survey | None:
        large = (text for text in self.texts if text.file.size_bytes > LEAST_SPLIT_BYTES)
        needed = any(text.delimiter and text.splittable for text in large)
        return QuoteSurvey(self) if needed else None


def _ranges(text: TextFile, target_bytes: int) -> list[TextRange]:
    size = text.file.size_bytes
    count = max(-(-size // target_bytes), 1) if text.splittable else 1
    edges = [size * number // count for number in range(count + 1)]
    return [TextRange(text, start, stop) for start, stop in itertools.pairwise(edges)]


class QuoteSurvey(Survey):
    """Finds the edges between ranges that lie inside a quoted cell.

    No range can tell by itself, so each is scanned from both states and the results are chained.
    """

    def __init__(self, source: TextSource) -> None:
        self._source = source

    def splits(self, workers: int) -> Iterable[tuple[Any, int]]:
        return self._source.splits(workers)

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
