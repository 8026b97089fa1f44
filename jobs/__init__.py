"""The applications. Each is imported on first use, so that `--help` does not wait for Arrow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpilb.jobs.buddy_join.job import join
    from mpilb.jobs.buddy_join.synthetic import generate_tables
    from mpilb.jobs.pfp.job import mine, rules
    from mpilb.jobs.pfp.quest import generate_baskets

__all__ = ["generate_baskets", "generate_tables", "join", "mine", "rules"]

_MODULES = {
    "generate_tables": "buddy_join.synthetic",
    "join": "buddy_join.job",
    "generate_baskets": "pfp.quest",
    "mine": "pfp.job",
    "rules": "pfp.job",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mpilb.jobs' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
