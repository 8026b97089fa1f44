"""A slow link for tests and benchmarks: a loopback TCP proxy that follows a trace of rates."""

import contextlib
import itertools
import socket
import threading
import time

_PIECE_BYTES = 1 << 16


class Link:
    """`trace` has pairs of seconds and bytes a second, and repeats. A rate of 0 is a stall.

    Only the way from the server is slowed. When that has carried each of the `drops` in bytes,
    the connection breaks and `on_drop` is called.
    """

    def __init__(self, port, trace=((1, float("inf")),), drops=(), on_drop=lambda: None):
        self.sent_bytes, self.dropped = 0, 0
        self.last_byte_s = None
        self._port, self._drops, self._on_drop = port, sorted(drops), on_drop
        self._trace = itertools.cycle(trace)
        self._step_ends_s, self._rate, self._due_s = None, 0, 0.0
        self._turn = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in [(client, server, False), (server, client, True)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, is_slow):
        with contextlib.suppress(OSError):
            while data := source.recv(4 * _PIECE_BYTES):
                if is_slow and not self._admit(len(data)):
                    break
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def _admit(self, size):
        with self._turn:
            if self._drops and self.sent_bytes >= self._drops[0]:
                self._drops.pop(0)
                self.dropped += 1
                self._on_drop()
                return False
            if size > 1000:  # Handshakes neither start the trace nor count as data.
                self._pace(size)
                self.last_byte_s = time.monotonic()
            self.sent_bytes += size
            return True

    def _pace(self, size):
        while True:
            now_s = time.monotonic()
            while self._step_ends_s is None or now_s >= self._step_ends_s:
                seconds, self._rate = next(self._trace)
                self._step_ends_s = (self._step_ends_s or now_s) + seconds
            if self._rate:
                break
            time.sleep(self._step_ends_s - now_s)
        # Up to 50 ms of unused capacity carries over, as in a router's buffer.
        self._due_s = max(self._due_s, now_s - 0.05) + size / self._rate
        time.sleep(max(self._due_s - now_s, 0))
