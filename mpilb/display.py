"""What a running job tells its user."""

import sys
from collections.abc import Mapping
from typing import Any

from mpilb.messages import StageProgress


class Display:
    """Shows only notices. Commands replace it with one that also shows progress and results."""

    preview_rows: int | None = None
    """If set, a job without an output returns only this many rows, the strongest first."""

    def notice(self, text: str) -> None:
        print(f"mpilb: {text}", file=sys.stderr)

    def progress(self, stages: list[StageProgress]) -> None:
        pass

    def finished(self, summary: Mapping[str, Any]) -> None:
        pass
