"""A job's commits, on disk, from which a later run goes on."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack

from mpilb.errors import InputError
from mpilb.graph import Identity, Plan
from mpilb.messages import Commit, Cut

_FILE = "journal.db"
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;  -- which lets the write-ahead log work on NFS
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;  -- parts are not synced either, and a resume checks them
    CREATE TABLE IF NOT EXISTS header (id INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS commits (unit INTEGER, data BLOB);
"""


class Header(Struct, frozen=True):
    """`tokens` has one entry for each run so far. The last two are set just before publishing."""

    identity: Identity
    plan: Plan
    tokens: list[str]
    stamp: str | None = None
    summary: dict[str, Any] | None = None


class Journal:
    def __init__(self, folder: Path) -> None:
        self._db = sqlite3.connect(folder / _FILE, timeout=0)
        try:
            self._db.executescript(_SETUP)
        except sqlite3.Error:
            self.close()
            raise

    def header(self) -> Header | None:
        row = self._db.execute("SELECT data FROM header").fetchone()
        return msgpack.decode(row[0], type=Header) if row else None

    def entries(self) -> Iterator[tuple[int, Commit | Cut]]:
        for unit, data in self._db.execute("SELECT * FROM commits ORDER BY rowid"):
            yield unit, msgpack.decode(data, type=Commit | Cut)

    def set_header(self, header: Header) -> None:
        with self._db:
            self._db.execute("REPLACE INTO header VALUES (1, ?)", [msgpack.encode(header)])

    def record(self, commits: Iterable[tuple[int, Commit | Cut]]) -> None:
        rows = [(unit, msgpack.encode(commit)) for unit, commit in commits]
        with self._db:
            self._db.executemany("INSERT INTO commits VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()


def read_header(folder: Path) -> Header | None:
    """None if there is no journal."""
    if not (folder / _FILE).exists():
        return None
    try:
        with contextlib.closing(Journal(folder)) as journal:
            return journal.header()
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            raise InputError(f"another job is using {folder}") from None
        raise InputError(f"cannot resume from {folder}: {error}. Run without --resume.") from None
