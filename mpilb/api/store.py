"""Copy files into and out of a store, and keep it in order."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from mpilb.api.job import Job
from mpilb.api.options import check_whole
from mpilb.api.tasks import Task
from mpilb.dfs import upkeep
from mpilb.dfs.blocks import DEFAULT_BLOCK_BYTES, LostBlockError, chunks_of, default_replicas
from mpilb.dfs.disk import host_of
from mpilb.dfs.namespace import SCHEME, Entry, NameSpace, normal_path, store_folder
from mpilb.display import Display
from mpilb.errors import InputError, JobError
from mpilb.formats.files import StrPath
from mpilb.graph import Block
from mpilb.launch.cluster import Cluster
from mpilb.memory import parse_size
from mpilb.unit import current_unit

MOST_REPLICAS = 16
MOST_BLOCKS = 1_000_000


@dataclass
class Health:
    blocks: int = 0
    replicas_written: int = 0
    orphans_deleted: int = 0
    lost_files: list[str] = field(default_factory=list)
    absent_hosts: list[str] = field(default_factory=list)


class Store:
    """A store, with workers that do the copying. `names` lists, moves and removes without them."""

    def __init__(
        self,
        folder: StrPath | None,
        cluster: Cluster,
        *,
        create: bool = False,
        blocks: StrPath | None = None,
        display: Display | None = None,
    ) -> None:
        self.names = NameSpace(store_folder(folder), create=create, blocks=blocks)
        self._cluster, self._display = cluster, display or Display()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.names.close()

    def put(
        self,
        local: StrPath,
        path: str,
        *,
        block_size: str | int | None = None,
        replicas: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Copy a file or a folder in. It appears whole, and only once it is on disk."""
        block_bytes = parse_size(block_size or DEFAULT_BLOCK_BYTES, "--block-size")
        if replicas is not None:
            check_whole(replicas, "--replicas", MOST_REPLICAS)
        source, target = Path(os.path.abspath(local)), normal_path(path)
        if path.endswith("/") or (source.is_file() and self._is_folder(target)):
            target = normal_path(f"{target}/{source.name}")
        found = {normal_path(f"{target}/{p.relative_to(source)}"): p for p in _tree(source)}
        there = (entry.path for entry in self.names.walk(target) if not entry.is_folder)
        if other := next((name for name in there if name not in found), None):
            raise InputError(
                f"{SCHEME}{target} holds other files, such as {other}. "
                "End the path with / to copy into it."
            )
        self.names.check_free(target, overwrite=overwrite)
        before = {file: _version(file) for file in found.values() if not file.is_dir()}
        if sum(size // block_bytes for size, _ in before.values()) > MOST_BLOCKS:
            raise InputError(f"that is more than {MOST_BLOCKS:,} blocks. Raise --block-size.")
        replicas = replicas or default_replicas(self._hosts())
        ranges = {
            file: [(at, min(at + block_bytes, size)) for at in range(0, size, block_bytes)]
            for file, (size, _) in before.items()
        }
        tasks = [Task(partial(_write, f, *span, replicas)) for f in ranges for span in ranges[f]]
        written = iter(self._run("put", tasks))
        stored = {file: tuple(next(written) for _ in spans) for file, spans in ranges.items()}
        hosts = self._hosts()
        for file, blocks in stored.items():
            if _version(file) != before[file]:
                raise InputError(f"{file} changed while it was being stored")
            if not all(hosts & set(map(host_of, block.replicas)) for block in blocks):
                raise JobError(f"a host was lost with the only copy of part of {file}")
        now_ns = time.time_ns()
        entries = [Entry(name, now_ns, replicas, stored.get(file)) for name, file in found.items()]
        self.names.publish(target, entries, overwrite=overwrite)
        self.collect_orphans()

    def get(self, path: str, local: StrPath, *, overwrite: bool = False) -> None:
        """Copy a file or a folder out. It appears whole, or not at all."""
        source, target = self.names.get(normal_path(path)), Path(local).absolute()
        if target.is_dir() or os.fspath(local).endswith("/"):
            target /= os.path.basename(source.path) or "store"
        if target.exists() and not (overwrite and target.is_file() and not source.is_folder):
            advice = " Add --overwrite to replace it." * (target.is_file() and not overwrite)
            raise InputError(f"{target} exists.{advice}")
        partial_path = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            entries = self.names.walk(source.path)
            self._run("get", [t for e in entries for t in _fetches(e, source.path, partial_path)])
            partial_path.replace(target)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)
            with contextlib.suppress(OSError):
                partial_path.unlink()

    def open(self, path: str) -> IO[bytes]:
        """Read a file here, in this process."""
        entry = self.names.get(normal_path(path))
        if entry.blocks is None:
            raise InputError(f"{SCHEME}{entry.path} is a folder")
        job = self._job()
        job.store.borrow(self.names)
        job.store.blocks.files[SCHEME + entry.path] = entry.blocks
        return job.store.blocks.open(SCHEME + entry.path)

    def fsck(self) -> Health:
        """Check every replica, restore the number that each file asks for, and collect orphans."""
        blocks = [(entry, block) for entry in self.names.walk() for block in entry.blocks or ()]
        tasks = [Task(partial(_mend, b, entry.replicas), _holders(b)) for entry, b in blocks]
        findings: list[upkeep.Finding] = self._run("check", tasks)
        self.names.set_replicas({each.block.id: each.block.replicas for each in findings})
        lost = {entry.path for (entry, _), f in zip(blocks, findings, strict=True) if f.lost}
        return Health(
            blocks=len(blocks),
            replicas_written=sum(finding.written for finding in findings),
            orphans_deleted=self.collect_orphans(),
            lost_files=sorted(lost),
            absent_hosts=sorted({host for finding in findings for host in finding.absent_hosts}),
        )

    def collect_orphans(self) -> int:
        """Delete blocks that no file names. Does nothing while another run has the store open."""
        with self.names.alone() as alone:
            if not alone:
                return 0
            named = {block.id for entry in self.names.walk() for block in entry.blocks or ()}
            owners = {folder.name for folder in self.names.folder.glob("staging/*")}
            hosts = sorted(self._hosts())
            # Finding comes before deleting, so that a worker that wakes up late can do no harm.
            listed = self._run("list", [Task(partial(_list, host), [host]) for host in hosts])
        seen: set[tuple[str, str]] = set()
        tasks = []
        for host, replicas in zip(hosts, listed, strict=True):
            if orphans := upkeep.orphans(replicas, named, owners):
                tasks.append(Task(partial(_delete, host, orphans), [host]))
                seen.update(orphans)
        self._run("collect", tasks)
        return len(seen)

    def _is_folder(self, path: str) -> bool:
        entry = self.names.find(path)
        return entry is not None and entry.is_folder

    def _hosts(self) -> set[str]:
        return {worker.host for worker in self._job().workers}

    def _job(self) -> Job:
        return Job(cluster=self._cluster, display=self._display)

    def _run(self, name: str, tasks: Sequence[Task]) -> list[Any]:
        job = self._job()
        job.store.borrow(self.names)
        return job.run_tasks(name, tasks)


