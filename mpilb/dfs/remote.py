"""Calls to the disks of other hosts, by message."""

import itertools
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mpilb.dfs.disk import Disk
from mpilb.messages import DiskAnswer, DiskCall, Send

PATIENCE_S = 15.0

_call_ids = itertools.count()
_servants = ThreadPoolExecutor(2, "disk")  # so that a slow disk never delays a heartbeat


class RemoteDisks:
    """Any thread may `ask`. The thread that receives messages calls the rest."""

    def __init__(self, disk: Disk, rank: int, hosts: Mapping[int, str], send: Send) -> None:
        self._disk, self._rank, self._send = disk, rank, send
        self._hosts = dict(hosts)  # of the workers that still answer
        self._calls: dict[int, tuple[int, Future[Any]]] = {}
        self._waiting_since_s: dict[int, float] = {}
        self._lock = threading.Lock()

    def ask(self, host: str, method: str, arguments: list[Any]) -> Future[Any]:
        answer: Future[Any] = Future()
        with self._lock:
            if workers := [rank for rank, name in self._hosts.items() if name == host]:
                number, worker = next(_call_ids), workers[self._rank % len(workers)]
                self._calls[number] = worker, answer
                self._send(worker, DiskCall(number, method, arguments))
            else:
                answer.set_exception(OSError(f"no worker on {host} answers"))
        return answer

    def on_call(self, caller: int, call: DiskCall) -> None:
        def answer() -> None:
            try:
                result = getattr(self._disk, call.method)(*call.arguments)
                self._send(caller, DiskAnswer(call.number, result, None))
            except OSError as error:
                self._send(caller, DiskAnswer(call.number, None, str(error)))

        _servants.submit(answer)

    def on_answer(self, message: DiskAnswer) -> None:
        if call := self._calls.pop(message.number, None):
            self._waiting_since_s.pop(call[0], None)
            if message.error:
                call[1].set_exception(OSError(message.error))
            else:
                call[1].set_result(message.result)

    def tick(self, now_s: float, dead: Collection[int]) -> None:
        """Pass over workers that are dead or silent. A caller may try their hosts again."""
        with self._lock:
            for number, (worker, answer) in list(self._calls.items()):
                if (
                    worker in dead
                    or now_s - self._waiting_since_s.setdefault(worker, now_s) > PATIENCE_S
                ):
                    self._hosts.pop(worker, None)
                    del self._calls[number]
                    answer.set_exception(OSError(f"worker {worker} does not answer"))
            for worker in dead:
                self._hosts.pop(worker, None)

    def close(self) -> None:
        self.tick(0, list(self._hosts))
