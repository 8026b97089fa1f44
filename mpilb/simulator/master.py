"""Rank 0 on virtual time: its real work on each event is done, timed, and charged."""

import shutil
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from mpilb import messages
from mpilb.errors import JobError
from mpilb.journal import Journal
from mpilb.memory import MB
from mpilb.messages import Commit, Order, Prepare, Report, Run
from mpilb.scheduler.core import Scheduler
from mpilb.scheduler.events import Event, Tick, tick_seconds
from mpilb.simulator.clock import Clock, nap_left_s
from mpilb.simulator.description import Description
from mpilb.simulator.rates import Device
from mpilb.worker import HEARTBEAT_S

_SAMPLE_SHARDS = 64
_COMMITS_PER_POLL = 256  # Those that rank 0 receives together are journalled together.
_MOST_JOURNAL_BYTES = 64 * MB
_TICKS_PER_AGE = 5000  # Ticks thin out in a long job, so that a day costs little more than an hour.
_MOST_IDLE_TICKS = 20_000


class VirtualMaster:
    """Takes one event at a time, so commits queue when they come faster than it can."""

    def __init__(
        self,
        scheduler: Scheduler,
        description: Description,
        clock: Clock,
        send: Callable[[int, Order, float], None],
        folder: Path,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.busy_s = 0.0
        self._scheduler, self._clock, self._send = scheduler, clock, send
        self._settings, self._link = description.rank0, Device(description.rank0.link)
        workers = len(scheduler.trace.hosts)
        self._tick_s = tick_seconds(workers)
        self.heartbeat_share = workers / HEARTBEAT_S * self._settings.message_s
        if self.heartbeat_share >= 1:
            cause = f"the heartbeats of {workers:,} workers would take all of rank 0's time"
            raise description.refuse("rank0.message_s", cause)
        self._inbox: deque[Commit] = deque()
        self._serving, self._active_s, self._idle_ticks = False, 0.0, 0
        self._tick_is_due = False
        self._folder, self._journal_bytes = folder / "journal", 0
        self._journal = self._new_journal()
        clock.at(0, self._tick)

    def close(self) -> None:
        self._journal.close()

    def receive(self, commit: Commit) -> None:
        self._inbox.append(commit)
        self._wake(nap_left_s(self._clock.now_s - self._active_s))

    def _tick(self) -> None:
        self._idle_ticks = 0 if len(self._clock) else self._idle_ticks + 1
        if self._idle_ticks > _MOST_IDLE_TICKS:
            raise JobError("the simulated job is stuck: no worker has anything to do")
        self._tick_is_due = True
        self._wake(0)

    def _wake(self, after_s: float) -> None:
        if not self._serving:
            self._serving = True
            self._clock.at(self._clock.now_s + after_s, self._serve)

    def _serve(self) -> None:
        clock = self._clock
        if self._tick_is_due:
            self._tick_is_due = False
            done_s = self._handle(None)
            clock.at(done_s + max(self._tick_s, done_s / _TICKS_PER_AGE), self._tick)
        elif self._inbox:
            done_s = self._active_s = self._handle(self._inbox.popleft())
        else:
            self._serving = False
            return
        clock.at(done_s, self._serve)

    def _handle(self, commit: Commit | None) -> float:
        """Decode, schedule, journal and encode, as rank 0 does. Returns when it is free again."""
        scheduler, settings, now_s = self._scheduler, self._settings, self._clock.now_s
        frame = messages.encode(Report("", commit)) if commit else b""
        started_s = time.thread_time()
        event: Event = Tick()
        if frame and isinstance(report := messages.decode(frame), Report):
            event = report.outcome
        orders = scheduler.handle(event, now_s)
        if scheduler.entries and (not self._inbox or len(scheduler.entries) >= _COMMITS_PER_POLL):
            self._journal.record(scheduler.entries)
            scheduler.entries.clear()
        sizes, unspent_s = [], 0.0
        for _, order in orders:
            size_bytes, extra_s = self._encode(order)
            sizes.append(size_bytes)
            unspent_s += extra_s
        measured_s = time.thread_time() - started_s + unspent_s
        cost_s = measured_s if settings.event_s is None else settings.event_s
        cost_s += settings.message_s * (len(orders) + bool(commit))
        self.busy_s += cost_s
        done_s = now_s + cost_s / (1 - self.heartbeat_share)
        for (rank, order), size_bytes in zip(orders, sizes, strict=True):
            self._send(rank, order, self._link.move(done_s, size_bytes))
        self._count(frame, sizes)
        return done_s

    def _encode(self, order: Order) -> tuple[int, float]:
        """An order's size. Of a long list of shards only a sample is encoded, and the time that the
        rest would take is returned too."""
        count = len(order.shards) if isinstance(order, Run | Prepare) else 0
        self.counts["shards_told"] += count
        if not isinstance(order, Run | Prepare) or count <= _SAMPLE_SHARDS:
            return len(messages.encode(order)), 0
        sample, times = order.shards[:_SAMPLE_SHARDS], count / _SAMPLE_SHARDS
        bare = messages.encode(replace(order, shards=[]))
        started_s = time.perf_counter()
        size_bytes = len(messages.encode(sample))
        seconds = time.perf_counter() - started_s
        return len(bare) + round(size_bytes * times), seconds * (times - 1)

    def _count(self, frame: bytes, sizes: list[int]) -> None:
        self.counts["commits" if frame else "ticks"] += 1
        self.counts["orders"] += len(sizes)
        self.counts["received_bytes"] += len(frame)
        self.counts["sent_bytes"] += sum(sizes)
        self._journal_bytes += len(frame)
        if self._journal_bytes > _MOST_JOURNAL_BYTES:  # Nobody reads it; only its cost matters.
            self.close()
            shutil.rmtree(self._folder)
            self._journal, self._journal_bytes = self._new_journal(), 0

    def _new_journal(self) -> Journal:
        self._folder.mkdir()
        return Journal(self._folder)
