"""A set of ranks that stays up for one job after another, and starts again if it is lost."""

import contextlib
import secrets
import shutil
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from os import PathLike
from typing import Any, Self

from msgspec.structs import replace

from mpilb import messages
from mpilb.allocation import default_workers
from mpilb.destination import staging_folder
from mpilb.errors import InputError, JobError, MpilbError, StoppedError
from mpilb.launch.hosts import allocated_hosts, spread
from mpilb.launch.link import Link, RanksLostError
from mpilb.launch.own import OwnRanks
from mpilb.launch.signals import SignalledError, stopping_on_signals
from mpilb.launch.world import join_world
from mpilb.messages import Failure, Finished, JobSpec, Notice, Progress, Published, WorkerInfo
from mpilb.scratch import run_folders, scratch_root

MOST_WORKERS = 100_000
MOST_FRUITLESS_STARTS = 3
_MEMORY_SHARE = 0.8

Observer = Callable[[Progress | Notice], None]


class Cluster:
    """Starts `workers` ranks, or under `mpiexec` uses those that are there.

    `memory` and `scratch` are defaults for its jobs. Use it in a `with` block, or `close` it.
    """

    _damaged: bool  # Ranks have been lost, so the next job starts with new ones.
    _closer: "weakref.finalize[[], Cluster]"

    def __init__(
        self,
        workers: int | None = None,
        *,
        memory: str | int | None = None,
        scratch: str | PathLike[str] | None = None,
    ) -> None:
        if workers is not None and not 1 <= workers <= MOST_WORKERS:
            raise InputError(f"--workers must be from 1 to {MOST_WORKERS:,}, not {workers}")
        self.memory, self.scratch = memory, scratch
        self._use(join_world() or _start_ranks(workers))
        self._turn = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    def workers(self, observe: Observer) -> list[WorkerInfo]:
        """Waits until they have started."""
        with self._turn, stopping_on_signals():
            if not self._closer.alive:
                raise JobError("this cluster is closed")
            for starts_left in reversed(range(MOST_FRUITLESS_STARTS)):
                if self._damaged and (link := self._link.restarted()):
                    self._closer.detach()
                    self._use(link)
                try:
                    return self._link.await_workers(observe)
                except RanksLostError:
                    self._damaged = True
                    if not starts_left:
                        raise
            raise AssertionError

    def run(self, job: JobSpec, observe: Observer) -> dict[str, Any]:
        """Returns the job's summary and `trace`. Whatever ends the wait also ends the job."""
        with self._turn, stopping_on_signals():
            run = _Run(job, observe)
            resumable = False
            try:
                return self._run_to_end(run)
            except StoppedError as error:
                resumable = True
                if isinstance(error, SignalledError):
                    error.units_done = run.committed - (run.committed_before or 0)
                raise
            finally:
                if not (resumable and job.scratch):
                    run.remove_scratch(self._link.workers or [])

    def _use(self, link: Link) -> None:
        self._link = link
        self._damaged = False
        self._closer = weakref.finalize(self, link.close)

    def _run_to_end(self, run: "_Run") -> dict[str, Any]:
        fruitless = 0
        while True:
            committed = run.committed
            self.workers(run.observe)
            ending = self._try(run)
            if isinstance(ending, Finished):
                self._damaged |= ending.summary["workers_lost"] > 0
                return ending.summary | {"restarts": len(run.tokens) - 1, "trace": ending.trace}
            error = ending.error()
            if not isinstance(error, StoppedError) or not self._link.can_restart:
                raise error
            self._damaged = True
            fruitless = 1 if run.committed > committed else fruitless + 1
            if fruitless == MOST_FRUITLESS_STARTS:
                raise JobError(f"{error}, {fruitless} times in a row with no progress")
            run.observe(Notice(f"Starting the ranks again, since {error}."))

    def _try(self, run: "_Run") -> Finished | Failure:
        try:
            self._link.send(messages.Submit(run.next_spec()))
            return run.await_ending(self._link)
        except RanksLostError as error:
            self._damaged = True
            if run.published is None:
                return Failure.of(StoppedError(str(error)))
            shutil.rmtree(staging_folder(run.spec.output), ignore_errors=True)
            return Finished(run.published.summary)
        except BaseException as error:
            self._damaged = True  # until rank 0 has said that the job is over
            with contextlib.suppress(MpilbError):
                self._link.send(messages.Cancel(resumable=isinstance(error, StoppedError)))
                run.observe = lambda _message: None
                run.await_ending(self._link)
                self._damaged = False
            raise


def _start_ranks(workers: int | None) -> OwnRanks:
    hosts = allocated_hosts()
    workers = workers or sum(hosts.values()) or default_workers()
    return OwnRanks(workers, spread(workers, hosts))


class _Run:
    """What the launcher knows of one job, across restarts."""

    def __init__(self, spec: JobSpec, observe: Observer) -> None:
        self.spec, self.observe = spec, observe
        self.tokens: list[str] = []
        self.committed = 0
        self.committed_before: int | None = None  # by the runs that this one resumes
        self.published: Published | None = None

    def next_spec(self) -> JobSpec:
        resume = self.spec.resume or bool(self.tokens)
        self.tokens.append(secrets.token_hex(8))
        return replace(self.spec, token=self.tokens[-1], resume=resume)

    def await_ending(self, link: Link) -> Finished | Failure:
        while True:
            match link.receive():
                case Finished() | Failure() as ending:
                    return ending
                case Published() as published:
                    self.published = published
                case Progress() as progress:
                    self.committed = progress.committed
                    if self.committed_before is None:
                        self.committed_before = progress.committed
                    self.observe(progress)
                case Notice() as notice:
                    self.observe(notice)

    def remove_scratch(self, workers: list[WorkerInfo]) -> None:
        """Workers clean up after themselves. This is for those on this host that could not."""
        for root in {scratch_root(self.spec.scratch, worker.rank) for worker in workers}:
            for token in self.tokens:
                for folder in run_folders(root, token):
                    shutil.rmtree(folder, ignore_errors=True)


def memory_share(workers: list[WorkerInfo]) -> int:
    """What every worker can have, where each host's memory is shared evenly."""
    on_host = Counter(worker.host for worker in workers)
    return int(_MEMORY_SHARE * min(w.host_memory_bytes / on_host[w.host] for w in workers))
