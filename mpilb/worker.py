"""A worker's loop: take orders from rank 0, and move data while the executor computes."""

import os
import socket
import threading
from pathlib import Path

from mpilb import messages
from mpilb.allocation import allowed_memory_bytes
from mpilb.channels.exchange import Fetcher, Server
from mpilb.channels.held import HeldShards
from mpilb.channels.inputs import Inputs
from mpilb.dfs.blocks import Blocks
from mpilb.dfs.disk import Disk
from mpilb.dfs.remote import RemoteDisks
from mpilb.executor import Executor
from mpilb.graph import Route
from mpilb.memory import Budget, peak_rss_bytes
from mpilb.messages import MASTER, ForWorker, Order
from mpilb.scratch import adopt_shards, remove_folder, scratch_root, worker_folder
from mpilb.transport import Transport
from mpilb.unit import JobState

HEARTBEAT_S = 0.5


class OpenJob:
    """One job's folder, channels and store on this worker."""

    def __init__(self, opening: messages.OpenJob, transport: Transport) -> None:
        spec, hosts, rank, send = opening.job, opening.hosts, transport.rank, transport.send
        self.token = spec.token
        self.root = scratch_root(spec.scratch, rank)
        folder = worker_folder(self.root, spec.token, rank)
        held = HeldShards(Budget(spec.memory_bytes).is_light)
        self.fetcher = Fetcher(self.root, spec.token, rank, send, held)
        self.server = Server(folder, send, transport.backlog_bytes, held)
        self.disks, blocks = None, None
        if spec.block_root:
            disk, host = Disk(Path(spec.block_root)), hosts[rank]
            slot = [other for other in hosts if hosts[other] == host].index(rank)
            self.disks = RemoteDisks(disk, rank, hosts, send)
            blocks = Blocks(disk, host, sorted(set(hosts.values())), self.disks.ask, slot)
            blocks.files = spec.stored_files
        self.state = JobState(spec, folder, Inputs(self.fetcher), blocks, send)
        self.state.budget.give_way = held.spill
        self.fault: str | None = None
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o700)
        except OSError as error:
            self.fault = f"cannot use the scratch folder {self.root}: {error.strerror}"
        if shards := adopt_shards(folder, opening.earlier_tokens):
            send(MASTER, messages.Adopted(spec.token, shards))


class Worker:
    def __init__(self, transport: Transport) -> None:
        self.done = self.is_orphan = False
        self._transport, self._send = transport, transport.send
        self._executor = Executor(transport.rank, transport.send)
        self._job: OpenJob | None = None
        self._early: list[tuple[int, messages.DiskCall]] = []
        self._cleaner = threading.Thread()
        self._dead: list[int] = []
        self._beat_s = 0.0
        host, memory_bytes = socket.gethostname(), allowed_memory_bytes()
        info = messages.WorkerInfo(transport.rank, host, os.getpid(), memory_bytes)
        self._send(MASTER, messages.Hello(info))

    def handle(self, source: int, message: ForWorker | messages.Died) -> None:
        job = self._job
        match message:
            case messages.OpenJob():
                self._job = OpenJob(message, self._transport)
                early, self._early = self._early, []
                for call in early:
                    self.handle(*call)
            case messages.CloseJob():
                self._close_job(message)
            case messages.Exit() | messages.Died(rank=0):
                self.is_orphan = isinstance(message, messages.Died)
                self.leave()
            case messages.Died():
                self._dead.append(message.rank)
            case messages.DiskCall():
                if job and job.disks:
                    job.disks.on_call(source, message)
                else:  # The caller has heard of the job before this worker has.
                    self._early.append((source, message))
            case _ if job is None:
                pass
            case messages.DiskAnswer():
                if job.disks:
                    job.disks.on_answer(message)
            case messages.Fetch():
                if message.token == job.token:
                    job.server.on_fetch(source, message)
            case messages.Data():
                job.fetcher.on_data(message)
            case _:
                self._obey(job, message)

    def tick(self, now_s: float) -> None:
        if job := self._job:
            job.server.tick()
            job.fetcher.tick(now_s, self._dead)
            if job.disks:
                job.disks.tick(now_s, self._dead)
        if now_s - self._beat_s >= HEARTBEAT_S:
            self._beat_s = now_s
            self._send(MASTER, messages.Heartbeat())

    def leave(self) -> None:
        self._close_job(messages.CloseJob([], resumable=True))
        if self._cleaner.is_alive():
            self._cleaner.join()
        self.done = True

    def _close_job(self, closing: messages.CloseJob) -> None:
        job, self._job = self._job, None
        if job is None:
            return
        report = messages.JobClosed(job.token, self._executor.close_job(), peak_rss_bytes())
        if job.disks:
            job.disks.close()
        # A scratch folder that the user chose may be shared, and so may serve a later run.
        keep = closing.resumable and job.state.spec.scratch

        def clean() -> None:
            for rank in () if keep else {self._transport.rank, *closing.absent}:
                remove_folder(worker_folder(job.root, job.token, rank))
            self._send(MASTER, report)

        self._cleaner = threading.Thread(target=clean, name="cleaner")
        self._cleaner.start()

    def _obey(self, job: OpenJob, order: Order) -> None:
        state = job.state
        match order:
            case messages.Run() if job.fault:
                state.report(messages.Retire(order.attempt, job.fault))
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
