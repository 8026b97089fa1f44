"""`mpilb dfs`: the commands of the distributed file system."""

import contextlib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mpilb.cli.command import Overwrite, StoreOption, Workers
from mpilb.cli.terminal import Terminal
from mpilb.dfs.disk import host_of
from mpilb.dfs.namespace import SCHEME, Entry, NameSpace, normal_path, store_folder
from mpilb.errors import JobError
from mpilb.launch.environment import start_quickly

if TYPE_CHECKING:
    from mpilb.api.store import Store

app = typer.Typer(
    help="Keep files as replicated blocks on the hosts' own disks.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

StoredPath = Annotated[str, Argument(metavar="PATH", help="A path in the store.")]
LocalPath = Annotated[str, Argument(metavar="LOCAL", help="A plain path.")]
BlockRoot = Annotated[
    str | None,
    Option("--blocks", metavar="DIR", help="For a new store: a path on each host's own disk."),
]


@contextlib.contextmanager
def _with_workers(store: str | None, workers: int | None, **options: Any) -> Iterator["Store"]:
    start_quickly(own_code_only=True)
    from mpilb.launch.cluster import Cluster

    with Cluster(workers) as cluster, Terminal() as terminal:
        from mpilb.api.store import Store

        with Store(store, cluster, display=terminal, **options) as opened:
            yield opened


@app.command()
def put(
    local: LocalPath,
    path: StoredPath,
    block_size: Annotated[str | None, Option(metavar="SIZE", help="Default: 64MiB.")] = None,
    replicas: Annotated[
        int | None, Option(metavar="N", help="Default: 2, or 1 on a single host.")
    ] = None,
    overwrite: Overwrite = False,
    blocks: BlockRoot = None,
    store: StoreOption = None,
    workers: Workers = None,
) -> None:
    """Copy a file or a folder in."""
    normal_path(path)
    with _with_workers(store, workers, create=True, blocks=blocks) as opened:
        opened.put(local, path, block_size=block_size, replicas=replicas, overwrite=overwrite)


@app.command()
def get(
    path: StoredPath,
    local: LocalPath,
    overwrite: Overwrite = False,
    store: StoreOption = None,
    workers: Workers = None,
) -> None:
    """Copy a file or a folder out."""
    with _with_workers(store, workers) as opened:
        opened.get(path, local, overwrite=overwrite)


@app.command()
def cat(path: StoredPath, store: StoreOption = None, workers: Workers = None) -> None:
    """Print a file."""
    with _with_workers(store, workers) as opened, opened.open(path) as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


@app.command()
def ls(
    path: StoredPath = "/",
    recursive: Annotated[bool, Option("--recursive", "-r", help="Subfolders too.")] = False,
    store: StoreOption = None,
    workers: Workers = None,
) -> None:
    """List a folder: size in bytes, replicas, time and path."""
    with NameSpace(store_folder(store)) as names:
        top = names.get(normal_path(path))
        under = [
            e for e in names.walk(top.path)[1:] if recursive or os.path.dirname(e.path) == top.path
        ]
        for entry in under if top.is_folder else [top]:
            size, replicas = ("-", "-") if entry.is_folder else (entry.size_bytes, entry.replicas)
            print(f"{size:>14} {replicas:>2} {_time(entry)} {entry.path}{'/' * entry.is_folder}")


@app.command()
def stat(path: StoredPath, store: StoreOption = None, workers: Workers = None) -> None:
    """Show a file's blocks, and the folders that hold their replicas."""
    with NameSpace(store_folder(store)) as names:
        entry = names.get(normal_path(path))
        print(f"path: {entry.path}\ntype: {'folder' if entry.is_folder else 'file'}")
        print(f"size: {sum(each.size_bytes for each in names.walk(entry.path))}")
        print(f"modified: {_time(entry)}")
        if entry.blocks is not None:
            print(f"replicas: {entry.replicas}\nblocks: {len(entry.blocks)}")
            for block in entry.blocks:
                print(f"  {block.id} {block.size_bytes} {' '.join(block.replicas)}")


@app.command()
def mkdir(
    path: StoredPath, blocks: BlockRoot = None, store: StoreOption = None, workers: Workers = None
) -> None:
    """Make a folder, with its parents."""
    path = normal_path(path)
    with NameSpace(store_folder(store), create=True, blocks=blocks) as names:
        names.make_folder(path)


@app.command()
def mv(
    source: StoredPath,
    target: Annotated[str, Argument(metavar="TARGET", help="Its new path, or a folder.")],
    store: StoreOption = None,
    workers: Workers = None,
) -> None:
    """Move a file or a folder. Nothing is replaced."""
    with NameSpace(store_folder(store)) as names:
        into = os.path.basename(normal_path(source)) if target.endswith("/") else ""
        names.move(normal_path(source), normal_path(target + into))


@app.command()
def rm(
    path: StoredPath,
    recursive: Annotated[bool, Option("--recursive", "-r", help="With all that it holds.")] = False,
    store: StoreOption = None,
    workers: Workers = None,
) -> None:
    """Remove a file or a folder, and free its blocks."""
    with _with_workers(store, workers) as opened:
        opened.names.remove(normal_path(path), recursive=recursive)
        opened.collect_orphans()


@app.command()
def df(store: StoreOption = None, workers: Workers = None) -> None:
    """Show how many bytes each host holds."""
    with NameSpace(store_folder(store)) as names:
        files = [entry for entry in names.walk() if not entry.is_folder]
    held: Counter[str] = Counter()
    for block in (block for file in files for block in file.blocks or ()):
        for folder in block.replicas:
            held[host_of(folder)] += block.size_bytes
    for host, size_bytes in sorted(held.items()):
        print(f"{size_bytes:>14} on {host}")
    print(f"{sum(file.size_bytes for file in files):>14} in {len(files)} files, without replicas")


@app.command()
def fsck(store: StoreOption = None, workers: Workers = None) -> None:
    """Check every block, restore missing replicas and delete orphans."""
    with _with_workers(store, workers) as opened:
        health = opened.fsck()
    print(
        f"{health.blocks} blocks checked, {health.replicas_written} replicas restored, "
        f"{health.orphans_deleted} orphans deleted."
    )
    if health.absent_hosts:
        print(f"Not checked, since they have no worker: {', '.join(health.absent_hosts)}.")
    if health.lost_files:
        names = ", ".join(SCHEME + path for path in health.lost_files)
        raise JobError(f"these files have a block with no sound replica within reach: {names}")


def _time(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.modified_ns / 1e9):%Y-%m-%d %H:%M:%S}"
