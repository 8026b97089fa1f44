"""A job: where its rows come from, and how it is run."""

import contextlib
import contextvars
import os
import pickle
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import psutil
import pyarrow as pa

from mpilb.allocation import allowed_memory_bytes
from mpilb.api import writing
from mpilb.api.access import StoreAccess
from mpilb.api.draft import Draft
from mpilb.api.generated import Generated
from mpilb.api.identity import check_same
from mpilb.api.options import (
    TABLE_SINKS,
    Options,
    check_options,
    check_targets,
    choose_output,
    with_imposed,
)
from mpilb.api.program import PieceArgument
from mpilb.api.stream import Stream, start_stage
from mpilb.api.tasks import Task, Tasks, task_results
from mpilb.destination import open_destination, staging_folder
from mpilb.display import Display
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow
from mpilb.formats.sink import Sink
from mpilb.formats.source import Source
from mpilb.graph import Balance, Identity, Output, Plan
from mpilb.journal import read_header
from mpilb.launch.cluster import Cluster, memory_share
from mpilb.launch.world import join_world
from mpilb.memory import parse_size
from mpilb.messages import JobSpec, Notice, Progress, WorkerInfo
from mpilb.operators.top import Top, first_rows
from mpilb.report.records import record_paths, write_records

Result: TypeAlias = pa.Table | dict[str, Any]
"""The rows, or the summary where they went to an `output`."""


