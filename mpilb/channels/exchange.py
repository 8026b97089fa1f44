"""Get shards from the workers that wrote them, and serve this worker's own.

A fetch copies the wanted partitions to the local disk, so it takes no memory to speak of, and a
unit can read them as often as it likes. A shard on a disk that this worker can see is not copied.
What its writer holds in memory, the reader also keeps there while it has room.
"""

import contextlib
import itertools
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from mpilb.channels.files import ShardFile, Spool
from mpilb.channels.held import HeldShards
from mpilb.messages import Data, Fetch, Send, Shard
from mpilb.scratch import shard_path, worker_folder

PATIENCE_S = 8.0
_WINDOW_BYTES = 2 << 20
_BACKLOG_BYTES = 16 << 20

Copy = Future[ShardFile | None]
"""Comes to None if the shard cannot be had."""

_request_ids = itertools.count()


@dataclass
class _Request:
    worker: int
    path: Path
    copies: deque[Copy]
    start: int = 0
    end: int = 0
    spool: Spool | None = None  # for a shard of a memory channel


class Fetcher:
    """Any thread may `request`. The thread that receives messages calls the rest."""

    def __init__(self, root: Path, token: str, rank: int, send: Send, held: HeldShards) -> None:
        self.held = held
        self._root, self._token, self._rank, self._send = root, token, rank, send
        self._copies: defaultdict[Shard, list[tuple[frozenset[int] | None, Copy]]]
        self._copies = defaultdict(list)
        self._requests: dict[int, _Request] = {}
        self._waiting_since_s: dict[int, float] = {}
        self._lock = threading.Lock()

    def request(self, shards: Iterable[Shard], partitions: list[int]) -> list[Copy]:
        """Ask each worker once for all that is not yet here or on its way.

        Returns, for each shard, the copy that will hold the first of the partitions.
        """
        firsts = []
        asks: defaultdict[tuple[int, frozenset[int]], dict[Shard, Copy]] = defaultdict(dict)
        with self._lock:
            for shard in shards:
                copies = self._usable_copies(shard)
                if all(held is not None for held, _ in copies):
                    absent = frozenset(partitions).difference(*(held or () for held, _ in copies))
                    if absent:
                        asks[shard.worker, absent][shard] = copy = Copy()
                        copies.append((absent, copy))
                firsts.append(next(c for held, c in copies if not held or partitions[0] in held))
            for (worker, absent), asked in asks.items():
                request = next(_request_ids)
                path = worker_folder(self._root, self._token, self._rank) / f"{request}.fetched"
                self._requests[request] = _Request(worker, path, deque(asked.values()))
                self._send(worker, Fetch(self._token, request, list(asked), sorted(absent)))
        return firsts

    def on_data(self, message: Data) -> None:
        request = self._requests.get(message.request)
        if request is None:
            return
        self._waiting_since_s.pop(request.worker, None)
        try:
            whole = (self._hold if message.in_memory else self._store)(request, message)
        except OSError as error:
            for copy in self._requests.pop(message.request).copies:
                copy.set_exception(error)
            return
        if message.ends_shard:
            request.copies.popleft().set_result(whole)
            request.start, request.spool = request.end, None
            if not request.copies:
                del self._requests[message.request]

    def tick(self, now_s: float, dead: Collection[int]) -> None:
        """Give up on workers that are dead, or have sent nothing for too long."""
        with self._lock:
            since_s = self._waiting_since_s
            since_s = {r.worker: since_s.get(r.worker, now_s) for r in self._requests.values()}
            self._waiting_since_s = since_s
            for number, request in list(self._requests.items()):
                if request.worker in dead or now_s - since_s[request.worker] > PATIENCE_S:
                    for copy in self._requests.pop(number).copies:
                        copy.set_result(None)

    def _store(self, request: _Request, message: Data) -> ShardFile | None:
        with request.path.open("ab") as file:
            request.end += file.write(message.data)
        is_whole = message.ends_shard and message.data
        return ShardFile(request.path, request.start, request.end) if is_whole else None

    def _hold(self, request: _Request, message: Data) -> ShardFile | None:
        path = request.path.with_stem(f"{message.request}-{len(request.copies)}")
        spool = request.spool = request.spool or Spool(path, self.held.has_room)
        spool.stream.write(message.data)
        spool.check_room()
        if not (message.ends_shard and message.data):
            return None
        self.held.hold(whole := spool.close())
        return whole

    def _usable_copies(self, shard: Shard) -> list[tuple[frozenset[int] | None, Copy]]:
        copies = self._copies[shard]
        copies[:] = [(held, copy) for held, copy in copies if not _has_failed(copy)]
        if not copies:
            folder = worker_folder(self._root, self._token, shard.worker)
            with contextlib.suppress(OSError):
                copy = Copy()
                copy.set_result(self.held.open(shard_path(folder, shard.channel, shard.attempt)))
                copies.append((None, copy))
        return copies


def _has_failed(copy: Copy) -> bool:
    return copy.done() and (copy.exception() is not None or copy.result() is None)


class Server:
    """Answers fetches in turns, and no faster than their readers take the data."""

    def __init__(
        self, folder: Path, send: Send, backlog_bytes: Counter[int], held: HeldShards
    ) -> None:
        self._held = held
        self._folder, self._send, self._backlog_bytes = folder, send, backlog_bytes
        self._replies: deque[tuple[int, Iterator[Data]]] = deque()

    def on_fetch(self, reader: int, fetch: Fetch) -> None:
        self._replies.append((reader, self._reply(fetch)))

    def tick(self) -> None:
        backlog_bytes, blocked = self._backlog_bytes.copy(), 0
        while blocked < len(self._replies) and backlog_bytes.total() < _BACKLOG_BYTES:
            reader, reply = self._replies.popleft()
            if backlog_bytes[reader] >= _WINDOW_BYTES:
                blocked += 1
            elif data := next(reply, None):
                self._send(reader, data)
                backlog_bytes[reader] += len(data.data)
            else:
                continue
            self._replies.append((reader, reply))

    def _reply(self, fetch: Fetch) -> Iterator[Data]:
        for shard in fetch.shards:
            pending, in_memory = b"", False
            try:
                file = self._held.open(shard_path(self._folder, shard.channel, shard.attempt))
                in_memory = file.in_memory
                for piece in file.extract(fetch.partitions):
                    if len(pending) + len(piece) > _WINDOW_BYTES // 4 and pending:
                        yield Data(fetch.request, pending, ends_shard=False, in_memory=in_memory)
                        pending = b""
                    pending += piece
            except OSError:
                pending = b""
            yield Data(fetch.request, pending, ends_shard=True, in_memory=in_memory)
