"""One recorded job on one described cluster."""

import contextlib
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from mpilb.graph import Balance
from mpilb.messages import JobClosed, Order
from mpilb.scheduler.core import Scheduler
from mpilb.simulator.clock import Clock
from mpilb.simulator.description import Description
from mpilb.simulator.master import VirtualMaster
from mpilb.simulator.worker import Data, Host, VirtualWorker
from mpilb.simulator.workload import Workload
from mpilb.summary import final_trace, summarize, summarize_workers
from mpilb.trace import Trace


class Simulation:
    def __init__(self, recording: Trace, description: Description, balance: Balance) -> None:
        self._description, self._outside_s = description, recording.outside_s
        self._hosts = _hosts_by_rank(description)
        self._names = {rank: host.name for rank, host in self._hosts.items()}
        self._workload = Workload(recording, description, list(self._names.values()))
        self._scheduler = Scheduler(self._workload.graph, self._names, balance)
        self._workers: dict[int, VirtualWorker] = {}

    def run(self) -> tuple[dict[str, Any], Trace]:
        """Returns the summary and the trace, as a real run would have them."""
        scheduler, clock = self._scheduler, Clock()
        data = Data(self._workload, scheduler.lineage, self._hosts)
        with tempfile.TemporaryDirectory(prefix="mpilb-") as folder:
            master = VirtualMaster(scheduler, self._description, clock, self._send, Path(folder))
            for rank, host in self._hosts.items():
                self._workers[rank] = VirtualWorker(host, data, clock, master.receive)
            with contextlib.closing(master):
                while not scheduler.lineage.complete:
                    clock.step()
        summary = self._summary(master)
        trace = final_trace(scheduler, summary)
        trace.simulated, trace.outside_s = True, self._outside_s
        trace.master_busy_s = master.busy_s + master.heartbeat_share * trace.seconds
        return summary, trace

    def _send(self, rank: int, order: Order, sent_s: float) -> None:
        self._workers[rank].receive(order, sent_s)

    def _summary(self, master: VirtualMaster) -> dict[str, Any]:
        figures = summarize(self._scheduler)
        del figures["reports"]
        closed = {rank: JobClosed("", round(w.busy_s, 3), 0) for rank, w in self._workers.items()}
        return {
            "simulated": True,
            "seconds": round(self._scheduler.trace.seconds + self._outside_s, 3),
            **figures,
            "output_rows": self._workload.output_rows,
            "rank0": {
                "busy_seconds": round(master.busy_s, 6),
                "heartbeat_share": round(master.heartbeat_share, 6),
                **master.counts,
            },
            "workers": summarize_workers(self._names, closed),
        }


def _hosts_by_rank(description: Description) -> dict[int, Host]:
    workers = sum(kind.count * kind.cores for kind in description.hosts)
    numbers: Counter[str] = Counter()
    seats: list[Host] = []
    for kind in description.hosts:
        for _ in range(kind.count):
            numbers[kind.name] += 1
            seats += [Host(f"{kind.name}-{numbers[kind.name]}", kind, workers)] * kind.cores
    return dict(enumerate(seats, 1))
