"""Rank 0's loop: messages in, the scheduler, messages out."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from mpilb import messages
from mpilb.errors import JobError, MpilbError
from mpilb.graph import Route
from mpilb.messages import (
    Failure,
    ForLauncher,
    ForMaster,
    JobClosed,
    JobSpec,
    Send,
    WorkerInfo,
)
from mpilb.scheduler.core import Event, Heard, Lost, Scheduler, Silent, Tick
from mpilb.staging import Staging

SILENCE_S = 5.0
_TICK_S = 0.02
_PROGRESS_S = 0.1


class Master:
    """Runs one job at a time on whichever workers are alive."""

    def __init__(self, ranks: list[int], send: Send, tell: Callable[[ForLauncher], None]) -> None:
        self.done = False
        self._send, self._tell = send, tell
        self._heard_s = dict.fromkeys(ranks, 0.0)  # of the ranks that are not known to be dead
        self._workers: dict[int, WorkerInfo] = {}
        self._silent: set[int] = set()
        self._job: RunningJob | None = None
        self._ready = self._leaving = False
        self._now_s = self._ticked_s = self._told_s = 0.0

    def handle(self, source: int, message: ForMaster | messages.Died) -> None:
        if source in self._heard_s:
            self._heard_s[source] = self._now_s
            if source in self._silent:
                self._silent.remove(source)
                self._schedule(Heard(source))
        match message:
            case messages.Hello():
                self._workers[source] = message.worker
            case messages.Died():
                self._bury(message.rank)
            case messages.Notice():
                self._tell(message)
            case messages.Submit():
                self._submit(message.job)
            case messages.Cancel() | messages.Shutdown():
                self._leaving |= isinstance(message, messages.Shutdown)
                if self._job:
                    self._job.end(Failure.of(JobError("the job was cancelled")), self._now_s)
            case JobClosed():
                if self._job:
                    self._job.on_closed(source, message)
            case messages.Heartbeat():
                pass
            case _:
                self._schedule(message)

    def tick(self, now_s: float) -> None:
        self._now_s = now_s
        if now_s - self._ticked_s >= _TICK_S:
            self._ticked_s = now_s
            self._notice_silence()
            self._schedule(Tick(now_s))
        if not self._ready and self._heard_s.keys() <= self._workers.keys() | self._silent:
            self._ready = True
            self._tell(messages.Ready(sorted(self._workers.values(), key=lambda w: w.rank)))
        if self._job and (ending := self._job.ending(now_s)):
            self._job = None
            self._tell(ending)
        elif self._job and now_s - self._told_s >= _PROGRESS_S:
            self._told_s = now_s
            self._tell(self._job.progress())
        if self._leaving and not self._job and not self.done:
            for rank in self._heard_s:
                self._send(rank, messages.Exit())
            self.done = True

    def _submit(self, spec: JobSpec) -> None:
        workers = [info for rank, info in sorted(self._workers.items()) if rank in self._heard_s]
        try:
            if not workers:
                raise JobError("every worker has died")
            self._job = RunningJob(spec, workers, self._send)
        except MpilbError as error:
            self._tell(Failure.of(error))
            return
        for rank in self._silent:
            self._schedule(Silent(rank))
        self._schedule(Tick(self._now_s))

    def _schedule(self, event: Event) -> None:
        if self._job:
            self._job.handle(event, self._now_s)

    def _notice_silence(self) -> None:
        for rank, heard_s in self._heard_s.items():
            if self._now_s - heard_s > SILENCE_S and rank not in self._silent:
                self._silent.add(rank)
                self._schedule(Silent(rank))

    def _bury(self, rank: int) -> None:
        del self._heard_s[rank]
        self._silent.discard(rank)
        if not self._leaving:
            host = f" on {self._workers[rank].host}" if rank in self._workers else ""
            self._tell(messages.Notice(f"Worker {rank}{host} has died."))
        self._schedule(Lost(rank))


class RunningJob:
    """One job, from its submission until its workers have cleaned up."""

    def __init__(self, spec: JobSpec, workers: list[WorkerInfo], send: Send) -> None:
        self._spec, self._send = spec, send
        self._hosts = {worker.rank: worker.host for worker in workers}
        self._staging = Staging(spec.output)
        self._scheduler = Scheduler(spec.graph, self._hosts, spec.balance)
        self._closed: dict[int, JobClosed] = {}
        self._failure: Failure | None = None
        self._ended_s: float | None = None
        stages = tuple(replace(stage, splits=()) for stage in spec.graph.stages)
        opening = messages.OpenJob(replace(spec, graph=replace(spec.graph, stages=stages)))
        for rank in self._hosts:
            send(rank, opening)

    def handle(self, event: Event, now_s: float) -> None:
        stranger = isinstance(event, Silent | Heard | Lost) and event.worker not in self._hosts
        if self._ended_s is not None or stranger:
            return
        scheduler = self._scheduler
        for rank, order in scheduler.handle(event):
            self._send(rank, order)
        if scheduler.failure or scheduler.lineage.complete:
            self.end(scheduler.failure or self._publish(), now_s)

    def end(self, failure: Failure | None, now_s: float) -> None:
        if self._ended_s is None:
            self._ended_s, self._failure = now_s, failure
            for rank in self._hosts:
                self._send(rank, messages.CloseJob(sorted(self._scheduler.absent)))

    def on_closed(self, rank: int, report: JobClosed) -> None:
        if report.token == self._spec.token:
            self._closed[rank] = report

    def ending(self, now_s: float) -> ForLauncher | None:
        """What to tell the launcher, once the job has ended and its workers have closed it."""
        if self._ended_s is None:
            return None
        awaited = self._hosts.keys() - self._closed.keys() - self._scheduler.absent
        if awaited and now_s - self._ended_s < SILENCE_S:
            return None
        self._staging.remove()
        return self._failure or messages.Finished(self._summary())

    def progress(self) -> messages.Progress:
        graph, lineage = self._spec.graph, self._scheduler.lineage
        stages = [
            messages.StageProgress(stage.name, len(state.units) - state.wanted, len(state.units))
            for stage, state in zip(graph.stages, lineage.stages, strict=True)
        ]
        parts = [n for n, channel in enumerate(graph.channels) if channel.route is Route.PARTS]
        return messages.Progress(stages, lineage.sizes(parts[0])[0])

    def _publish(self) -> Failure | None:
        try:
            self._staging.publish(self._scheduler.lineage.result())
        except MpilbError as error:
            return Failure.of(error)
        except OSError as error:
            return Failure.of(JobError(f"cannot publish {self._spec.output.path}: {error}"))
        return None

    def _summary(self) -> dict[str, Any]:
        scheduler = self._scheduler
        return {
            "output_rows": sum(part.rows for part in scheduler.lineage.result()),
            **scheduler.lineage.totals,
            "units": len(scheduler.lineage.units),
            "units_moved": scheduler.moved,
            "units_rerun": scheduler.reruns,
            "workers_lost": len(scheduler.absent),
            "workers": [
                {
                    "rank": rank,
                    "host": host,
                    "busy_seconds": report.busy_seconds if report else 0.0,
                    "peak_rss_bytes": report.peak_rss_bytes if report else 0,
                }
                for rank, host in self._hosts.items()
                for report in [self._closed.get(rank)]
            ],
        }
