"""The replicas that one host can see.

They lie in folders named `HOST.N`. A replica is the block's data, followed by a checksum of each
chunk of it. The name space holds the checksum of those checksums.
"""

import contextlib
import os
import re
from pathlib import Path

import xxhash

CHUNK_BYTES = 1 << 20
SUM_BYTES = 8

_REPLICA = re.compile(r"[0-9a-f]{16}-[0-9a-f]{24}(\.[0-9a-f]+\.partial)?")

checksum = xxhash.xxh3_64_digest


def host_of(folder: str) -> str:
    return folder.rpartition(".")[0]


def sums_bytes(size_bytes: int) -> int:
    return -(-size_bytes // CHUNK_BYTES) * SUM_BYTES


class Disk:
    """Other hosts call these methods by message, so they take and return only plain values."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, folder: str, name: str, offset: int, size: int) -> bytes:
        with (self.root / folder / name).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def write(self, folder: str, partial: str, offset: int, data: bytes) -> None:
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        with open(
            os.open(self.root / folder / partial, os.O_WRONLY | os.O_CREAT, 0o666), "wb"
        ) as file:
            file.seek(offset)
            file.write(data)

    def seal(self, folder: str, partial: str, name: str) -> None:
        """Give a replica its name, and return only when both would survive a power cut."""
        place = self.root / folder
        _sync(place / partial)
        (place / partial).replace(place / name)
        for parent in (place, self.root, self.root.parent):
            _sync(parent)

    def holds(self, folder: str, name: str) -> bool:
        return (self.root / folder / name).exists()

    def is_sound(self, folder: str, name: str, size_bytes: int, expected: bytes) -> bool:
        try:
            sums = b"".join(
                checksum(self.read(folder, name, start, min(CHUNK_BYTES, size_bytes - start)))
                for start in range(0, size_bytes, CHUNK_BYTES)
            )
            stored = self.read(folder, name, size_bytes, len(sums) + 1)
        except OSError:
            return False
        return stored == sums and checksum(sums) == expected

    def inventory(self) -> list[tuple[str, str]]:
        """The folder and name of every replica, whole or partial."""
        paths = self.root.glob("*/*")
        return [(path.parent.name, path.name) for path in paths if _REPLICA.fullmatch(path.name)]

    def delete(self, folder: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self.root / folder / name).unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
