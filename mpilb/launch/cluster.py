"""A set of ranks that stays up for one job after another."""

import contextlib
import shutil
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from os import PathLike
from typing import Any, Self

from mpilb import messages
from mpilb.allocation import default_workers
from mpilb.errors import InputError, JobError, MpilbError
from mpilb.launch.link import Link, MasterLostError
from mpilb.launch.own import OwnRanks
from mpilb.launch.world import join_world
from mpilb.messages import Failure, Finished, JobSpec, Notice, Progress, WorkerInfo
from mpilb.scratch import scratch_root

MOST_WORKERS = 100_000
_START_S = 60.0
_SILENCE_S = 60.0
_MEMORY_SHARE = 0.8

Observer = Callable[[Progress | Notice], None]


class Cluster:
    """Starts `workers` ranks, or under `mpiexec` uses those that are there.

    `memory` and `scratch` are defaults for its jobs. Use it in a `with` block, or `close` it.
    """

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
        self._link: Link = join_world() or OwnRanks(workers or default_workers())
        self._closer = weakref.finalize(self, self._link.close)
        self._turn = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    def workers(self, observe: Observer) -> list[WorkerInfo]:
        """Waits until they have started."""
        with self._turn:
            if not self._closer.alive:
                raise JobError("this cluster is closed")
            while self._link.workers is None:
                match self._link.receive(_START_S):
                    case messages.Ready(workers):
                        self._link.workers = workers
                    case Notice() as notice:
                        observe(notice)
                    case Failure() as failure:
                        raise failure.error()
            if not self._link.workers:
                raise JobError("no worker has started")
            return self._link.workers

    def run(self, job: JobSpec, observe: Observer) -> dict[str, Any]:
        """Returns the job's summary. Whatever ends the wait also ends the job."""
        with self._turn:
            try:
                self._link.send(messages.Submit(job))
                ending = self._await_ending(observe)
            except MasterLostError:
                self.close()
                raise
            except BaseException:
                self._cancel()
                raise
            finally:
                _remove_scratch(job, self._link.workers or [])
        if isinstance(ending, Failure):
            raise ending.error()
        return ending.summary

    def _await_ending(self, observe: Observer) -> Finished | Failure:
        while True:
            message = self._link.receive(_SILENCE_S)
            if isinstance(message, Finished | Failure):
                return message
            if isinstance(message, Progress | Notice):
                observe(message)

    def _cancel(self) -> None:
        try:
            self._link.send(messages.Cancel())
            self._await_ending(lambda _message: None)
        except BaseException as error:
            self.close()  # What rank 0 will say next is no longer known.
            if not isinstance(error, MpilbError):
                raise


def memory_share(workers: list[WorkerInfo]) -> int:
    """What every worker can have, where each host's memory is shared evenly."""
    on_host = Counter(worker.host for worker in workers)
    return int(_MEMORY_SHARE * min(w.host_memory_bytes / on_host[w.host] for w in workers))


def _remove_scratch(job: JobSpec, workers: list[WorkerInfo]) -> None:
    """Workers clean up after themselves. This is for those on this host that could not."""
    for root in {scratch_root(job.scratch, worker.rank) for worker in workers}:
        with contextlib.suppress(OSError):
            for folder in root.glob(f"mpilb-{job.token}-*"):
                shutil.rmtree(folder, ignore_errors=True)
