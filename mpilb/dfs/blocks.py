"""Read and write blocks, wherever their replicas are."""

import bisect
import contextlib
import io
import itertools
import secrets
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from mpilb.dfs.disk import CHUNK_BYTES, SUM_BYTES, Disk, checksum, host_of, sums_bytes
from mpilb.errors import JobError
from mpilb.graph import Block

DEFAULT_BLOCK_BYTES = 64 << 20
_CHUNKS_IN_FLIGHT = 4

Ask = Callable[[str, str, list[Any]], Future[Any]]
"""Call a method of `Disk` on another host. The future raises OSError if that fails."""


class LostBlockError(JobError):
    """No replica of a block is both sound and within reach."""


def default_replicas(hosts: Collection[str]) -> int:
    return 2 if len(hosts) > 1 else 1


class Blocks:
    """`host` is this one, and `hosts` are those that have workers, where that is known."""

    def __init__(self, disk: Disk, host: str, hosts: Sequence[str] | None, ask: Ask, slot: int = 0):
        self.host, self.hosts = host, hosts
        self.files: dict[str, tuple[Block, ...]] = {}  # the job's inputs
        self._disk, self._ask, self._slot = disk, ask, slot

    def open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(StoredReader(name, self.files[name], self))

    def holders(self, name: str, start: int, stop: int) -> Counter[str]:
        """How many bytes of this part of a file each host has."""
        held: Counter[str] = Counter()
        for block in self.files[name]:
            if (overlap := min(stop, block.size_bytes) - max(start, 0)) > 0:
                held.update(dict.fromkeys(map(host_of, block.replicas), overlap))
            start, stop = start - block.size_bytes, stop - block.size_bytes
        return held

    def is_near(self, folder: str) -> bool:
        """A folder on a shared file system is near to every host, whatever it is named for."""
        return host_of(folder) == self.host or (self._disk.root / folder).is_dir()

    def is_within_reach(self, folder: str) -> bool:
        return self.hosts is None or host_of(folder) in self.hosts or self.is_near(folder)

    def call(self, folder: str, method: str, *arguments: Any) -> Future[Any]:
        host = self.host if self.is_near(folder) else host_of(folder)
        return self.call_host(host, method, folder, *arguments)

    def call_host(self, host: str, method: str, *arguments: Any) -> Future[Any]:
        if host != self.host:
            return self._ask(host, method, list(arguments))
        answer: Future[Any] = Future()
        try:
            answer.set_result(getattr(self._disk, method)(*arguments))
        except OSError as error:
            answer.set_exception(error)
        return answer

    def exists(self, block: Block) -> bool:
        answers = (self.call(folder, "holds", block.id) for folder in self._nearest_first(block))
        return any(not answer.exception() and answer.result() for answer in answers)

    def read(self, block: Block, first_chunk: int = 0, *, repair: bool = True) -> Iterator[bytes]:
        """Checked chunks. A bad replica is read around, and then rewritten from a good one."""
        bad: list[str] = []
        for folder in self._nearest_first(block):
            try:
                for chunk in self._read_replica(block, folder, first_chunk):
                    while bad and repair:
                        with contextlib.suppress(OSError, LostBlockError):
                            self.copy(block, bad.pop())
                    first_chunk += 1
                    yield chunk
                return
            except OSError:
                bad.append(folder)
        absent = sorted({host_of(f) for f in block.replicas if not self.is_within_reach(f)})
        raise LostBlockError(
            f"every replica of block {block.id} is damaged or missing"
            + (f", or is on a host without a worker ({', '.join(absent)})" if absent else "")
        )

    def write(self, owner: str, chunks: Iterable[bytes], replicas: int | None = None) -> Block:
        """The first replica stays on this host. Returns once all of them are on disk."""
        name, folder = f"{owner}-{secrets.token_hex(12)}", f"{self.host}.{self._slot}"
        size_bytes, sums = self._write_replica(folder, name, chunks)
        block = Block(name, size_bytes, checksum(sums), (folder,))
        return self.replicate(block, replicas or default_replicas(self.hosts or ()))

    def replicate(self, block: Block, replicas: int) -> Block:
        """Add replicas until there are enough, each on a host that has the fewest so far."""
        hosts = sorted(
            self.hosts or [self.host], key=lambda host: checksum((block.id + host).encode())
        )
        while len(block.replicas) < replicas:
            used = Counter(map(host_of, block.replicas))
            host = min(hosts, key=used.__getitem__)
            slots = (f"{host}.{slot}" for slot in itertools.count())
            folder = next(folder for folder in slots if folder not in block.replicas)
            try:
                self.copy(block, folder)
                block = block._replace(replicas=(*block.replicas, folder))
            except OSError:
                hosts.remove(host)
                if not hosts:
                    raise
        return block

    def copy(self, block: Block, folder: str) -> None:
        self._write_replica(folder, block.id, self.read(block, repair=False))

    def _nearest_first(self, block: Block) -> list[str]:
        folders = filter(self.is_within_reach, block.replicas)
        return sorted(folders, key=lambda f: (host_of(f) != self.host, not self.is_near(f)))

    def _read_replica(self, block: Block, folder: str, first_chunk: int) -> Iterator[bytes]:
        size = block.size_bytes
        sums = self.call(folder, "read", block.id, size, sums_bytes(size)).result()
        if checksum(sums) != block.checksum:
            raise OSError("the checksums are damaged")
        starts = range(first_chunk * CHUNK_BYTES, size, CHUNK_BYTES)
        reads = (self.call(folder, "read", block.id, s, min(CHUNK_BYTES, size - s)) for s in starts)
        ahead = 1 if self.is_near(folder) else _CHUNKS_IN_FLIGHT
        for number, chunk in enumerate(_results(reads, ahead), first_chunk):
            if checksum(chunk) != sums[number * SUM_BYTES : (number + 1) * SUM_BYTES]:
                raise OSError("a chunk is damaged")
            yield chunk

    def _write_replica(self, folder: str, name: str, chunks: Iterable[bytes]) -> tuple[int, bytes]:
        partial, sums = f"{name}.{secrets.token_hex(4)}.partial", bytearray()
        size = 0

        def writes() -> Iterator[Future[Any]]:
            nonlocal size
            for chunk in chunks:
                yield self.call(folder, "write", partial, size, chunk)
                sums.extend(checksum(chunk))
                size += len(chunk)
            yield self.call(folder, "write", partial, size, bytes(sums))

        deque(_results(writes(), _CHUNKS_IN_FLIGHT), maxlen=0)
        self.call(folder, "seal", partial, name).result()
        return size, bytes(sums)


