"""Where compiled kernels are kept, and how they come to be compiled once for all ranks."""

import fcntl
import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mpilb.errors import JobError

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_COMPILERS = 2
_COMPLETE = "complete"


def cache_root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MPILB_CACHE") or caches / "mpilb")


@functools.cache
def cache_folder() -> Path:
    """One folder for each state of the kernels' sources, of numba and of the processor.

    numba alone would miss a change in a function that another file defines.
    """
    import numba
    from llvmlite import binding

    files = [*_SOURCES, Path(numba.__file__)]
    stamps = [(str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    key = hashlib.sha256(repr((stamps, processor, sys.version)).encode()).hexdigest()[:16]
    return cache_root() / f"kernels-{key}"


def is_compiled() -> bool:
    return os.path.exists(cache_folder() / _COMPLETE)


def compile_once(announce: Callable[[str], None]) -> None:
    """Fill the cache if it is empty. Of all the ranks that share it, one does and the rest wait."""
    folder = cache_folder()
    if is_compiled():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        raise JobError(
            f"cannot keep compiled kernels in {folder}: {error.strerror}. "
            "Set MPILB_CACHE to a folder that you can write, with working locks."
        ) from None
    with lock:
        if not is_compiled():
            announce("Compiling the kernels. This happens once and takes under a minute.")
            modules = [file for file in _SOURCES if "\n@kernel\n" in file.read_text()]
            with ThreadPoolExecutor(_COMPILERS) as pool:
                list(pool.map(_compile, modules))
            (folder / _COMPLETE).touch()


def _compile(source: Path) -> None:
    """Import a module in another process, where the compiler's memory is not the worker's."""
    command = [sys.executable, "-P", "-c", f"import {__package__}.{source.stem}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise JobError(f"cannot compile {source}:\n{result.stderr}")
