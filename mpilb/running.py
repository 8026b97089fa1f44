"""One job at rank 0, from its submission until its workers have cleaned up."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from mpilb import messages
from mpilb.errors import JobError, MpilbError, StoppedError
from mpilb.graph import Route
from mpilb.messages import Failure, ForLauncher, JobClosed, JobSpec, Send, WorkerInfo
from mpilb.scheduler.core import Scheduler
from mpilb.scheduler.events import Event, Presence
from mpilb.staging import Staging
from mpilb.summary import final_trace, summarize, summarize_workers

Tell = Callable[[ForLauncher], None]


class RunningJob:
    def __init__(self, spec: JobSpec, workers: list[WorkerInfo], send: Send, tell: Tell) -> None:
        self.token = spec.token
        self.ended = False
        self._spec, self._send, self._tell = spec, send, tell
        self._hosts = {worker.rank: worker.host for worker in workers}
        self._staging = Staging(spec)
        earlier = self._staging.header.tokens[:-1]
        self._scheduler = Scheduler(spec.graph, self._hosts, spec.balance, run=len(earlier))
        self._scheduler.resume(self._staging.journal.entries(), self._staging.is_sound)
        self._resumed = sum(unit.committed for unit in self._scheduler.lineage.units)
        self._closed: dict[int, JobClosed] = {}
        self._ending: Failure | dict[str, Any] | None = self._staging.published_summary()
        stages = tuple(replace(stage, splits=()) for stage in spec.graph.stages)
        lean = replace(spec, graph=replace(spec.graph, stages=stages))
        for rank in self._hosts:
            send(rank, messages.OpenJob(lean, self._hosts, earlier))
        if self._ending:
            self.end(self._ending)

    @property
    def awaited(self) -> set[int]:
        """The workers that have yet to close the job."""
        return self._hosts.keys() - self._closed.keys()

    def handle(self, event: Event, now_s: float) -> None:
        stranger = isinstance(event, Presence) and event.worker not in self._hosts
        if self.ended or stranger:
            return
        scheduler = self._scheduler
        for rank, order in scheduler.handle(event, now_s):
            self._send(rank, order)
        if scheduler.lineage.complete:
            with self._writing():
                # The last commit stays out of the journal, so a resume checks the output again.
                summary = summarize(scheduler, self._resumed)
                self._staging.publish(scheduler.lineage.result(), summary)
                self.end(summary)
        elif scheduler.failure:
            self.save()
            self.end(scheduler.failure)

    def save(self) -> None:
        """Journal the commits so far. One transaction for many costs little more than for one."""
        if (entries := self._scheduler.entries) and not self.ended:
            with self._writing():
                self._staging.journal.record(entries)
                entries.clear()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except MpilbError as error:
            self.end(Failure.of(error))
        except (OSError, sqlite3.Error) as error:
            self.end(Failure.of(JobError(f"cannot write output {self._spec.output.name}: {error}")))

    def end(self, ending: Failure | dict[str, Any]) -> None:
        """With a failure, or with the summary of what has been published."""
        if not self.ended:
            self.ended, self._ending = True, ending
            if not isinstance(ending, Failure):
                self._tell(messages.Published(ending | {"workers": self._workers()}))
            for rank in self._hosts:
                self._send(rank, messages.CloseJob(sorted(self._scheduler.absent), self._resumable))

    def on_closed(self, rank: int, report: JobClosed) -> None:
        self._closed[rank] = report

    def finish(self) -> None:
        assert self._ending
        if self._resumable:
            self._staging.release()
        else:
            self._staging.remove()
        if isinstance(self._ending, Failure):
            self._tell(self._ending)
        else:
            summary = self._ending | {"workers": self._workers()}
            self._tell(messages.Finished(summary, final_trace(self._scheduler, summary)))

    def progress(self) -> messages.Progress:
        graph, lineage = self._spec.graph, self._scheduler.lineage
        stages = [
            messages.StageProgress(stage.name, len(state.units) - state.wanted, len(state.units))
            for stage, state in zip(graph.stages, lineage.stages, strict=True)
        ]
        parts = [n for n, channel in enumerate(graph.channels) if channel.route is Route.PARTS]
        committed = len(lineage.units) - sum(state.uncommitted for state in lineage.stages)
        return messages.Progress(stages, committed, lineage.sizes(parts[0])[0])

    @property
    def _resumable(self) -> bool:
        return isinstance(self._ending, Failure) and isinstance(self._ending.error(), StoppedError)

    def _workers(self) -> list[dict[str, Any]]:
        return summarize_workers(self._hosts, self._closed)