class Job:
    """Describe the work with `read` and the methods of `Stream`, and then `run` it, once."""

    def __init__(self, **options: Unpack[Options]) -> None:
        join_world()
        options = with_imposed(options)
        check_options(options)
        self.options = options
        self.display = options.get("display") or Display()
        self.store = StoreAccess(options.get("store"), self._on_worker)
        self.draft = Draft()
        self.summary: dict[str, Any] = {}
        self.reports: list[Any] = []
        """What its units have passed to `Unit.report`, once the job has run."""
        self._has_run = False
        self._most_bytes: int | None = None
        self._closing = contextlib.ExitStack()
        self._closing.callback(self.store.close)

    @cached_property
    def cluster(self) -> Cluster:
        """The given one, or one that starts now and ends with the job."""
        given = self.options.get("cluster")
        return given or self._closing.enter_context(Cluster(self.options.get("workers")))

    @property
    def workers(self) -> list[WorkerInfo]:
        return self.cluster.workers(self._observe)

    def resources(self) -> tuple[int, int]:
        """The workers and their memory, to shape the graph by. On a resume, the first run's."""
        name = self.options.get("output")
        if name and self.options.get("resume"):
            output = choose_output(name, self.options, TABLE_SINKS)[0]
            if earlier := read_header(staging_folder(output)):
                return earlier.plan.workers, earlier.plan.memory_bytes
        return len(self.workers), self._memory_bytes()

    def close(self) -> None:
        """End what the job has started, if it is not going to run after all."""
        self._closing.close()

    def read(self, source: Source) -> Stream:
        """Start a stage with one unit for each of the source's splits."""
        survey = source.survey()
        surveyed = [self.read(survey).named("survey").broadcast(survey.digest)] if survey else []
        stream = start_stage(self.draft, "read", source.read, *surveyed, first=[PieceArgument()])
        stream.stage.source = source
        return stream

    def generate(self, function: Callable[[int], Any], splits: int) -> Stream:
        """Start a stage whose units each return or yield `function(number)`, from 0 on."""
        return self.read(Generated(function, splits)).named("generate")

    def run(
        self,
        result: Stream,
        *,
        strongest: Sequence[str] = (),
        advice: str = "",
        sinks: Sequence[Sink] = TABLE_SINKS,
    ) -> Result:
        """Write the stream to the `output` and return the summary, or else return it as a table.

        A preview shows the rows with the largest values in the `strongest` columns. `advice` tells
        a user whose disk is about to fill how to get less.
        """
        started_s = time.monotonic()
        if self._has_run or not isinstance(result, Stream) or result.draft is not self.draft:
            raise InputError("a job runs once, on a stream of its own")
        self._has_run = True
        with self._closing:
            output, sink, records = self._targets(sinks)
            preview_rows = None if output else self.display.preview_rows
            if preview_rows:
                result = result.combine(partial(Top, preview_rows, strongest))
            if not output:
                free_bytes = min(psutil.virtual_memory().available, allowed_memory_bytes())
                self._most_bytes = free_bytes // 2
            channel = writing.add_steps(result, output, sink, advice, self._most_bytes)
            self.draft.check()
            target = output or self._temporary_output()
            summary = self.cluster.run(self._spec(channel, target), self._observe)
            table = None if output else self._read_table(target)
        self.reports = [pickle.loads(report) for report in summary.pop("reports")]
        trace = summary.pop("trace")
        summary = self.summary = {"seconds": round(time.monotonic() - started_s, 3), **summary}
        write_records(records, summary, trace, self.display.notice)
        self.display.finished(summary)
        if table is None:
            return summary
        return first_rows(table, preview_rows, strongest) if preview_rows else table

    def run_tasks(self, name: str, tasks: Sequence[Task]) -> list[Any]:
        """In place of `run`: make calls on the workers, and return their small results."""
        with self._closing:
            if not tasks:
                return []
            channel = writing.add_steps(self.read(Tasks(tasks)).named(name), None, Arrow())
            spec = self._spec(channel, self._temporary_output(shared=False))
            return task_results(self.cluster.run(spec, self._observe)["reports"])

    def _on_worker(self, call: Callable[[], Any]) -> Any:
        def side_job() -> Any:
            job = Job(cluster=self.cluster)
            job.store.borrow(self.store.open())
            return job.run_tasks("look", [Task(call)])[0]

        return contextvars.copy_context().run(side_job)

    def _targets(self, sinks: Sequence[Sink]) -> tuple[Output | None, Sink, dict[str, Path]]:
        name, records = self.options.get("output"), record_paths(self.options)
        output, sink = choose_output(name, self.options, sinks) if name else (None, Arrow())
        check_targets(output, list(records.values()), self.draft.files)
        if output:
            if output.store:
                self.store.open(create=True)
            header = read_header(staging_folder(output)) if self.options.get("resume") else None
            with open_destination(output) as destination:
                if not (header and header.stamp and header.stamp == destination.stamp()):
                    destination.check()
        return output, sink, records

    def _spec(self, result: int, output: Output) -> JobSpec:
        """A resumed job keeps its first run's plan, so that it makes the same choices."""
        options, cluster, workers = self.options, self.cluster, self.workers
        memory_bytes, scratch = self._memory_bytes(), options.get("scratch") or cluster.scratch
        inputs = {file.path: (file.size_bytes, file.modified_ns) for file in self.draft.files}
        identity = Identity(self.draft.digest(options.get("partitions"), output.suffix), inputs)
        earlier = read_header(staging_folder(output)) if options.get("resume") else None
        if earlier:
            check_same(earlier.identity, identity)
        graph = self.draft.compile(earlier.plan.workers if earlier else len(workers), result)
        input_bytes = sum(split.size_bytes for stage in graph.stages for split in stage.splits)
        plan = Plan(len(workers), memory_bytes, input_bytes, options.get("partitions"))
        names = self.store.names
        return JobSpec(
            identity=identity,
            graph=graph,
            plan=earlier.plan if earlier else plan,
            output=output,
            balance=Balance(options.get("balance", "dynamic")),
            memory_bytes=memory_bytes,
            scratch=os.path.abspath(os.path.expanduser(scratch)) if scratch else None,
            import_path=[os.path.abspath(entry) for entry in sys.path],
            block_root=str(names.block_root) if names else None,
            stored_files=self.store.blocks.files if names else {},
            resume=earlier is not None,
        )

    def _memory_bytes(self) -> int:
        memory = self.options.get("memory") or self.cluster.memory
        return parse_size(memory, "--memory") if memory else memory_share(self.workers)

    @property
    def _is_local(self) -> bool:
        return all(worker.host == socket.gethostname() for worker in self.workers)

    def _temporary_output(self, *, shared: bool = True) -> Output:
        """Workers on other hosts are expected to share the current folder."""
        place = os.getcwd() if shared and not self._is_local else None
        folder = tempfile.TemporaryDirectory(prefix=".mpilb-", dir=place)
        path = os.path.join(self._closing.enter_context(folder), "result")
        return Output(path, ".arrow", folder=True, overwrite=False)

    def _read_table(self, output: Output) -> pa.Table:
        """A mapping outlasts its file's name and takes no copy, but NFS would keep the folder."""
        parts = sorted(Path(output.path).glob("part-*"))
        writing.check_fits_in_memory(sum(part.stat().st_size for part in parts), self._most_bytes)
        tables = []
        for part in parts:
            with (pa.memory_map if self._is_local else pa.OSFile)(str(part)) as file:
                tables.append(pa.ipc.open_file(file).read_all())
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})

    def _observe(self, message: Progress | Notice) -> None:
        if isinstance(message, Notice):
            self.display.notice(message.text)
        else:
            writing.check_fits_in_memory(message.output_bytes, self._most_bytes)
            self.display.progress(message.stages)
