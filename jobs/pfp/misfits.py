"""Refuse text that is read as one basket a line, but plainly is a table."""

import itertools
import re
import shlex
from collections.abc import Sequence

from mpilb.formats.head import Record
from mpilb.formats.text import TextFile
from mpilb.jobs.pfp.cells import FALSE_WORDS, TRUE_WORDS

_Column = Sequence[str]

_YES, _NO = set(TRUE_WORDS), set(FALSE_WORDS)
_MOST_TITLE_RECORDS = 5
_LEAST_ROWS, _MANY_ROWS = 4, 20
_FIGURE = re.compile(r"[-+]?[0-9][-+0-9.,:/ TZ]*")  # a number, a date or a time
_KEY_NAME = re.compile(
    r"(trans\w*|txn|order|invoice|basket|receipt|bill|ticket|cart|session|member|customer|user|t?)"
    r"[ _.-]?(id|no|nr|num|number|key)?",
    re.IGNORECASE,
)
_ITEM_NAME = re.compile(
    r"(items?|products?|articles?|sku|stock|description)[ _.-]?(id|no|name|code|description)?",
    re.IGNORECASE,
)


def check_baskets(text: TextFile, head: Sequence[Record], *, has_header: bool) -> None:
    """`has_header` says that the first record is known to be no basket."""
    width = len(head[-1].cells) if head else 0
    even = list(itertools.takewhile(lambda record: len(record.cells) == width, reversed(head)))[
        ::-1
    ]
    if width < 2 or len(even) < 2 or len(head) - len(even) > _MOST_TITLE_RECORDS:
        return
    for top in range(min(_MOST_TITLE_RECORDS, len(even) - 1)):
        names, *rows = ([cell.strip() for cell in record.cells] for record in even[top:])
        if advice := _advice(names, list(zip(*rows, strict=True)), has_header):
            if even[top] is not head[0]:
                advice += f" --skip-lines {even[top].line - 1}"
            if text.delimiter is None:
                advice += " --delimiter " + ("tab" if "\t" in even[top].text else "' '")
            raise text.error_in_line(
                even[top].line,
                f"this seems to be {advice}. To read each line as a basket, add --layout baskets.",
            )
        if 2 * len(even[top].filled) > width:  # Only a title may stand above a header.
            return


def _advice(names: list[str], columns: Sequence[_Column], has_header: bool) -> str | None:
    rows, cells = len(columns[0]), {cell for column in columns for cell in column}
    words = [{cell.lower() for cell in column} - {""} for column in columns]
    marks = [bool(each) and each <= _YES | _NO for each in words]
    titled = all(names[1:]) and not any(
        name in cells or _FIGURE.fullmatch(name) for name in names if name
    )
    most_marks = sum(marks) >= 2 and 2 * sum(marks) >= sum(map(bool, words))
    varied = sum(bool(each & _YES) and bool(each & _NO) for each in words)
    labelled = not any(name.lower() in _YES | _NO for name in names)
    digits = any(each & {"0", "1", "true", "false", "yes", "no"} for each in words)
    if (
        most_marks
        and labelled
        and ((titled and digits) or (varied >= 2 and len(set(names)) == len(names) > 2))
    ):
        others = [
            name or f"column{n + 1}" for n, name in enumerate(names) if not marks[n] and words[n]
        ]
        options = "".join(f" --ignore {shlex.quote(name)}" for name in others)
        return f"a one-hot table. Add --layout one-hot{options}"
    if all(marks) and varied >= 3 and rows >= _LEAST_ROWS:
        return "a one-hot table without a header. Add --layout one-hot --no-header"

    figures = [
        any(column) and all(_FIGURE.fullmatch(cell) for cell in column if cell)
        for column in columns
    ]
    key = next((name for name in names if name and _KEY_NAME.fullmatch(name)), None)
    item = next((name for name in names if _ITEM_NAME.fullmatch(name)), None)
    full = sum(map(all, columns)) >= 2
    runs = any(rows >= _LEAST_ROWS and _is_runs(column) for column in columns)
    mixed = any(figures) and not all(figures)
    if titled and ((key and item) or (full and (mixed or (any(figures) and runs)) and rows > 1)):
        key, item = (shlex.quote(name or "COL") for name in (key, item))
        return f"a table of the columns {names[:30]}. If it has a row for each item of a basket, add --basket {key} --item {item}"
    if (
        rows >= _MANY_ROWS
        and titled
        and all(map(all, columns[:2]))
        and _are_attributes(columns, has_header)
    ):
        return f"a table of the columns {names[:30]}. Add --basket COL --item COL if it has a row for each item of a basket, or for attributes --layout table"
    if (
        rows >= _LEAST_ROWS
        and figures == [True, False]
        and _FIGURE.fullmatch(names[0])
        and _is_runs(columns[0])
    ):
        return "a long table without a header. Add --no-header --basket column1 --item column2"
    return None


def _is_runs(column: _Column) -> bool:
    """Whether equal cells stand together, as the keys of a sorted long table do."""
    runs = len(list(itertools.groupby(column)))
    return 1 < runs == len(set(column)) <= 0.8 * len(column)


def _are_attributes(columns: Sequence[_Column], has_header: bool) -> bool:
    """Baskets of equal length draw on one stock of items, and do not repeat them."""
    rows = [[cell for cell in row if cell] for row in zip(*columns, strict=True)]
    repeating = sum(len(set(row)) < len(row) for row in rows)
    values = [set(column) - {""} for column in columns]
    apart = sum(map(len, values)) == len(set().union(*values))
    recurring = any(2 * len(each) <= len(rows) for each in values)
    return 2 * repeating > len(rows) or (
        apart and recurring and (not has_header or _is_runs(columns[0]))
    )
