"""The launcher's end of its conversation with rank 0."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection

from mpilb import messages
from mpilb.errors import JobError
from mpilb.messages import ForLauncher, ForMaster, Notice, WorkerInfo

SILENCE_S = 10.0


class RanksLostError(JobError):
    """Rank 0 has not come up, has died or has fallen silent, so the ranks are of no more use."""


class Link(ABC):
    workers: list[WorkerInfo] | None = None  # known once rank 0 has said that it is ready
    can_restart = True

    @abstractmethod
    def connection(self) -> Connection:
        """Waits for rank 0 to come up."""

    @abstractmethod
    def restarted(self) -> "Link | None":
        """End these ranks, and start others in their place, if they are ours to start."""

    @abstractmethod
    def close(self) -> None:
        """Returns when the ranks have gone."""

    def await_workers(self, observe: Callable[[Notice], None]) -> list[WorkerInfo]:
        while self.workers is None:
            match self.receive():
                case messages.Ready(workers):
                    self.workers = workers
                case Notice() as notice:
                    observe(notice)
                case messages.Failure() as failure:
                    raise failure.error()
        if not self.workers:
            raise RanksLostError("no worker has started")
        return self.workers

    def send(self, message: ForMaster) -> None:
        try:
            self.connection().send_bytes(messages.encode(message))
        except OSError:
            raise RanksLostError("rank 0 has died") from None

    def receive(self) -> ForLauncher:
        connection = self.connection()
        try:
            if not connection.poll(SILENCE_S if self.can_restart else None):
                raise RanksLostError(f"rank 0 has been silent for {SILENCE_S:.0f} seconds")
            message = messages.decode(connection.recv_bytes())
        except (EOFError, OSError):
            raise RanksLostError("rank 0 has died") from None
        assert isinstance(message, ForLauncher)
        return message
