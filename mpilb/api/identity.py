"""Tell whether a job is the one that a journal was written for."""

import io
import sys
from types import CodeType
from typing import Any

import cloudpickle
import xxhash

from mpilb import __version__
from mpilb.errors import InputError
from mpilb.graph import Identity


class _Canonical(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between two runs of one program. Nothing is ever unpickled."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):  # Equal strings may or may not be one object.
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, type) and not _is_importable(value):
            # cloudpickle gives such a class a random id.
            if value in self.classes:
                return self.classes.index(value)
            self.classes.append(value)
            own = {
                n: v
                for n, v in vars(value).items()
                if not n.startswith(("_abc_", "__")) or callable(v)
            }
            return value.__qualname__, value.__bases__, own
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return (value.py_func,)
        return None

    def digest(self, value: Any) -> None:
        self.classes: list[type] = []
        self.dump(value)


def _is_importable(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and kind.__module__ != "__main__" and "<" not in kind.__qualname__


def code_digest(parts: Any) -> bytes:
    stream = io.BytesIO()
    _Canonical(stream).digest((__version__, parts))
    return xxhash.xxh3_128_digest(stream.getbuffer())


def check_same(earlier: Identity, now: Identity) -> None:
    for path in sorted(earlier.inputs.keys() | now.inputs.keys()):
        if earlier.inputs.get(path) != now.inputs.get(path):
            change = "is new" if path not in earlier.inputs else "has changed"
            change = "is no longer an input" if path not in now.inputs else change
            raise InputError(f"cannot resume: {path} {change}. Run without --resume.")
    if earlier.code != now.code:
        raise InputError(
            "cannot resume: the stopped job had other options or code. Run without --resume."
        )
