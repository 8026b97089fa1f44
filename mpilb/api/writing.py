"""The steps that write a job's result into the staging folder."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mpilb.api.program import Running
from mpilb.channels.inputs import UnreadableError
from mpilb.errors import JobError
from mpilb.formats.sink import Sink, Writer
from mpilb.memory import MB, format_size
from mpilb.messages import Written
from mpilb.staging import part_path, worth_keeping
from mpilb.unit import Fold, Unit

_SPARE_DISK_BYTES = 128 * MB


@dataclass
class ToParts:
    """Writes one part for each attempt. `advice` says how to get a smaller result."""

    channel: int
    sink: Sink
    advice: str
    most_bytes: int | None

    def start(self, unit: Unit) -> Running:
        return _RunningPart(self, unit)


class _RunningPart:
    def __init__(self, step: ToParts, unit: Unit) -> None:
        self._step, self._unit = step, unit
        self._path = part_path(unit.job.spec.output, step.channel, unit.run.attempt)
        self._writer: Writer | None = None
        self._rows = self._size_bytes = 0

    def push(self, batch: pa.RecordBatch) -> None:
        self._rows += batch.num_rows
        self._size_bytes += batch.nbytes
        check_fits_in_memory(self._size_bytes, self._step.most_bytes)
        with _writing(self._unit):
            _check_disk(self._path.parent, batch.nbytes, self._step.advice)
            self._writer = self._writer or self._step.sink.open(self._path, batch.schema)
            if batch.num_rows:
                self._writer.write_batch(batch)

    def close(self) -> list[Written]:
        if self._writer is None:
            return []
        with _writing(self._unit):
            self._writer.close()
            return [_written(self._step.channel, self._rows, self._path)]


@dataclass
class JoinParts:
    """The program of the last unit, which makes one file of the parts."""

    parts: int
    result: int
    sink: Sink
    advice: str

    def run(self, unit: Unit) -> list[Written]:
        output = unit.job.spec.output
        shards = worth_keeping(unit.job.inputs.shards(self.parts))
        paths = [part_path(output, self.parts, shard.attempt) for shard in shards]
        gone = [shard for shard, path in zip(shards, paths, strict=True) if not path.exists()]
        if gone:
            raise UnreadableError(gone)
        target = part_path(output, self.result, unit.run.attempt)
        with _writing(unit):
            _check_disk(target.parent, sum(path.stat().st_size for path in paths), self.advice)
            if paths:
                self.sink.join(paths, target)
            else:
                self.sink.open(target, pa.schema([])).close()
            return [_written(self.result, sum(shard.rows for shard in shards), target)]

    def new_fold(self) -> Fold:
        raise NotImplementedError


def check_fits_in_memory(size_bytes: int, most_bytes: int | None) -> None:
    if most_bytes is not None and size_bytes > most_bytes:
        raise JobError(
            f"the result has passed {format_size(most_bytes)}, too much to return as a table. "
            "Pass output= to write it to disk."
        )


def _check_disk(folder: Path, size_bytes: int, advice: str) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free - size_bytes < min(_SPARE_DISK_BYTES, disk.total // 20):
        raise JobError(f"the output is about to fill the disk of {folder.parent}. {advice}".strip())


def _written(channel: int, rows: int, path: Path) -> Written:
    return Written(channel, rows, path.stat().st_size.to_bytes(8, "little"))


@contextlib.contextmanager
def _writing(unit: Unit) -> Iterator[None]:
    """A fault of the output's disk ends the job, where one of scratch only retires a worker."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        if isinstance(error, FileNotFoundError):
            cause = "its folder is gone, or is not shared with every worker's host"
        raise JobError(f"cannot write output {unit.job.spec.output.path}: {cause}") from None
