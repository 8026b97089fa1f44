"""`--where`: a column compared with a value. An empty cell passes no comparison, as in SQL."""

import operator
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Tables
from mpilb.arrays.batches import column_of
from mpilb.arrays.numbering import encode
from mpilb.arrays.types import is_text, plain_type
from mpilb.errors import InputError
from mpilb.jobs.pfp.baskets import tidy

_COMPARISONS = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONDITION = re.compile(r"""("[^"]+"\s*|[^<>=!]+)(==|!=|<>|<=|>=|=|<|>)(?![<>=])(.*)""", re.DOTALL)
_NUMBER = r"^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?$"
_CODE = re.compile(r"0[0-9]")
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_OTHER_DATE = re.compile(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}")
_JOINED = re.compile(r"\s(and|or|&&?|\|\|?)\s.*[<>=]", re.IGNORECASE)


class Condition(NamedTuple):
    place: str  # the input and the option, for messages
    column: str
    sign: str
    value: Decimal | pa.Scalar

    @classmethod
    def parse(cls, text: str, tables: Tables) -> "Condition":
        match = _CONDITION.fullmatch(str(text).strip())
        if (
            not match
            or not match[3].strip()
            or _JOINED.search(match[3].strip().split("'")[-1].split('"')[-1])
        ):
            raise InputError(
                f"--where {text!r} must be a column, one of = != < <= > >=, and a value, such as "
                "'Quantity > 0'. Repeat --where for several conditions."
            )
        column, literal = tables.column(match[1].strip().strip('"')), match[3].strip()
        kind = plain_type(tables.schema.field(column).type)
        place = f"{tables.description}: --where {text!r}"
        ordered = _COMPARISONS[match[2]] not in (operator.eq, operator.ne)
        return cls(place, column, match[2], _value(literal, kind, ordered, place))

    def holds(self, batch: pa.RecordBatch) -> np.ndarray:
        places, distinct = encode(column_of(batch, self.column))
        cells, compare = tidy(distinct), _COMPARISONS[self.sign]
        if isinstance(self.value, Decimal):
            passed = compare(self._signs_of_numbers(cells, self.value), 0)
        elif self.value.as_py() == "":
            cells = cells.fill_null("")
            passed = compare(np.asarray(pc.binary_length(cells)), 0)
        else:
            if self._is_ordered and is_text(cells.type) and re.match(_ISO_DATE, self.value.as_py()):
                self._require(cells, pc.match_substring_regex(cells, _ISO_DATE), "a date like it")
            above, below = (
                np.asarray(f(cells, self.value).fill_null(False)) for f in (pc.greater, pc.less)
            )
            passed = compare(above.astype(int) - below, 0)
        return np.asarray((passed & np.asarray(cells.is_valid()))[places.to_numpy()])

    @property
    def _is_ordered(self) -> bool:
        return _COMPARISONS[self.sign] not in (operator.eq, operator.ne)

    def _signs_of_numbers(self, cells: pa.Array, value: Decimal) -> np.ndarray:
        """Of each cell less the value. It is NaN for text that is no number, which is unequal."""
        if is_text(cells.type):
            numeric = pc.match_substring_regex(cells, _NUMBER)
            if self._is_ordered:
                self._require(cells, numeric, "a number")
            cells = pc.if_else(numeric, cells, None)
        # The shortest decimal form is what was meant by a 32-bit float, as by any other.
        spelled = cells if pa.types.is_integer(cells.type) else cells.cast(pa.string())
        numbers = np.asarray(spelled.cast(pa.float64(), safe=False))
        signs = np.sign(numbers - float(value))
        for at in np.flatnonzero(signs == 0).tolist():  # Long ids are equal as floats.
            signs[at] = Decimal(spelled[at].as_py()).compare(value)
        return np.asarray(signs)

    def _require(self, cells: pa.Array, fitting: pa.Array, what: str) -> None:
        for cell in cells.filter(pc.invert(fitting))[:1].to_pylist():
            raise InputError(f"{self.place} meets {cell[:60]!r}, which is not {what}")


def keep_rows(conditions: Sequence[Condition], batch: pa.RecordBatch) -> pa.RecordBatch:
    """A later condition sees only the rows that the earlier ones have kept."""
    for condition in conditions:
        batch = batch.filter(condition.holds(batch))
    return batch


def _value(literal: str, kind: pa.DataType, ordered: bool, place: str) -> Decimal | pa.Scalar:
    """Against text, a number is compared by value, unless it is quoted or a code like `007`."""
    quoted = len(literal) > 1 and literal[0] == literal[-1] and literal[0] in "'\""
    literal = literal[1:-1].strip() if quoted else literal
    types = pa.types
    numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    by_value = is_text(kind) and not quoted and (ordered or not _CODE.match(literal))
    if (numeric or by_value) and re.match(_NUMBER, literal):
        return Decimal(literal)
    if ordered and is_text(kind) and _OTHER_DATE.match(literal):
        raise InputError(f"{place}: only dates that are written like 2024-12-31 can be ordered")
    try:
        return pa.scalar(literal).cast(kind)
    except pa.ArrowException as error:
        raise InputError(f"{place}: the column is {kind}. {error}") from None
