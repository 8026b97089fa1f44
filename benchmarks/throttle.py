"""Make workers slow, by stopping and continuing them many times a second."""

import contextlib
import os
import signal
import threading
import time

PERIOD_S = 0.02


@contextlib.contextmanager
def throttled(pids, shares):
    """Each process runs for its share of the time. Yields the shares, as a list to change.

    The turns are laid end to end, so that no more processes run at once than the shares add up to.
    """
    shares, done = list(shares), threading.Event()

    def cycle():
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while not done.is_set():
            begun_s, turns, at = time.monotonic(), [], 0.0
            for pid, share in zip(pids, shares, strict=True):
                turns += [(at % 1, signal.SIGCONT, pid), ((at + share) % 1, signal.SIGSTOP, pid)]
                at += share
            for phase, number, pid in sorted(turns):
                time.sleep(max(begun_s + phase * PERIOD_S - time.monotonic(), 0))
                os.kill(pid, number)
            time.sleep(max(begun_s + PERIOD_S - time.monotonic(), 0))

    assert all(0 < share < 1 for share in shares)
    thread = threading.Thread(target=cycle)
    thread.start()
    try:
        yield shares
    finally:
        done.set()
        thread.join()
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
