"""The name server: which files there are, and which blocks they are made of.

Every change is one transaction, so a file appears whole or not at all.
"""

import contextlib
import fcntl
import fnmatch
import os
import posixpath
import re
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import msgpack

from mpilb.errors import InputError, JobError
from mpilb.graph import Block

SCHEME = "dfs:"
FORMAT_VERSION = 1

_MOST_PATH_BYTES = 4096
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_BUSY_S = 60
_SCHEMA = [
    "CREATE TABLE settings (block_root TEXT NOT NULL)",
    """CREATE TABLE entries (
        path TEXT PRIMARY KEY,
        modified_ns INTEGER NOT NULL,
        replicas INTEGER NOT NULL,
        blocks BLOB  -- MessagePack; null for a folder
    ) WITHOUT ROWID""",
    "INSERT INTO entries VALUES ('/', 0, 0, NULL)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
]
# In SQLite's ordering, '0' is the character after '/'.
_AT_OR_UNDER = (
    "(path = :path OR (path >= rtrim(:path, '/') || '/' AND path < rtrim(:path, '/') || '0'))"
)


class Entry(NamedTuple):
    path: str
    modified_ns: int
    replicas: int
    blocks: tuple[Block, ...] | None

    @property
    def is_folder(self) -> bool:
        return self.blocks is None

    @property
    def size_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks or ())


def normal_path(name: str) -> str:
    """`dfs:/a//b/`, `/a/b` and `a/b` are the same path."""
    parts = [part for part in name.removeprefix(SCHEME).split("/") if part not in ("", ".")]
    if ".." in parts or _CONTROL.search(name) or len(name.encode()) > _MOST_PATH_BYTES:
        raise InputError(
            f"{name[:200]!r} is not a path in the store: one has no '..', no control characters, "
            f"and at most {_MOST_PATH_BYTES} bytes"
        )
    return "/" + "/".join(parts)


def store_folder(store: str | os.PathLike[str] | None) -> Path:
    store = store or os.environ.get("MPILB_STORE")
    if not store:
        raise InputError("name the store, with --store DIR or MPILB_STORE")
    return Path(store).expanduser().resolve()


