"""Make a resumable stop of SIGTERM, and of SIGUSR1, by which Slurm warns of the time limit."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from mpilb.errors import StoppedError

_SIGNALS = signal.SIGTERM, signal.SIGUSR1


class SignalledError(StoppedError, SystemExit):
    """A script that does not catch this ends with the status of a stop, and no traceback."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)
        super().__init__(f"stopped by {self.signal.name}")
        self.code = self.exit_status
        self.units_done = 0  # for the first time, in this run of the job


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A program's own handlers stay as they are, and only its main thread can have any."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [each for each in _SIGNALS if is_main and signal.getsignal(each) is signal.SIG_DFL]

    def handle_with(handler: "signal._HANDLER") -> None:
        for each in ours:
            signal.signal(each, handler)

    def stop(number: int, _frame: object) -> None:
        handle_with(signal.SIG_IGN)
        raise SignalledError(number)

    handle_with(stop)
    try:
        yield
    finally:
        handle_with(signal.SIG_DFL)
