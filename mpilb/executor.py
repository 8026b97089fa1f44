"""A worker's computing thread: runs attempts, and folds partial input when it has none."""

import contextlib
import errno
import socket
import sys
import threading
import time
import traceback
from collections import deque

from mpilb import kernels
from mpilb.channels.inputs import UnreadableError
from mpilb.errors import JobError, MpilbError
from mpilb.graph import Route
from mpilb.kernels.cache import compile_once
from mpilb.messages import (
    ATTEMPT_STEP,
    MASTER,
    Crashed,
    Failure,
    Notice,
    Outcome,
    Retire,
    Run,
    Send,
    Unreadable,
)
from mpilb.unit import Dropped, JobState, Unit

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)
_NO_ATTEMPT = -1


class Executor:
    """The thread that receives messages calls the public methods."""

    def __init__(self, rank: int, send: Send) -> None:
        self._rank, self._send = rank, send
        self._changed = threading.Condition()
        self._units: deque[Unit] = deque()  # the first one is running
        self._feeds: list[Unit] = []  # each with a thread of its own, since they mostly wait
        self._warm = threading.Event()
        self._to_fold: dict[tuple[int, int], Unit] = {}
        self._checked: JobState | None = None
        self._busy_s = 0.0
        threading.Thread(target=self._loop, name="compute", daemon=True).start()

    def submit(self, job: JobState, run: Run) -> None:
        unit = Unit(job, run)
        with self._changed:
            if job.spec.graph.stages[run.stage].live:
                self._feeds.append(unit)
                threading.Thread(target=self._feed, args=[unit], name="feed", daemon=True).start()
                return
            self._to_fold.pop((run.stage, run.index), None)
            self._units.append(unit)
            self._changed.notify()

    def fold_ahead(self, job: JobState, stage: int, partitions: list[int]) -> None:
        with self._changed:
            for index in partitions:
                run = Run(_NO_ATTEMPT, stage, index, b"", None, [], {})
                self._to_fold[stage, index] = Unit(job, run)
            self._changed.notify()

    def find(self, attempt: int) -> Unit | None:
        with self._changed:
            wanted = (unit for unit in (*self._units, *self._feeds) if not unit.dropped)
            number = attempt // ATTEMPT_STEP
            return next((u for u in wanted if u.run.attempt // ATTEMPT_STEP == number), None)

    def close_job(self) -> float:
        """Drop all work. Returns the time that was spent on it."""
        with self._changed:
            for unit in (*self._units, *self._feeds):
                unit.dropped = True
            self._feeds.clear()
            self._to_fold.clear()
            self._checked = None
            busy_s, self._busy_s = self._busy_s, 0.0
            return round(busy_s, 3)

    def _loop(self) -> None:
        with contextlib.suppress(Exception):  # The first unit tries again, and reports the cause.
            self._warm_up()
        self._warm.set()
        while True:
            self._step()

    def _feed(self, unit: Unit) -> None:
        self._warm.wait()
        if (outcome := unit.call(self._attempt)) and not unit.dropped:
            unit.job.report(outcome)

    def _warm_up(self) -> None:
        compile_once(lambda text: self._send(MASTER, Notice(text)))
        _ = kernels.partitioning  # Loading any kernel imports numba, which is much of our memory.

    def _step(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._units or self._to_fold)
            unit = self._units[0] if self._units else self._to_fold.popitem()[1]
        started_s = time.monotonic()
        outcome = unit.call(self._fold if unit.run.attempt == _NO_ATTEMPT else self._attempt)
        with self._changed:
            if unit.run.attempt != _NO_ATTEMPT:
                self._units.popleft()
            if not unit.dropped:
                self._busy_s += time.monotonic() - started_s
                if outcome:
                    unit.job.report(outcome)

    def _attempt(self, unit: Unit) -> Outcome | None:
        try:
            unit.check()
            self._make_room(unit)
            unit.start()
            return unit.commit(unit.job.program(unit.run.stage).run(unit))
        except Dropped:
            return None
        except UnreadableError as error:
            return Unreadable(unit.run.attempt, error.shards)
        except MpilbError as error:
            return Crashed(unit.run.attempt, Failure.of(error))
        except BaseException as error:
            where = f"rank {self._rank} on {socket.gethostname()}"
            if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                scratch = unit.job.folder.parent
                return Retire(
                    unit.run.attempt, f"{where} cannot use its disk (scratch {scratch}): {error}"
                )
            stage = unit.job.spec.graph.stages[unit.run.stage].name
            text = f"stage '{stage}' failed in {where}:\n{traceback.format_exc().rstrip()}"
            return Crashed(unit.run.attempt, Failure.of(JobError(text)))

    def _make_room(self, unit: Unit) -> None:
        job = unit.job
        if job is not self._checked:
            self._warm_up()
            job.budget.check()
            sys.path += [entry for entry in job.spec.import_path if entry not in sys.path]
            self._checked = job
        if unit in self._feeds:
            return
        job.cache(unit.run.stage)
        if job.folds and not job.budget.is_ample():
            job.folds = {key: fold for key, fold in job.folds.items() if key == _key(unit)}

    def _fold(self, unit: Unit) -> None:
        """Add one producer to one partition, so that upstream work never waits for long."""
        job = unit.job
        [channel] = job.spec.graph.reads(unit.run.stage, Route.SHUFFLE)
        try:
            self._make_room(unit)
            held = job.folds[_key(unit)].producers if _key(unit) in job.folds else set()
            shards = [shard for shard in job.inputs.shards(channel) if shard.unit not in held]
            arrived = shards and job.inputs.fetcher.request(shards[:1], [unit.index])[0].done()
            if arrived and job.budget.is_ample():
                job.folds[_key(unit)] = unit.fold(channel, most_shards=1)
                with self._changed:
                    if self._checked is job:
                        self._to_fold[_key(unit)] = unit
        except BaseException:  # A fold is only a cache. The attempt will meet the same error.
            pass


def _key(unit: Unit) -> tuple[int, int]:
    return unit.run.stage, unit.index
