"""The launcher's end of its conversation with rank 0."""

from abc import ABC, abstractmethod
from multiprocessing.connection import Connection

from mpilb import messages
from mpilb.errors import JobError
from mpilb.messages import ForLauncher, ForMaster, WorkerInfo


class MasterLostError(JobError):
    """Rank 0 has died or fallen silent, so the ranks are of no more use."""


class Link(ABC):
    workers: list[WorkerInfo] | None = None  # known once rank 0 has said that it is ready

    @abstractmethod
    def connection(self) -> Connection:
        """Waits for rank 0 to come up."""

    @abstractmethod
    def close(self) -> None:
        """Returns when the ranks have gone."""

    def send(self, message: ForMaster) -> None:
        try:
            self.connection().send_bytes(messages.encode(message))
        except OSError:
            raise MasterLostError("rank 0 has died") from None

    def receive(self, timeout_s: float) -> ForLauncher:
        connection = self.connection()
        if not connection.poll(timeout_s):
            raise MasterLostError(f"rank 0 has been silent for {timeout_s:.0f} seconds")
        try:
            message = messages.decode(connection.recv_bytes())
        except (EOFError, OSError):
            raise MasterLostError("rank 0 has died") from None
        assert isinstance(message, ForLauncher)
        return message
