"""Ranks that the user's own `mpiexec` or `srun` started, with this program on each."""

import atexit
import functools
import sys
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from mpilb import messages
from mpilb.errors import MpilbError
from mpilb.launch import rank
from mpilb.launch.environment import launched_as
from mpilb.launch.link import Link
from mpilb.messages import MASTER


class World(Link):
    """Rank 0 goes on with the program, while a thread of it serves jobs until the program ends."""

    can_restart = False

    def __init__(self, size: int) -> None:
        self._transport = rank.connect(size)
        if self._transport.rank != MASTER:
            rank.serve_as_worker(self._transport)
        self._connection, masters_end = Pipe()
        arguments = self._transport, masters_end
        self._master = threading.Thread(target=rank.serve_as_master, args=arguments, daemon=True)
        self._master.start()
        atexit.register(self._leave)

    def connection(self) -> Connection:
        return self._connection

    def restarted(self) -> None:
        return None

    def close(self) -> None:
        """MPI starts only once in a process, so the ranks stay for the next job."""

    def _leave(self) -> None:
        self.send(messages.Shutdown())
        self._master.join()
        self._transport.close()


@functools.cache
def join_world() -> World | None:
    """Under a launcher, this returns only on rank 0. The other ranks work, and then exit."""
    launched = launched_as()
    if launched is None:
        return None
    try:
        return World(launched[1])
    except MpilbError:
        if launched[0] != MASTER:
            sys.exit()  # One message is enough.
        raise