def _tree(path: Path) -> Iterator[Path]:
    try:
        if not path.is_dir() and not (path.is_file() and os.access(path, os.R_OK)):
            raise InputError(f"{path} is not a file or folder that can be read")
        yield path
        for child in sorted(path.iterdir()) if path.is_dir() else ():
            yield from _tree(child)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _holders(block: Block) -> list[str]:
    return [host_of(folder) for folder in block.replicas]


def _fetches(entry: Entry, root: str, target: Path) -> Iterator[Task]:
    """Makes the entry's place under the target, and yields the tasks that fill it."""
    place = target / os.path.relpath(entry.path, root)
    if entry.is_folder:
        place.mkdir()
    else:
        with place.open("wb") as file:
            file.truncate(entry.size_bytes)
    offset = 0
    for block in entry.blocks or ():
        yield Task(partial(_read, entry.path, block, place, offset), _holders(block))
        offset += block.size_bytes


# What follows runs on the workers.


def _write(file: Path, start: int, stop: int, replicas: int) -> Block:
    if not file.exists():
        raise InputError(f"{file} is not on a file system that every worker's host sees")
    return current_unit().job.blocks().write("0" * 16, chunks_of(file, start, stop), replicas)


def _read(name: str, block: Block, place: Path, offset: int) -> None:
    try:
        with place.open("r+b") as file:
            file.seek(offset)
            file.writelines(current_unit().job.blocks().read(block))
    except LostBlockError as error:
        raise LostBlockError(f"cannot read {SCHEME}{name}: {error}") from None
    except OSError as error:
        raise JobError(f"a worker cannot write to {place.parent}: {error.strerror}") from None


def _mend(block: Block, replicas: int) -> upkeep.Finding:
    return upkeep.mend(current_unit().job.blocks(), block, replicas)


def _list(host: str) -> list[tuple[str, str]]:
    return upkeep.inventory(current_unit().job.blocks(), host)


def _delete(host: str, replicas: list[tuple[str, str]]) -> None:
    upkeep.delete(current_unit().job.blocks(), host, replicas)
