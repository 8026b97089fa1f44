"""A worker's loop: take orders from rank 0, and move channel data while the executor computes."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

from mpilb import messages
from mpilb.allocation import allowed_memory_bytes
from mpilb.channels.exchange import Fetcher, Server
from mpilb.channels.inputs import Inputs
from mpilb.executor import Executor
from mpilb.graph import Route
from mpilb.memory import peak_rss_bytes
from mpilb.messages import MASTER, ForWorker, JobSpec, Order
from mpilb.scratch import scratch_root, worker_folder
from mpilb.transport import Transport
from mpilb.unit import JobState

_HEARTBEAT_S = 0.5


class OpenJob:
    """One job's folder and channels on this worker."""

    def __init__(self, spec: JobSpec, transport: Transport) -> None:
        self.root = scratch_root(spec.scratch, transport.rank)
        folder = worker_folder(self.root, spec.token, transport.rank)
        self.fetcher = Fetcher(self.root, spec.token, transport.rank, transport.send)
        self.server = Server(folder, transport.send, transport.backlog_bytes)
        self.state = JobState(spec, folder, Inputs(self.fetcher))
        self.fault: str | None = None
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o700)
        except OSError as error:
            self.fault = f"cannot use the scratch folder {self.root}: {error.strerror}"


class Worker:
    def __init__(self, transport: Transport) -> None:
        self.done = False
        self._transport, self._send = transport, transport.send
        self._executor = Executor(transport.rank, transport.send)
        self._job: OpenJob | None = None
        self._dead: list[int] = []
        self._beat_s = 0.0
        host, memory_bytes = socket.gethostname(), allowed_memory_bytes()
        info = messages.WorkerInfo(transport.rank, host, os.getpid(), memory_bytes)
        self._send(MASTER, messages.Hello(info))

    def handle(self, source: int, message: ForWorker | messages.Died) -> None:
        job = self._job
        match message:
            case messages.OpenJob():
                self._job = OpenJob(message.job, self._transport)
            case messages.CloseJob():
                self.close_job(message.absent)
            case messages.Exit() | messages.Died(rank=0):
                self.close_job([])
                self.done = True
            case messages.Died():
                self._dead.append(message.rank)
            case _ if job is None:
                pass
            case messages.Fetch():
                if message.token == job.state.spec.token:
                    job.server.on_fetch(source, message)
            case messages.Data():
                job.fetcher.on_data(message)
            case _:
                self._obey(job, message)

    def tick(self, now_s: float) -> None:
        if self._job:
            self._job.server.tick()
            self._job.fetcher.tick(now_s, self._dead)
        if now_s - self._beat_s >= _HEARTBEAT_S:
            self._beat_s = now_s
            self._send(MASTER, messages.Heartbeat())

    def close_job(self, absent: list[int]) -> None:
        job, self._job = self._job, None
        if job:
            busy_s, token = self._executor.close_job(), job.state.spec.token
            for rank in {self._transport.rank, *absent}:
                _remove(worker_folder(job.root, token, rank))
            self._send(MASTER, messages.JobClosed(token, round(busy_s, 3), peak_rss_bytes()))

    def _obey(self, job: OpenJob, order: Order) -> None:
        state = job.state
        match order:
            case messages.Run() if job.fault:
                self._send(MASTER, messages.Retire(order.attempt, job.fault))
            case messages.Run():
                state.inputs.add(order.shards)
                self._executor.submit(state, order)
            case messages.Prepare():
                state.inputs.add(order.shards)
                for channel in state.spec.graph.reads(order.stage, Route.SHUFFLE):
                    job.fetcher.request(state.inputs.shards(channel), order.partitions)
                if state.spec.graph.stages[order.stage].folds:
                    self._executor.fold_ahead(state, order.stage, order.partitions)
            case messages.Divide() if unit := self._executor.find(order.attempt):
                unit.pieces_wanted = order.pieces
            case messages.Drop() if unit := self._executor.find(order.attempt):
                unit.dropped = True


def _remove(folder: Path) -> None:
    """Renaming comes first, so that an attempt that is still winding up can add nothing."""
    with contextlib.suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_suffix(".closed")), ignore_errors=True)
