"""What `mpilb doctor` runs as each rank: `python -m mpilb.launch.probe SIZE FOLDER SCRATCH`."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import psutil
from msgspec import Struct, json

from mpilb.allocation import allowed_cores, allowed_memory_bytes
from mpilb.errors import MpilbError
from mpilb.kernels.cache import cache_folder, is_compiled
from mpilb.launch.rank import connect, leave
from mpilb.scratch import scratch_root

MARK = "mpilb-probe "


class Folder(Struct):
    path: str
    file_system: str
    free_bytes: int
    fault: str | None


class Findings(Struct):
    host: str
    library: str
    cores: int
    memory_bytes: int
    scratch: Folder
    cache: Folder
    compiled: bool
    sees_working_folder: bool


def look_at(path: Path) -> Folder:
    """Or at its nearest parent, where a job would have to make it."""
    there = next(each for each in (path, *path.parents) if os.path.exists(each)).resolve()
    mounts = [
        each for each in psutil.disk_partitions(all=True) if there.is_relative_to(each.mountpoint)
    ]
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    try:
        tempfile.TemporaryFile(dir=there).close()
    except OSError as error:
        return Folder(str(path), file_system, 0, error.strerror)
    return Folder(str(path), file_system, psutil.disk_usage(str(there)).free, None)


def main(size: str, working_folder: str, scratch: str) -> None:
    try:
        transport = connect(int(size))
    except MpilbError as error:
        _say(str(error))
        return
    from mpilb.transport import library_name

    findings = Findings(
        socket.gethostname(),
        library_name(),
        allowed_cores(),
        allowed_memory_bytes(),
        look_at(scratch_root(scratch, transport.rank).absolute()),
        look_at(cache_folder().absolute()),
        is_compiled(),
        os.path.isdir(working_folder),
    )
    _say(findings)
    leave(transport)


def _say(news: Findings | str) -> None:
    """In one write, so that the ranks' lines do not mix."""
    os.write(sys.stdout.fileno(), MARK.encode() + json.encode(news) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
