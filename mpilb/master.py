"""Rank 0's loop: who is alive, and which job has the workers."""

from mpilb import messages
from mpilb.errors import JobError, MpilbError, StoppedError
from mpilb.messages import Failure, ForMaster, JobSpec, Send, WorkerInfo
from mpilb.running import RunningJob, Tell
from mpilb.scheduler.events import Event, Found, Heard, Lost, Silent, Tick, tick_seconds

SILENCE_S = 5.0
_PROGRESS_S = 0.1


class Master:
    """Runs one job at a time on whichever workers are alive."""

    def __init__(self, ranks: list[int], send: Send, tell: Tell) -> None:
        self.done = False
        self._send, self._tell = send, tell
        self._heard_s = dict.fromkeys(ranks, 0.0)  # of the ranks that are not known to be dead
        self._workers: dict[int, WorkerInfo] = {}
        self._silent: set[int] = set()
        self._job: RunningJob | None = None
        self._ready = self._leaving = self._opening = False
        self._now_s = self._ticked_s = self._told_s = self._opened_s = 0.0

    @property
    def is_awaited(self) -> bool:
        """Whether the launcher is listening."""
        return not self._ready or self._opening or self._job is not None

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
            case messages.Cancel():
                self._stop(resumable=message.resumable)
            case messages.Shutdown():
                self._leaving = True
                self._stop(resumable=True)
            case messages.Heartbeat():
                pass
            case messages.JobClosed():
                if self._job and self._job.token == message.token:
                    self._job.on_closed(source, message)
            case messages.Adopted():
                if self._job and self._job.token == message.token:
                    self._schedule(Found(source, message.shards))
            case messages.Report():
                if self._job and self._job.token == message.token:
                    if isinstance(message.outcome, messages.Retire):
                        self._announce(source, f"takes no more work: {message.outcome.reason}")
                    self._schedule(message.outcome)

    def tick(self, now_s: float) -> None:
        self._now_s = now_s
        if self._job:
            self._job.save()
        if now_s - self._ticked_s >= tick_seconds(len(self._heard_s)):
            self._ticked_s = now_s
            self._notice_silence()
            self._schedule(Tick())
        if not self._ready and self._heard_s.keys() <= self._workers.keys() | self._silent:
            self._ready = True
            self._tell(messages.Ready(sorted(self._workers.values(), key=lambda w: w.rank)))
        job = self._job
        if job and job.ended and not job.awaited & (self._heard_s.keys() - self._silent):
            job.finish()
            self._job = None
        elif job and now_s - self._told_s >= _PROGRESS_S:
            self._told_s = now_s
            self._tell(job.progress())
        if self._leaving and not self._job and not self.done:
            for rank in self._heard_s:
                self._send(rank, messages.Exit())
            self.done = True

    def _submit(self, spec: JobSpec) -> None:
        workers = [info for rank, info in sorted(self._workers.items()) if rank in self._heard_s]
        self._opening = True
        try:
            if not workers:
                raise StoppedError("every worker has died")
            self._job = RunningJob(spec, workers, self._send, self._tell)
        except MpilbError as error:
            self._tell(Failure.of(error))
        self._opening, self._opened_s = False, self._now_s
        for rank in self._silent:
            self._schedule(Silent(rank))
        self._schedule(Tick())

    def _stop(self, *, resumable: bool) -> None:
        if self._job:
            self._job.save()
            self._tell(self._job.progress())
            kind = StoppedError if resumable else JobError
            self._job.end(Failure.of(kind("the job was stopped")))

    def _schedule(self, event: Event) -> None:
        if self._job:
            self._job.handle(event, self._now_s - self._opened_s)

    def _notice_silence(self) -> None:
        for rank, heard_s in self._heard_s.items():
            if self._now_s - heard_s > SILENCE_S and rank not in self._silent:
                self._silent.add(rank)
                self._announce(rank, "is silent, so others take over its work")
                self._schedule(Silent(rank))

    def _bury(self, rank: int) -> None:
        del self._heard_s[rank]
        self._silent.discard(rank)
        self._announce(rank, "has died")
        self._schedule(Lost(rank))

    def _announce(self, rank: int, news: str) -> None:
        host = f" on {self._workers[rank].host}" if rank in self._workers else ""
        if not self._leaving:
            self._tell(messages.Notice(f"Worker {rank}{host} {news}."))
