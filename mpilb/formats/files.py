"""Find the files that an input names, and open them whatever their compression."""

import bz2
import functools
import glob
import lzma
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import pyarrow as pa

from mpilb.dfs.blocks import BLOCKS
from mpilb.dfs.namespace import NAMES, SCHEME, normal_path
from mpilb.errors import InputError

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], IO[bytes]]] = {
    ".gz": functools.partial(pa.input_stream, compression="gzip"),
    ".zst": functools.partial(pa.input_stream, compression="zstd"),
    ".lz4": functools.partial(pa.input_stream, compression="lz4"),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_HIDDEN = (".", "_")
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid)


class InputFile(NamedTuple):
    path: str
    size_bytes: int
    modified_ns: int
    origin: str  # the folder that it was found in, or its own path

    @property
    def compressed(self) -> bool:
        return _suffix(self.path) in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """In lower case, and without that of the compression."""
        return _suffix(os.path.splitext(self.path)[0] if self.compressed else self.path)

    @property
    def stored(self) -> bool:
        return self.path.startswith(SCHEME)

    def open(self) -> IO[bytes]:
        """A file that is not compressed can also seek."""
        stream = BLOCKS.get()().open(self.path) if self.stored else open(self._unchanged(), "rb")  # noqa: SIM115
        decompress = _DECOMPRESSORS.get(_suffix(self.path))
        return decompress(stream) if decompress else stream

    def open_arrow(self) -> pa.NativeFile:
        """The same, for Arrow's readers, which read a plain file without the GIL."""
        plain = not self.stored and not self.compressed
        return pa.OSFile(self._unchanged()) if plain else pa.PythonFile(self.open(), "r")

    def holders(self, start: int, stop: int) -> Counter[str]:
        """How many bytes of this part of the file each host has on its own disk."""
        return BLOCKS.get()().holders(self.path, start, stop) if self.stored else Counter()

    def _unchanged(self) -> str:
        """A rerun that read other data would mix two versions of the input."""
        status = os.stat(self.path)
        if (status.st_size, status.st_mtime_ns) != (self.size_bytes, self.modified_ns):
            raise InputError(f"{self.path} has changed since the job began")
        return self.path

    def unreadable(self, error: Exception) -> InputError:
        if isinstance(error, OSError) and error.errno:
            return InputError(f"cannot read {self.path}: {os.strerror(error.errno)}")
        return InputError(f"{self.path} is damaged or cut off: {error}")


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def find_files(inputs: Paths) -> list[InputFile]:
    """Each input is a file, a folder or a glob. A file that is named twice is read once."""
    names = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names:
        raise InputError("there is no input")
    found: dict[str, InputFile] = {}
    for name in map(os.path.expanduser, names):
        files = _stored_files(name) if name.startswith(SCHEME) else _plain_files(name)
        if not files:
            raise InputError(f"input {name} holds no files")
        found |= {file.path: file for file in files if file.path not in found}
    return list(found.values())


def _plain_files(name: str) -> list[InputFile]:
    matches = [name] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))
    if not matches:
        raise InputError(f"input {name} does not exist")
    try:
        return [file for match in matches for file in _files_at(os.path.abspath(match))]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _stored_files(name: str) -> list[InputFile]:
    if NAMES.get(None) is None:
        raise InputError(f"{name} can be read only by a job")
    names, known = NAMES.get()(), BLOCKS.get()().files
    if not (matches := names.glob(normal_path(name))):
        raise InputError(f"input {name} does not exist")
    files = []
    for match in matches:
        for entry in names.walk(match.path):
            below = entry.path.removeprefix(match.path).split("/")
            if entry.blocks is not None and not any(part.startswith(_HIDDEN) for part in below):
                path, origin = SCHEME + entry.path, SCHEME + match.path
                known[path] = entry.blocks
                files.append(InputFile(path, entry.size_bytes, entry.modified_ns, origin))
    return files


def _files_at(path: str, origin: str = "") -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            if not name.startswith(_HIDDEN):
                yield from _files_at(os.path.join(path, name), origin or path)
    elif stat.S_ISREG(status.st_mode):
        yield InputFile(path, status.st_size, status.st_mtime_ns, origin or path)
    else:
        raise InputError(f"input {path} is not a regular file, so it cannot be read twice")
