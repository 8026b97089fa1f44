"""A job: where its rows come from, and how it is run."""

import contextlib
import json
import os
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import psutil
import pyarrow as pa

from mpilb.allocation import allowed_memory_bytes
from mpilb.api import writing
from mpilb.api.draft import Draft, DraftStage
from mpilb.api.options import TABLE_SINKS, Options, check_options, check_targets, choose_output
from mpilb.api.program import PieceArgument
from mpilb.api.stream import Stream, start_stage
from mpilb.display import Display
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow
from mpilb.formats.sink import Sink
from mpilb.formats.source import Source
from mpilb.graph import Balance, Output, Plan, Route
from mpilb.launch.cluster import Cluster, memory_share
from mpilb.launch.world import join_world
from mpilb.memory import parse_size
from mpilb.messages import JobSpec, Notice, Progress
from mpilb.operators.top import Top, first_rows

Result: TypeAlias = pa.Table | dict[str, Any]
"""The rows, or the summary where they went to an `output`."""


class Job:
    """Describe the work with `read` and the methods of `Stream`, and then `run` it, once."""

    def __init__(self, **options: Unpack[Options]) -> None:
        join_world()
        check_options(options)
        self.options = options
        self.display = options.get("display") or Display()
        self._draft = Draft()
        self._has_run = False
        self._most_bytes: int | None = None

    def read(self, source: Source) -> Stream:
        """Start a stage with one unit for each of the source's splits."""
        survey = source.survey()
        surveyed = [self.read(survey).named("survey").broadcast(survey.digest)] if survey else []
        stream = start_stage(self._draft, "read", source.read, *surveyed, first=[PieceArgument()])
        stream.stage.source = source
        return stream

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
        if self._has_run or result.draft is not self._draft:
            raise InputError("a job runs once, on a stream of its own")
        self._has_run = True
        name, summary_name = self.options.get("output"), self.options.get("summary")
        output, sink = choose_output(name, self.options, sinks) if name else (None, Arrow())
        reports = [Path(summary_name).expanduser().resolve()] if summary_name else []
        check_targets(output, reports, [f for source in self._draft.sources for f in source.files])
        preview_rows = None if output else self.display.preview_rows
        if preview_rows:
            result = result.combine(partial(Top, preview_rows, strongest))
        if not output:
            self._most_bytes = min(psutil.virtual_memory().available, allowed_memory_bytes()) // 2
        channel = self._write(result, sink, advice, join=bool(output and not output.folder))
        self._draft.check()

        with contextlib.ExitStack() as stack:
            cluster = self.options.get("cluster")
            cluster = cluster or stack.enter_context(Cluster(self.options.get("workers")))
            target = output or self._temporary_output(cluster, stack)
            summary = cluster.run(self._spec(cluster, channel, target), self._observe)
            table = None if output else self._read_table(target)
        summary = {"seconds": round(time.monotonic() - started_s, 3), **summary}
        for report in reports:
            report.parent.mkdir(parents=True, exist_ok=True)
            report.write_text(json.dumps(summary, indent=2) + "\n")
        self.display.finished(summary)
        if table is None:
            return summary
        return first_rows(table, preview_rows, strongest) if preview_rows else table

    def _write(self, result: Stream, sink: Sink, advice: str, *, join: bool) -> int:
        parts = self._draft.add_channel(result.stage, Route.PARTS)
        result.fork.steps.append(writing.ToParts(parts, sink, advice, self._most_bytes))
        if not join:
            return parts
        joining = writing.JoinParts(parts, parts + 1, sink, advice)
        stage = self._draft.add_stage(DraftStage("write", joining, reads=[parts]))
        return self._draft.add_channel(stage, Route.PARTS)

    def _spec(self, cluster: Cluster, result: int, output: Output) -> JobSpec:
        options, workers = self.options, cluster.workers(self._observe)
        memory, scratch = options.get("memory") or cluster.memory, self._scratch(cluster)
        memory_bytes = parse_size(memory, "--memory") if memory else memory_share(workers)
        graph = self._draft.compile(len(workers), result)
        input_bytes = sum(split.size_bytes for stage in graph.stages for split in stage.splits)
        return JobSpec(
            token=secrets.token_hex(8),
            graph=graph,
            plan=Plan(len(workers), memory_bytes, input_bytes, options.get("partitions")),
            output=output,
            balance=Balance(options.get("balance", "dynamic")),
            memory_bytes=memory_bytes,
            scratch=scratch,
            import_path=[os.path.abspath(entry) for entry in sys.path],
        )

    def _scratch(self, cluster: Cluster) -> str | None:
        scratch = self.options.get("scratch") or cluster.scratch
        return os.path.abspath(os.path.expanduser(scratch)) if scratch else None

    def _temporary_output(self, cluster: Cluster, stack: contextlib.ExitStack) -> Output:
        """Workers on other hosts are expected to share the current folder."""
        here = all(w.host == socket.gethostname() for w in cluster.workers(self._observe))
        folder = tempfile.TemporaryDirectory(prefix=".mpilb-", dir=None if here else os.getcwd())
        path = os.path.join(stack.enter_context(folder), "result")
        return Output(path, ".arrow", folder=True, overwrite=False)

    def _read_table(self, output: Output) -> pa.Table:
        parts = sorted(Path(output.path).glob("part-*"))
        writing.check_fits_in_memory(sum(part.stat().st_size for part in parts), self._most_bytes)
        tables = [pa.ipc.open_file(pa.OSFile(str(part))).read_all() for part in parts]
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})

    def _observe(self, message: Progress | Notice) -> None:
        if isinstance(message, Notice):
            self.display.notice(message.text)
        else:
            writing.check_fits_in_memory(message.output_bytes, self._most_bytes)
            self.display.progress(message.stages)
