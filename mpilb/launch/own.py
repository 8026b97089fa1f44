"""Ranks that this process starts, supervises and ends."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from mpilb import messages
from mpilb.errors import JobError
from mpilb.launch.hosts import Hosts
from mpilb.launch.link import Link, RanksLostError
from mpilb.launch.mpiexec import Launcher

_RANK_MODULE = "mpilb.launch.rank"
_STANDARD_ERROR = 2
_START_S, _START_PER_RANK_S = 15.0, 0.5
_LEAVE_S = 1.5
_PROBE_S = 20.0
_PROBES_AT_ONCE = 32


class OwnRanks(Link):
    """Starting does not wait for the ranks, so the caller can get ready while they do."""

    def __init__(self, workers: int, hosts: Hosts, start_s: float | None = None) -> None:
        self._count, self._hosts = workers, hosts
        self._start_s = start_s or _START_S + _START_PER_RANK_S * workers
        command = Launcher.find().command(workers, hosts)
        self._folder = Path(tempfile.mkdtemp(prefix="mpilb-"))
        self._listener = socket.socket(socket.AF_UNIX)
        address = str(self._folder / "socket")
        self._listener.bind(address)
        self._listener.listen()
        self._connection: Connection | None = None
        self._processes: set[psutil.Process] = set()
        self._ranks: set[psutil.Process] = set()
        self._closed = False
        command += [sys.executable, "-P", "-m", _RANK_MODULE, address, str(workers + 1)]
        # In a session of their own, the ranks are spared the terminal's Ctrl-C and end in order.
        # Standard output is for results, so whatever they or mpiexec print goes to standard error.
        self._mpiexec = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=_STANDARD_ERROR, start_new_session=True
        )

    def connection(self) -> Connection:
        return self._connection or self._accept(self._start_s)

    def restarted(self) -> Link:
        """On the hosts that still answer. Ranks that were too slow to start get more time."""
        self._end()
        with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
            answers = dict(zip(self._hosts, pool.map(_answers, self._hosts), strict=True))
        hosts = {host: count for host, count in self._hosts.items() if answers[host]}
        if self._hosts and not hosts:
            raise JobError(f"cannot start ranks on any of these hosts: {', '.join(self._hosts)}")
        start_s = self._start_s * (1 if self._connection else 4)
        return OwnRanks(sum(hosts.values()) or self._count, hosts, start_s)

    def close(self) -> None:
        try:
            with contextlib.suppress(JobError):
                if not self._closed and (self._connection or self._accept(_LEAVE_S)):
                    self.send(messages.Shutdown())
                    self._wait(_LEAVE_S)
        finally:
            self._end()

    def _accept(self, timeout_s: float) -> Connection:
        deadline_s = time.monotonic() + timeout_s
        while not wait([self._listener], 0.1):
            self._note_processes()
            # The others would wait for ever in MPI's start for a rank that has died.
            if not all(process.is_running() for process in self._ranks):
                deadline_s = min(deadline_s, time.monotonic() + _LEAVE_S)
            if self._mpiexec.poll() is not None or time.monotonic() > deadline_s:
                command = subprocess.list2cmdline(self._mpiexec.args)  # type: ignore[arg-type]
                raise RanksLostError(f"the ranks did not start ({command})")
        self._connection = Connection(self._listener.accept()[0].detach())
        self._note_processes()
        return self._connection

    def _wait(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while self._mpiexec.poll() is None and time.monotonic() < deadline_s:
            time.sleep(0.002)

    def _note_processes(self) -> None:
        """Ranks outlive a dead mpiexec, and can then no longer be found through it."""
        if self._mpiexec.poll() is None:
            with contextlib.suppress(psutil.Error):
                self._processes |= set(psutil.Process(self._mpiexec.pid).children(recursive=True))
        for process in self._processes - self._ranks:
            with contextlib.suppress(psutil.Error):
                self._ranks |= {process} if _RANK_MODULE in process.cmdline()[:4] else set()

    def _end(self) -> None:
        """Ranks go first, since mpiexec would wake a stopped one. It ends those on other hosts."""
        self._closed = True
        self._note_processes()
        segments: set[str] = set()
        for process in self._ranks:
            with contextlib.suppress(psutil.Error):
                segments |= {m.path for m in process.memory_maps() if "/sm_segment." in m.path}
                process.kill()
        self._mpiexec.terminate()
        self._wait(_LEAVE_S)
        self._mpiexec.kill()
        self._mpiexec.wait()
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for segment in segments:
            Path(segment).unlink(missing_ok=True)
        self._listener.close()
        if self._connection:
            self._connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _answers(host: str) -> bool:
    command = [*Launcher.find().command(1, {host: 1}), "hostname"]
    try:
        probe = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_S, check=False
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0 and len(probe.stdout.split()) == 2