class NameSpace:
    """An open store. While any process has it open, no other deletes a block."""

    def __init__(
        self, folder: Path, *, create: bool = False, blocks: str | os.PathLike[str] | None = None
    ) -> None:
        self.folder = folder
        if not create and not (folder / "names.db").exists():
            raise InputError(f"there is no store at {folder}")
        with contextlib.ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                self._users = stack.enter_context((folder / "users.lock").open("a+"))
                fcntl.flock(self._users, fcntl.LOCK_SH)
                self._db = sqlite3.connect(
                    folder / "names.db", _BUSY_S, isolation_level=None, check_same_thread=False
                )
                stack.callback(self._db.close)
                self._db.execute("PRAGMA synchronous = EXTRA")
                self.block_root = self._open(
                    (blocks and os.path.abspath(os.path.expanduser(blocks))) or None
                )
            except (OSError, sqlite3.Error) as error:
                raise InputError(f"cannot open the store at {folder}: {error}") from None
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _open(self, blocks: str | None) -> Path:
        if not self._version():
            with self._transaction():
                if not self._version():
                    # Several stores may share a disk, and each collects only its own orphans.
                    root = f"{blocks}/{secrets.token_hex(8)}" if blocks else "blocks"
                    for statement in _SCHEMA:
                        self._db.execute(statement)
                    self._db.execute("INSERT INTO settings VALUES (?)", [root])
        if self._version() != FORMAT_VERSION:
            raise InputError(
                f"the store at {self.folder} has format {self._version()}, and this version of "
                f"mpilb reads format {FORMAT_VERSION}. Upgrade mpilb."
            )
        [root] = self._db.execute("SELECT block_root FROM settings").fetchone()
        if blocks and posixpath.dirname(root) != blocks:
            raise InputError(f"the store at {self.folder} keeps its blocks in {self.folder / root}")
        return self.folder / str(root)

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    @contextlib.contextmanager
    def alone(self) -> Iterator[bool]:
        """Keep others out for a while, if nobody else has the store open. Yields whether so."""
        try:
            fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        except BlockingIOError:
            alone = False
        try:
            yield alone
        finally:
            fcntl.flock(self._users, fcntl.LOCK_SH)

    def find(self, path: str) -> Entry | None:
        return next(self._select("path = :path", path), None)

    def get(self, path: str) -> Entry:
        if entry := self.find(path):
            return entry
        raise InputError(f"{SCHEME}{path} does not exist")

    def walk(self, path: str = "/") -> list[Entry]:
        """The entry itself and everything under it, in order."""
        return list(self._select(_AT_OR_UNDER, path))

    def glob(self, pattern: str) -> list[Entry]:
        if entry := self.find(pattern):
            return [entry]
        wanted = pattern.split("/")
        return [
            entry
            for entry in self.walk()
            if len(parts := entry.path.split("/")) == len(wanted)
            and all(map(fnmatch.fnmatchcase, parts, wanted))
        ]

    def make_folder(self, path: str) -> None:
        with self._transaction():
            self._make_folders(path)

    def publish(self, path: str, entries: Iterable[Entry], *, overwrite: bool) -> None:
        """Put entries at or under `path`, in place of whatever is there."""
        with self._transaction():
            self.check_free(path, overwrite=overwrite)
            self._db.execute(f"DELETE FROM entries WHERE {_AT_OR_UNDER}", {"path": path})
            for entry in entries:
                self._make_folders(posixpath.dirname(entry.path))
                self._insert(entry)

    def check_free(self, path: str, *, overwrite: bool) -> None:
        if path == "/":
            raise InputError("the root of the store cannot be replaced")
        there = self.walk(path)
        if any(not entry.is_folder for entry in there) and not overwrite:
            raise InputError(f"{SCHEME}{path} exists. Add --overwrite to replace it.")
        self._missing_folders(posixpath.dirname(path))

    def move(self, source: str, target: str) -> None:
        """Into `target` if that is a folder. Nothing is replaced."""
        with self._transaction():
            self.get(source)
            if (there := self.find(target)) and there.is_folder:
                target = posixpath.join(target, posixpath.basename(source))
            if f"{target}/".startswith(f"{source.rstrip('/')}/"):
                raise InputError(f"{SCHEME}{source} cannot be moved into itself")
            if self.find(target):
                raise InputError(f"{SCHEME}{target} exists")
            self._make_folders(posixpath.dirname(target))
            self._db.execute(
                "UPDATE entries SET path = :target || substr(path, length(:path) + 1) "
                f"WHERE {_AT_OR_UNDER}",
                {"path": source, "target": target},
            )

    def remove(self, path: str, *, recursive: bool) -> None:
        with self._transaction():
            self.get(path)
            if path == "/":
                raise InputError("the root of the store cannot be removed")
            if len(self.walk(path)) > 1 and not recursive:
                raise InputError(f"{SCHEME}{path} is not empty. Add --recursive to remove it.")
            self._db.execute(f"DELETE FROM entries WHERE {_AT_OR_UNDER}", {"path": path})

    def set_replicas(self, replicas: Mapping[str, tuple[str, ...]]) -> None:
        """By block id, so that it does not matter if a file has been moved in the meantime."""
        with self._transaction():
            for entry in self.walk():
                blocks = tuple(
                    block._replace(replicas=replicas.get(block.id, block.replicas))
                    for block in entry.blocks or ()
                )
                if entry.blocks and blocks != entry.blocks:
                    self._insert(entry._replace(blocks=blocks))

    def _missing_folders(self, path: str) -> list[str]:
        missing = []
        while not (entry := self.find(path)):
            missing.append(path)
            path = posixpath.dirname(path)
        if not entry.is_folder:
            raise InputError(f"{SCHEME}{path} is a file, not a folder")
        return missing

    def _make_folders(self, path: str) -> None:
        for folder in self._missing_folders(path):
            self._insert(Entry(folder, time.time_ns(), 0, None))

    def _insert(self, entry: Entry) -> None:
        blocks = None if entry.blocks is None else msgpack.encode(entry.blocks)
        self._db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", [*entry[:3], blocks])

    def _select(self, condition: str, path: str) -> Iterator[Entry]:
        query = f"SELECT * FROM entries WHERE {condition} ORDER BY path"
        for name, modified_ns, replicas, packed in self._db.execute(
            query, {"path": path}
        ).fetchall():
            blocks = packed and msgpack.decode(packed, type=tuple[Block, ...])
            yield Entry(name, modified_ns, replicas, blocks)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield
        except sqlite3.OperationalError as error:
            raise JobError(f"cannot change the store at {self.folder}: {error}") from None


NAMES: ContextVar[Callable[[], NameSpace]] = ContextVar("names")
"""How the launcher opens the store of the job that is being described."""
