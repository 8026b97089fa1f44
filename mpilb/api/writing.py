"""The steps that write a job's result as parts, for rank 0 to publish."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mpilb.api.draft import DraftStage
from mpilb.api.program import Running
from mpilb.api.stream import Stream
from mpilb.channels.inputs import UnreadableError
from mpilb.destination import file_checksum, part_path, staging_folder, worth_keeping
from mpilb.dfs.blocks import DEFAULT_BLOCK_BYTES, LostBlockError, chunks_of
from mpilb.errors import InputError, JobError
from mpilb.formats.sink import Sink, Writer
from mpilb.graph import Output, Route
from mpilb.memory import MB, format_size
from mpilb.messages import Shard, Written
from mpilb.unit import Unit

_SPARE_DISK_BYTES = 128 * MB


def add_steps(
    result: Stream,
    output: Output | None,
    sink: Sink,
    advice: str = "",
    most_bytes: int | None = None,
) -> int:
    """Returns the channel to publish. `advice` says how to get a smaller result."""
    draft = result.draft
    channel = draft.add_channel(result.stage, Route.PARTS)
    is_one_file = output is not None and not output.folder
    of_parts = sink.for_joining() if is_one_file else sink
    result.fork.steps.append(_ToParts(channel, of_parts, advice, most_bytes))
    if is_one_file:
        joining = _JoinParts(channel, channel + 1, sink, advice)
        stage = draft.add_stage(DraftStage("write", joining, reads=[channel]))
        channel = draft.add_channel(stage, Route.PARTS)
    if output and output.store:
        draft.add_stage(DraftStage("check", _CheckParts(channel), reads=[channel]))
    return channel


def check_fits_in_memory(size_bytes: int, most_bytes: int | None) -> None:
    if most_bytes is not None and size_bytes > most_bytes:
        raise JobError(
            f"the result has passed {format_size(most_bytes)}, too much to return as a table. "
            "Pass output= to write it to disk."
        )


class _Part:
    """One attempt's file. For the store, it is written to scratch and then cut into blocks."""

    def __init__(self, unit: Unit, channel: int, advice: str) -> None:
        self._unit, self._channel, self._advice = unit, channel, advice
        self._output = output = unit.job.spec.output
        self.path = (
            unit.spill_path() if output.store else part_path(output, channel, unit.run.attempt)
        )

    @contextlib.contextmanager
    def writing(self, size_bytes: int = 0) -> Iterator[None]:
        """A fault of the output's disk ends the job, where one of a worker's own retires it."""
        try:
            with contextlib.nullcontext() if self._output.store else self._on_disk(size_bytes):
                yield
        except (
            pa.ArrowInvalid,
            pa.ArrowNotImplementedError,
            pa.ArrowTypeError,
            UnicodeError,
        ) as error:
            raise InputError(
                f"the format of {self._output.name} cannot hold this result: {error}. "
                "Leave the column out, or write Arrow, which holds every type."
            ) from None

    @contextlib.contextmanager
    def _on_disk(self, size_bytes: int) -> Iterator[None]:
        try:
            disk = shutil.disk_usage(self.path.parent)
            if disk.total and disk.free - size_bytes < min(_SPARE_DISK_BYTES, disk.total // 20):
                text = f"output {self._output.name} is about to fill its disk. {self._advice}"
                raise JobError(text.strip())
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            if isinstance(error, FileNotFoundError):
                cause = "its folder is gone, or is not shared with every worker's host"
            raise JobError(f"cannot write output {self._output.name}: {cause}") from None

    def written(self, rows: int, *, is_last: bool = False) -> Written:
        """A job's last commit is not journalled, so no resume will ask for its checksum."""
        size = self.path.stat().st_size
        sizes = size.to_bytes(8, "little")
        if not self._output.store:
            checksum = b"" if is_last else file_checksum(self.path)
            return Written(self._channel, rows, sizes, checksum=checksum)
        blocks, owner = self._unit.job.blocks(), staging_folder(self._output).name
        stored = tuple(
            blocks.write(owner, chunks_of(self.path, start, min(start + DEFAULT_BLOCK_BYTES, size)))
            for start in range(0, size, DEFAULT_BLOCK_BYTES)
        )
        self.path.unlink()
        return Written(self._channel, rows, sizes, blocks=stored)


@dataclass
class _ToParts:
    channel: int
    sink: Sink
    advice: str
    most_bytes: int | None

    def start(self, unit: Unit) -> Running:
        return _RunningPart(self, _Part(unit, self.channel, self.advice))


@dataclass
class _RunningPart:
    step: _ToParts
    part: _Part
    writer: Writer | None = None
    rows: int = 0
    size_bytes: int = 0

    def push(self, batch: pa.RecordBatch) -> None:
        size_bytes = batch.nbytes
        self.rows += batch.num_rows
        self.size_bytes += size_bytes
        check_fits_in_memory(self.size_bytes, self.step.most_bytes)
        with self.part.writing(size_bytes):
            self.writer = self.writer or self.step.sink.open(self.part.path, batch.schema)
            if batch.num_rows:
                self.writer.write_batch(batch)

    def close(self) -> list[Written]:
        if self.writer is None:
            return []
        with self.part.writing():
            self.writer.close()
            return [self.part.written(self.rows)]


@dataclass
class _JoinParts:
    """The program of the unit that makes one file of the parts."""

    parts: int
    result: int
    sink: Sink
    advice: str

    def run(self, unit: Unit) -> list[Written]:
        shards = worth_keeping(unit.job.inputs.shards(self.parts))
        _require_present(unit, shards)
        paths = [_local_copy(unit, shard) for shard in shards]
        joined = _Part(unit, self.result, self.advice)
        with joined.writing(sum(path.stat().st_size for path in paths)):
            if paths:
                self.sink.join(paths, joined.path)
            else:
                self.sink.open(joined.path, pa.schema([])).close()
            return [joined.written(sum(shard.rows for shard in shards), is_last=True)]


@dataclass
class _CheckParts:
    """The program of the last unit before publishing to the store, whose hosts may have gone."""

    parts: int

    def run(self, unit: Unit) -> list[Written]:
        _require_present(unit, worth_keeping(unit.job.inputs.shards(self.parts)))
        return []


def _require_present(unit: Unit, parts: list[Shard]) -> None:
    output = unit.job.spec.output

    def is_present(part: Shard) -> bool:
        if output.store:
            return all(map(unit.job.blocks().exists, part.blocks))
        return part_path(output, part.channel, part.attempt).exists()

    if gone := [part for part in parts if not is_present(part)]:
        raise UnreadableError(gone)


def _local_copy(unit: Unit, part: Shard) -> Path:
    output = unit.job.spec.output
    if not output.store:
        return part_path(output, part.channel, part.attempt)
    path = unit.spill_path()
    try:
        with path.open("wb") as file:
            for block in part.blocks:
                file.writelines(unit.job.blocks().read(block))
    except LostBlockError:
        raise UnreadableError([part]) from None
    return path
