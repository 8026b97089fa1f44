"""Ranks that this process starts, supervises and ends."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from mpilb import messages
from mpilb.errors import JobError
from mpilb.launch.link import Link
from mpilb.launch.mpiexec import launch_command

_START_S = 120.0
_LEAVE_S = 2.0


class OwnRanks(Link):
    """Starting does not wait for the ranks, so the caller can get ready while they do."""

    def __init__(self, workers: int) -> None:
        command = launch_command(workers + 1)
        self._folder = Path(tempfile.mkdtemp(prefix="mpilb-"))
        self._listener = socket.socket(socket.AF_UNIX)
        address = str(self._folder / "socket")
        self._listener.bind(address)
        self._listener.listen()
        self._connection: Connection | None = None
        self._processes: set[psutil.Process] = set()
        command += [sys.executable, "-P", "-m", "mpilb.launch.rank", address, str(workers + 1)]
        # In a session of their own, the ranks are spared the terminal's Ctrl-C and end in order.
        self._mpiexec = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def connection(self) -> Connection:
        deadline_s = time.monotonic() + _START_S
        while self._connection is None:
            ended = self._mpiexec.poll() is not None
            if wait([self._listener], 0 if ended else 0.1):
                self._connection = Connection(self._listener.accept()[0].detach())
                self._note_processes()
            elif ended or time.monotonic() > deadline_s:
                raise JobError(f"the ranks did not start: {self._mpiexec.args!r} failed")
        return self._connection

    def close(self) -> None:
        self._note_processes()
        try:
            with contextlib.suppress(JobError):
                self.send(messages.Shutdown())
            deadline_s = time.monotonic() + _LEAVE_S
            while self._mpiexec.poll() is None and time.monotonic() < deadline_s:
                time.sleep(0.002)
        finally:
            self._end_leftovers()
            self._listener.close()
            if self._connection:
                self._connection.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _note_processes(self) -> None:
        """Ranks outlive a dead mpiexec, and can then no longer be found through it."""
        if self._mpiexec.poll() is None:
            with contextlib.suppress(psutil.Error):
                mpiexec = psutil.Process(self._mpiexec.pid)
                self._processes |= {mpiexec, *mpiexec.children(recursive=True)}

    def _end_leftovers(self) -> None:
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._mpiexec.wait()
