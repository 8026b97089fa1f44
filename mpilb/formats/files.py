"""Find the files that an input names, and open them whatever their compression."""

import bz2
import functools
import glob
import lzma
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from mpilb.errors import InputError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_DECOMPRESSORS: dict[str, Callable[[str], IO[bytes]]] = {
    ".gz": functools.partial(pa.input_stream, compression="gzip"),
    ".zst": functools.partial(pa.input_stream, compression="zstd"),
    ".lz4": functools.partial(pa.input_stream, compression="lz4"),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid)


class InputFile(NamedTuple):
    path: str
    size_bytes: int
    modified_ns: int
    origin: str  # the folder that it was found in, or its own path

    @property
    def compressed(self) -> bool:
        return Path(self.path).suffix.lower() in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """In lower case, and without that of the compression."""
        path = Path(self.path.lower())
        return (path.with_suffix("") if self.compressed else path).suffix

    def open(self) -> IO[bytes]:
        """A file that is not compressed can also seek."""
        if os.stat(self.path).st_size != self.size_bytes:
            raise InputError(f"{self.path} has changed since the job began")
        decompress = _DECOMPRESSORS.get(Path(self.path).suffix.lower())
        return decompress(self.path) if decompress else open(self.path, "rb")

    def unreadable(self, error: Exception) -> InputError:
        if isinstance(error, OSError) and error.errno:
            return InputError(f"cannot read {self.path}: {os.strerror(error.errno)}")
        return InputError(f"{self.path} is damaged or cut off: {error}")


def find_files(inputs: Paths) -> list[InputFile]:
    """Each input is a file, a folder or a glob. A file that is named twice is read once."""
    names = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names:
        raise InputError("there is no input")
    found: dict[str, InputFile] = {}
    for name in map(os.path.expanduser, names):
        matches = [name] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise InputError(f"input {name} does not exist")
        try:
            files = [file for match in matches for file in _files_at(os.path.abspath(match))]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if not files:
            raise InputError(f"input {name} holds no files")
        found |= {file.path: file for file in files if file.path not in found}
    return list(found.values())


def _files_at(path: str, origin: str = "") -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            if not name.startswith((".", "_")):
                yield from _files_at(os.path.join(path, name), origin or path)
    elif stat.S_ISREG(status.st_mode):
        yield InputFile(path, status.st_size, status.st_mtime_ns, origin or path)
    else:
        raise InputError(f"input {path} is not a regular file, so it cannot be read twice")
