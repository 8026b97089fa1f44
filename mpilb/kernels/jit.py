"""The one compilation policy: how a kernel's annotations become its machine types.

Kernels never allocate and never hold the GIL. They are compiled without reference counting, so
passing a named tuple of arrays to a helper costs nothing.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

from mpilb.kernels.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")


class Elements:
    """Marks a contiguous array of one dimension. Several dtypes make several compilations."""

    def __init__(self, *dtypes: Any) -> None:
        self.dtypes = dtypes


Array = NDArray[Any]
Bytes = Annotated[Array, Elements(np.uint8)]
Int32s = Annotated[Array, Elements(np.int32)]
Int64s = Annotated[Array, Elements(np.int64)]
UInt32s = Annotated[Array, Elements(np.uint32)]
UInt64s = Annotated[Array, Elements(np.uint64)]
Float64s = Annotated[Array, Elements(np.float64)]
Ranks = Annotated[Array, Elements(np.uint16, np.uint32)]
"""Items numbered from 1, commonest first, in 16 bits where they fit."""

_READ_ONLY = "read-only"
In = Annotated[T, _READ_ONLY]
"""An array that the kernel only reads, such as a view of an Arrow buffer."""

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, in our folder, without moving that of the user's own functions."""

    def __init__(self, function: Callable[..., Any]) -> None:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = users_folder

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skips the start of numba's compiler and runtime, which cached kernels do not need."""
        return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or load it from the cache, for its annotated types."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    arrays = list(dict.fromkeys(_arrays_among(hints)))
    signatures = [
        tuple(
            _machine_type(hint, dict(zip(arrays, dtypes, strict=True))) for hint in hints.values()
        )
        for dtypes in itertools.product(*(array.dtypes for array in arrays))
    ]
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    for signature in signatures:
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, for whatever types they pass."""
    jit = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
    return cast(Function, jit(function))


def _arrays_among(hints: dict[str, Any]) -> Iterator[Elements]:
    for hint in hints.values():
        if get_origin(hint) is Annotated:
            yield get_args(hint)[1]
        elif hint not in _SCALARS:
            yield from _arrays_among(get_type_hints(hint, include_extras=True))


def _machine_type(hint: Any, dtypes: dict[Elements, Any]) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if get_origin(hint) is Annotated:
        _, elements, *marks = get_args(hint)
        element = numba.from_dtype(np.dtype(dtypes[elements]))
        return types.Array(element, 1, "C", readonly=_READ_ONLY in marks)
    fields = get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([_machine_type(field, dtypes) for field in fields], hint)
