"""The compiled inner loops: arrays in, arrays out.

`kernels.name` imports a module, and numba with it, on first use. So the launcher can describe a
job, and pickle its functions, without waiting for either.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpilb.kernels import (
        closed,
        closed_rows,
        flat,
        itemsets,
        joining,
        lattice,
        machine,
        partitioning,
        paths,
        quest,
        recoding,
        search,
        strings,
        tokens,
        vocabulary,
        workspace,
    )

__all__ = [
    "closed",
    "closed_rows",
    "flat",
    "itemsets",
    "joining",
    "lattice",
    "machine",
    "partitioning",
    "paths",
    "quest",
    "recoding",
    "search",
    "strings",
    "tokens",
    "vocabulary",
    "workspace",
]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
