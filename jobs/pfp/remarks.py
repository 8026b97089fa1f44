"""What a user is told after mining: what was left out, and why a result is empty."""

from collections.abc import Mapping
from typing import Any

from mpilb.display import Display
from mpilb.jobs.pfp.query import Query
from mpilb.messages import StageProgress

ABSENT = "absent_item:"
"""With an item's name, the counter that marks an excluded item that occurs nowhere."""


class Remarks(Display):
    """Adds them to another display."""

    def __init__(self, display: Display, query: Query, result: str) -> None:
        self._display, self._query, self._result = display, query, result
        self.preview_rows = display.preview_rows

    def notice(self, text: str) -> None:
        self._display.notice(text)

    def progress(self, stages: list[StageProgress]) -> None:
        self._display.progress(stages)

    def finished(self, summary: Mapping[str, Any]) -> None:
        self._display.finished(summary)
        if skipped := summary["rows_skipped"]:
            rows = "1 row that belongs" if skipped == 1 else f"{skipped:,} rows that belong"
            self.notice(f"Skipped {rows} to no basket: the key or the whole row is empty.")
        for name in self._query.exclude:
            if f"{ABSENT}{name}" in summary:
                self.notice(f"Warning: --exclude names {name!r}, which is in no basket.")
        if not summary["output_rows"]:
            self.notice(self._why_empty(summary))

    def _why_empty(self, summary: Mapping[str, Any]) -> str:
        commonest, baskets = summary["commonest_count"], summary["baskets"]
        if self._query.include:
            fact = "The items of --include are together"
        else:
            fact = "The commonest item is"
        reached = commonest >= summary["min_count"]
        return (
            f"No {self._result} was found. {fact} in {commonest:,} of {baskets:,} baskets "
            f"({100 * commonest / baskets:.3g}%), and the threshold is {summary['min_count']:,}. "
            + ("Lower a threshold, or loosen the other limits." if reached else "Lower it.")
        )
