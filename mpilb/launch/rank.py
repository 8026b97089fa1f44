"""The life of one rank: `python -m mpilb.launch.rank SOCKET SIZE`, under an MPI launcher."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Client, Connection
from typing import TYPE_CHECKING, NoReturn

from mpilb import messages
from mpilb.errors import InputError, JobError, MpilbError, StoppedError
from mpilb.launch.environment import launched_as, set_defaults
from mpilb.messages import MASTER, Died, Failure, ForLauncher, ForMaster, ForWorker

if TYPE_CHECKING:
    from mpilb.master import Master
    from mpilb.transport import Transport
    from mpilb.worker import Worker

_LONGEST_STEP_S = 0.5
_PULSE_S = 1.0


def connect(expected_size: int) -> "Transport":
    """Start MPI, and make sure that the launcher belongs to the library."""
    set_defaults()
    try:
        from mpilb.transport import Transport, library_name
    except (ImportError, RuntimeError) as error:
        raise JobError(
            f"cannot load an MPI library: {error}. `mpilb doctor` may say why."
        ) from None
    transport = Transport()
    if transport.size != expected_size:
        transport.close()
        raise InputError(
            f"the MPI launcher started {expected_size} ranks, but {library_name()} sees only "
            f"{transport.size}: they are not from the same MPI. Use the mpiexec beside "
            f"{sys.executable}, or set MPI4PY_LIBMPI to the launcher's own library."
        )
    return transport


def serve_as_master(transport: "Transport", launcher: Connection) -> None:
    """Rank 0 is also the only worker when it is alone."""
    from mpilb.master import Master

    telling = threading.Lock()

    def tell(message: ForLauncher) -> None:
        with telling, contextlib.suppress(OSError):
            launcher.send_bytes(messages.encode(message))

    def pulse() -> None:
        """A slow disk is no reason to give this rank up, but an MPI call that hangs is."""
        while not master.done:
            time.sleep(_PULSE_S)
            entered_s = transport.entered_s
            if master.is_awaited and not (entered_s and time.monotonic() - entered_s > _PULSE_S):
                tell(messages.Pulse())

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                transport.send(MASTER, messages.decode(launcher.recv_bytes()))
        transport.send(MASTER, messages.Shutdown())

    master = Master(list(range(1, transport.size)) or [MASTER], transport.send, tell)
    for task in (listen, pulse):
        threading.Thread(target=task, name=task.__name__, daemon=True).start()
    try:
        _serve(transport, master, _new_worker(transport) if transport.size == 1 else None)
    except Exception:
        tell(Failure.of(JobError(f"rank 0 failed:\n{traceback.format_exc().rstrip()}")))
        for rank in range(1, transport.size):
            transport.send(rank, messages.Exit())


def serve_as_worker(transport: "Transport") -> NoReturn:
    worker = _new_worker(transport)

    def interrupt(_number: int, _frame: object) -> None:
        worker.done = True
        interrupted.set()

    interrupted = threading.Event()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's warning is for the launcher to act on.
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        _serve(transport, None, worker)
    except Exception:
        traceback.print_exc()
        interrupted.set()
    if worker.is_orphan:  # so that a user's own mpiexec does not report success
        leave(transport, StoppedError.exit_status)
    if interrupted.is_set():
        worker.leave()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)  # The other ranks would not notice a plain exit.
    leave(transport)


def leave(transport: "Transport", status: int = 0) -> NoReturn:
    """Skip the interpreter's teardown, which is slow and would wait for no reason."""
    transport.close()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _new_worker(transport: "Transport") -> "Worker":
    from mpilb.worker import Worker

    return Worker(transport)


def _serve(transport: "Transport", master: "Master | None", worker: "Worker | None") -> None:
    roles = [role for role in (master, worker) if role]
    now_s, clock_s = 0.0, time.monotonic()
    while not all(role.done for role in roles):
        for source, message in transport.receive():
            if master and isinstance(message, ForMaster | Died):
                master.handle(source, message)
            if worker and isinstance(message, ForWorker | Died):
                worker.handle(source, message)
        # Time for which this rank itself was suspended is not held against the others.
        before_s, clock_s = clock_s, time.monotonic()
        now_s += min(clock_s - before_s, _LONGEST_STEP_S)
        for role in roles:
            role.tick(now_s)


def main(address: str, size: str) -> NoReturn:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    try:
        transport = connect(int(size))
    except MpilbError as error:
        if not (launched_as() or (MASTER,))[0]:
            Client(address).send_bytes(messages.encode(Failure.of(error)))
        sys.exit()
    if transport.rank != MASTER:
        serve_as_worker(transport)
    serve_as_master(transport, Client(address))
    leave(transport)


if __name__ == "__main__":
    main(*sys.argv[1:])
