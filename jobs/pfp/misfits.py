"""Refuse text that is read as one basket a line, but plainly is something else."""

import itertools
import re
import shlex
from collections.abc import Sequence

from mpilb.formats.head import Record
from mpilb.formats.text import TextFile
from mpilb.jobs.pfp.cells import FALSE_WORDS, TRUE_WORDS

_Column = Sequence[str]

_YES, _NO = set(TRUE_WORDS), set(FALSE_WORDS)
_MOST_TITLE_RECORDS, _MOST_NAMES_SHOWN = 5, 30
_LEAST_ROWS, _MANY_ROWS = 4, 20
_FIGURE = re.compile(r"[-+]?[0-9][-+0-9.,:/ TZ]*")  # a number, a date or a time
_NUMBERED_NAME = re.compile(r"(item|product|article|column)[ _.#-]*[0-9]+", re.IGNORECASE)
_KEY_NAME = re.compile(
    r"(trans\w*|txn|order|invoice|basket|receipt|bill|ticket|cart|session|member|customer|user|t?)"
    r"[ _.-]?(id|no|nr|num|number|key)?",
    re.IGNORECASE,
)
_ITEM_NAME = re.compile(
    r"(items?|products?|articles?|sku|stock|description)[ _.-]?(id|no|name|code|description)?",
    re.IGNORECASE,
)


def check_top(text: TextFile, head: Sequence[Record], *, has_header: bool) -> None:
    """Refuse first lines that are no baskets: a title set off by a blank line, or a header."""
    gaps = [
        number
        for number, (above, below) in enumerate(itertools.pairwise(head), 1)
        if below.line > above.line + len(above.text.splitlines())
    ]
    titles = 1 if head[0].text.startswith("sep=") else gaps[0] if len(gaps) == 1 else 0
    if 0 < titles <= _MOST_TITLE_RECORDS and len(head) >= titles + _LEAST_ROWS:
        words = {cell for record in head[:titles] for cell in record.filled}
        plain = any(" " in record.text.strip() or "=" in record.text for record in head[:titles])
        unique = not any(words.intersection(record.filled) for record in head[titles:])
        header = has_header and titles == 1 and len(words) > 1
        if plain and unique and not header and not all(map(_FIGURE.fullmatch, words)):
            raise text.error_in_line(
                head[0].line,
                f"this seems to be a title. Add --skip-lines {head[titles].line - 1}, "
                "or --layout baskets if it is not.",
            )
    for number, record in enumerate(head[has_header:_MOST_TITLE_RECORDS], has_header):
        if _numbers_columns(record.filled, head[number + 1 :]):
            skip = f"--skip-lines {record.line - 1} " * (number > 0)
            raise text.error_in_line(
                record.line,
                f"this seems to be a header. Add {skip}--header, or --layout baskets if it is not.",
            )


def _numbers_columns(cells: list[str], below: Sequence[Record]) -> bool:
    """As in `Item 1,Item 2`, where no item below has such a name."""
    numbered = len(cells) > 1 and all(map(_NUMBERED_NAME.fullmatch, cells))
    items = (cell for record in below for cell in record.filled)
    return numbered and bool(below) and not any(map(_NUMBERED_NAME.fullmatch, items))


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
        columns = list(zip(*rows, strict=True))
        if advice := _as_one_hot(names, columns) or _as_table(names, columns, has_header):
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


def _as_one_hot(names: list[str], columns: Sequence[_Column]) -> str | None:
    words = [{cell.lower() for cell in column} - {""} for column in columns]
    marks = [bool(each) and each <= _YES | _NO for each in words]
    varied = sum(bool(each & _YES) and bool(each & _NO) for each in words)
    if any(name.lower() in _YES | _NO for name in names):
        plain = all(marks) and varied >= 3 and len(columns[0]) >= _LEAST_ROWS
        return "a one-hot table. Add --layout one-hot --no-header" if plain else None
    if sum(marks) < 2 or 2 * sum(marks) < sum(map(bool, words)):
        return None
    more_than_letters = any(each & {"0", "1", "true", "false", "yes", "no"} for each in words)
    distinct = len(set(names)) == len(names) > 2
    if not ((_is_header(names, columns) and more_than_letters) or (varied >= 2 and distinct)):
        return None
    others = [name or f"column{n + 1}" for n, name in enumerate(names) if words[n] and not marks[n]]
    ignored = "".join(f" --ignore {shlex.quote(name)}" for name in others)
    return f"a one-hot table. Add --layout one-hot{ignored}"


def _as_table(names: list[str], columns: Sequence[_Column], has_header: bool) -> str | None:
    rows = len(columns[0])
    figures = [any(each) and all(map(_FIGURE.fullmatch, filter(None, each))) for each in columns]
    runs = [rows >= _LEAST_ROWS and _is_runs(column) for column in columns]
    if not _is_header(names, columns):
        plain = figures == [True, False] and runs[0] and _FIGURE.fullmatch(names[0])
        return "a long table. Add --no-header --basket column1 --item column2" if plain else None
    key = next((name for name in names if name and _KEY_NAME.fullmatch(name)), None)
    item = next((name for name in names if _ITEM_NAME.fullmatch(name)), None)
    unpadded = rows > 1 and sum(map(all, columns)) >= 2
    typed = any(figures) and (any(runs) or not all(figures))
    attributes = rows >= _MANY_ROWS and _are_attributes(columns, has_header)
    if not ((key and item) or (unpadded and (typed or attributes))):
        return None
    return (
        f"a table of the columns {names[:_MOST_NAMES_SHOWN]}. If it has a row for each item of a "
        f"basket, add --basket {shlex.quote(key or 'COL')} --item {shlex.quote(item or 'COL')}; "
        "if its cells are attributes, add --layout table"
    )


def _is_header(names: list[str], columns: Sequence[_Column]) -> bool:
    """The first name may be missing, as that of a pandas index is."""
    cells = {cell for column in columns for cell in column}
    recur = any(name in cells or _FIGURE.fullmatch(name) for name in names if name)
    return all(names[1:]) and not recur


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
