"""A load-balancing engine for data jobs on MPI clusters.

The API is imported on first use, so that rank 0 and `--help` do not wait for Arrow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mpilb.errors import InputError, JobError, MpilbError, StoppedError

if TYPE_CHECKING:
    from mpilb.api import (
        Cluster,
        Count,
        Job,
        Lines,
        Max,
        Min,
        Options,
        Source,
        Sum,
        Tables,
        Words,
        current_unit,
    )

__version__ = "0.1.0"

__all__ = [
    "Cluster",
    "Count",
    "InputError",
    "Job",
    "JobError",
    "Lines",
    "Max",
    "Min",
    "MpilbError",
    "Options",
    "Source",
    "StoppedError",
    "Sum",
    "Tables",
    "Words",
    "current_unit",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mpilb' has no attribute '{name}'")
    return getattr(importlib.import_module("mpilb.api"), name)
