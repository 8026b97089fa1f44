"""Progress on standard error, as bars or as occasional lines, and results on standard output."""

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from mpilb.display import Display
from mpilb.messages import StageProgress

if TYPE_CHECKING:
    import pyarrow as pa
    from rich.progress import Progress

_LOG_EVERY_S = 10.0


class Terminal(Display):
    preview_rows = 20

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._logged_s = time.monotonic()
        self._summary: Mapping[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._clear()

    def notice(self, text: str) -> None:
        self._clear()
        super().notice(text)

    def progress(self, stages: list[StageProgress]) -> None:
        if sys.stderr.isatty():
            self._draw(stages)
        elif time.monotonic() - self._logged_s >= _LOG_EVERY_S:
            self._logged_s = time.monotonic()
            begun = [stage for stage in stages if stage.total]
            self.notice(", ".join(f"{stage.name} {stage.done}/{stage.total}" for stage in begun))

    def finished(self, summary: Mapping[str, Any]) -> None:
        self._clear()
        self._summary = summary

    def show(self, result: Any, output: str | None) -> None:
        rows, seconds = self._summary["output_rows"], self._summary["seconds"]
        total = f"{rows:,} {'row' if rows == 1 else 'rows'}"
        if output:
            self.notice(f"Wrote {total} to {output} in {seconds:.1f} s.")
            return
        if rows:
            _print_table(result)
        rest = f" These are the first {len(result)}; -o writes them all." * (rows > len(result))
        print(f"{total} in {seconds:.1f} s.{rest}")

    def _draw(self, stages: list[StageProgress]) -> None:
        from rich import console, progress

        if self._bars is None:
            columns = "{task.description}", progress.BarColumn(), progress.MofNCompleteColumn()
            screen = console.Console(stderr=True)
            self._bars = progress.Progress(
                *columns, console=screen, transient=True, auto_refresh=False
            )
            for stage in stages:
                self._bars.add_task(stage.name.replace("[", "("), total=None)
            self._bars.start()
        for task, stage in zip(self._bars.task_ids, stages, strict=True):
            self._bars.update(task, completed=stage.done, total=stage.total or None)
        self._bars.refresh()

    def _clear(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None


def _print_table(rows: "pa.Table") -> None:
    from rich import box, console, table, text

    shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    columns = [column.to_pylist() for column in rows.columns]
    for name, values in zip(rows.column_names, columns, strict=True):
        numeric = isinstance(values[0], int | float)
        heading = text.Text(_cell(name))
        shown.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in zip(*columns, strict=True):
        shown.add_row(*(text.Text(_cell(value)) for value in row))
    console.Console(width=None if sys.stdout.isatty() else 200).print(shown)


def _cell(value: Any) -> str:
    """Users' text reaches the terminal without its control characters."""
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    shown = "" if value is None else str(value)
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in shown)
