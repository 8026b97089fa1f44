"""Messages between ranks. This is the only module that calls MPI.

One thread makes every MPI call, and none of them blocks, so a dead or stopped peer holds nobody
up. Any thread may `send`.
"""

import threading
import time
from collections import Counter, defaultdict, deque

import mpi4py

mpi4py.rc.initialize = mpi4py.rc.finalize = False

from mpi4py import MPI  # noqa: E402

from mpilb.messages import AnyMessage, Died, decode, encode  # noqa: E402

FRAME_BYTES = 60_000
"""Open MPI survives a peer's death in mid-transfer only for messages that it sends eagerly."""

_MORE, _LAST = range(2)
_FRAMES_IN_FLIGHT = 32
_FRAMES_PER_POLL = 256
_SHORTEST_NAP_S, _LONGEST_NAP_S = 0.0001, 0.01
_DEATH_CHECK_S = 0.05


def library_name() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


class Transport:
    def __init__(self) -> None:
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
        self._world = MPI.COMM_WORLD
        self._world.Set_errhandler(MPI.ERRORS_RETURN)
        self.rank, self.size = self._world.rank, self._world.size
        self.entered_s: float | None = None  # since when the calling thread has been in here
        self.backlog_bytes: Counter[int] = Counter()
        # Not a SimpleQueue, whose `get` can wait for ever if a very short timeout passes too soon.
        self._posted: deque[tuple[int, AnyMessage]] = deque()
        self._wake = threading.Event()
        self._unsent: defaultdict[int, deque[tuple[memoryview, int]]] = defaultdict(deque)
        self._sending: dict[int, deque[tuple[MPI.Request, int]]] = {}
        self._receiving: dict[int, deque[tuple[MPI.Request, bytearray, int]]] = {}
        self._partial: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._arrived: list[tuple[int, AnyMessage]] = []
        self._dead: set[int] = set()
        self._abandoned: list[object] = []
        self._active_s = self._checked_s = time.monotonic()

    def send(self, rank: int, message: AnyMessage) -> None:
        """Messages to one rank arrive in order. Those to a dead rank are dropped."""
        self._posted.append((rank, message))
        self._wake.set()

    def receive(self) -> list[tuple[int, AnyMessage]]:
        """Make progress, and return what has arrived, with its senders. Naps if nothing has.

        A blocking receive would spin a whole core. The nap grows with the time since anything
        happened, so that it adds a bounded share to any wait, and a `send` cuts it short.
        """
        self.entered_s = time.monotonic()
        try:
            return self._receive()
        finally:
            self.entered_s = None

    def _receive(self) -> list[tuple[int, AnyMessage]]:
        self._wake.clear()
        while self._posted:
            self._frame(*self._posted.popleft())
        self._push()
        self._pull()
        now_s = time.monotonic()
        if now_s - self._checked_s > _DEATH_CHECK_S:
            self._checked_s = now_s
            self._check_deaths()
        arrived, self._arrived = self._arrived, []
        if not arrived:
            nap_s = min(max((now_s - self._active_s) / 4, _SHORTEST_NAP_S), _LONGEST_NAP_S)
            self._wake.wait(nap_s)
        return arrived

    def close(self, timeout_s: float = 1.0) -> None:
        deadline_s = time.monotonic() + timeout_s
        while (self._sending or self._posted) and time.monotonic() < deadline_s:
            self.receive()
        MPI.Finalize()

    def _frame(self, rank: int, message: AnyMessage) -> None:
        self._active_s = time.monotonic()
        if rank == self.rank:
            self._arrived.append((rank, message))
        elif rank not in self._dead:
            data = memoryview(encode(message))
            for start in range(0, len(data), FRAME_BYTES):
                tag = _MORE if start + FRAME_BYTES < len(data) else _LAST
                self._unsent[rank].append((data[start : start + FRAME_BYTES], tag))
            self.backlog_bytes[rank] += len(data)
            self._sending.setdefault(rank, deque())

    def _push(self) -> None:
        for rank, in_flight in list(self._sending.items()):
            unsent = self._unsent[rank]
            try:
                while unsent and len(in_flight) < _FRAMES_IN_FLIGHT:
                    frame, tag = unsent.popleft()
                    in_flight.append((self._world.Isend(frame, rank, tag), len(frame)))
                while in_flight and in_flight[0][0].Test():
                    self.backlog_bytes[rank] -= in_flight.popleft()[1]
                    self._active_s = time.monotonic()
            except MPI.Exception:
                self._bury(rank)
            if not in_flight and not unsent:
                self._sending.pop(rank, None)

    def _pull(self) -> None:
        status = MPI.Status()
        try:
            for _ in range(_FRAMES_PER_POLL):
                # A probe that finds nothing lets MPI make progress, so the next one may find more.
                probed = self._world.Improbe(status=status) or self._world.Improbe(status=status)
                if not probed:
                    break
                frame = bytearray(status.Get_count())
                pending = probed.Irecv(frame), frame, status.tag
                self._receiving.setdefault(status.source, deque()).append(pending)
        except MPI.Exception:
            self._check_deaths()
        for rank, in_flight in list(self._receiving.items()):
            try:
                while in_flight and in_flight[0][0].Test():
                    self._assemble(rank, *in_flight.popleft()[1:])
            except MPI.Exception:
                self._bury(rank)
            if not in_flight:
                self._receiving.pop(rank, None)

    def _assemble(self, rank: int, frame: bytearray, tag: int) -> None:
        self._active_s = time.monotonic()
        if rank not in self._dead:
            self._partial[rank] += frame
            if tag == _LAST:
                self._arrived.append((rank, decode(self._partial.pop(rank))))

    def _check_deaths(self) -> None:
        try:
            failed = self._world.Get_failed()
        except (NotImplementedError, MPI.Exception):
            return  # Without fault tolerance, the launcher ends every rank when one dies.
        if failed.size:
            self._world.Ack_failed(failed.size)
            everyone = self._world.Get_group()
            for rank in failed.Translate_ranks(None, everyone):
                self._bury(rank)
            everyone.Free()
            failed.Free()

    def _bury(self, rank: int) -> None:
        if rank not in self._dead:
            self._dead.add(rank)
            self._arrived.append((self.rank, Died(rank)))
        # MPI may still write to the buffers of unfinished requests, so they have to stay alive.
        self._abandoned += self._sending.pop(rank, None), self._receiving.pop(rank, None)
        for state in (self._unsent, self._partial, self.backlog_bytes):
            state.pop(rank, None)