def _results(calls: Iterator[Future[Any]], in_flight: int) -> Iterator[Any]:
    pending = deque(itertools.islice(calls, in_flight - 1))
    for call in calls:
        pending.append(call)
        yield pending.popleft().result()
    for call in pending:
        yield call.result()


def chunks_of(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """Part of a local file, cut as `Blocks.write` needs it."""
    with open(path, "rb") as file:
        file.seek(start)
        for at in range(start, stop, CHUNK_BYTES):
            wanted = min(CHUNK_BYTES, stop - at)
            if len(chunk := file.read(wanted)) < wanted:
                raise JobError(f"{path} has shrunk while it was being stored")
            yield chunk


class StoredReader(io.RawIOBase):
    """A stored file as a seekable stream. Reading on from where it stands keeps chunks coming."""

    def __init__(self, name: str, parts: Sequence[Block], blocks: Blocks) -> None:
        self._name, self._parts, self._blocks = name, parts, blocks
        self._starts = [0, *itertools.accumulate(part.size_bytes for part in parts)]
        self._position = self._chunk_start = 0
        self._chunk = b""
        self._chunks = self._chunks_from(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._starts[-1]:
            return 0
        end = self._chunk_start + len(self._chunk)
        if not self._chunk_start <= self._position < end:
            if self._position != end:
                self._chunks = self._chunks_from(self._position)
            self._chunk_start, self._chunk = next(self._chunks)
        data = memoryview(self._chunk)[self._position - self._chunk_start :][: len(buffer)]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _chunks_from(self, position: int) -> Iterator[tuple[int, bytes]]:
        for number in range(bisect.bisect_right(self._starts, position) - 1, len(self._parts)):
            skipped = max(position - self._starts[number], 0) // CHUNK_BYTES
            starts = itertools.count(self._starts[number] + skipped * CHUNK_BYTES, CHUNK_BYTES)
            try:
                yield from zip(
                    starts, self._blocks.read(self._parts[number], skipped), strict=False
                )
            except LostBlockError as error:
                raise LostBlockError(f"cannot read {self._name}: {error}") from None


BLOCKS: ContextVar[Callable[[], Blocks]] = ContextVar("blocks")
"""How this thread gets at the blocks of its job's store."""
