"""What a join compares and which columns come out of it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.arrays.types import plain_type
from mpilb.errors import InputError
from mpilb.operators.key_casts import convert
from mpilb.operators.key_types import KeyColumn, KeyPair

How = Literal["inner", "left", "right", "full", "semi", "anti"]
LEFT, RIGHT = SIDES = 0, 1

_KEEPS_UNMATCHED = ("left", "full", "anti"), ("right", "full")


class Column(NamedTuple):
    """`sources` has its name on each side, or None where that side does not have it."""

    field: pa.Field
    sources: tuple[str | None, str | None]


class JoinSpec:
    description = "the result"

    def __init__(
        self,
        how: How,
        schemas: Sequence[pa.Schema],
        pairs: Sequence[KeyPair],
        *,
        cast_keys: Collection[str] = (),
        never_null: Sequence[Collection[str]] = ((), ()),
    ) -> None:
        self.how = check_how(how)
        self.keys: list[list[KeyColumn]] = [[pair[side] for pair in pairs] for side in SIDES]
        self.has_pairs = how not in ("semi", "anti")
        self.columns: dict[str, Column] = {}
        for pair in pairs:
            own = plain_type(schemas[LEFT].field(pair.left.name).type)
            is_cast = pair.left.name in cast_keys or how in ("right", "full")
            kind = pair.common_type if is_cast else own
            names = pair.left.name, pair.right.name
            nullable = is_cast or pair.left.value_type != own or names[LEFT] not in never_null[LEFT]
            column = Column(pa.field(pair.left.name, kind, nullable), names)
            self.columns.setdefault(pair.left.name, column)
        self._key_names = list(self.columns)
        for side in SIDES if self.has_pairs else [LEFT]:
            keys = {self.columns[name].sources[side] for name in self._key_names}
            is_padded = self.has_pairs and how in _KEEPS_UNMATCHED[1 - side]
            others = [field for field in schemas[side] if field.name not in keys]
            for field in others:
                if pa.types.is_union(field.type):
                    raise InputError(f"column '{field.name}' is a union, which cannot be joined")
                name = field.name
                while name in self.columns:
                    name += "_right"
                sources = (field.name, None) if side == LEFT else (None, field.name)
                nullable = field.name not in never_null[side] or is_padded
                kind = plain_type(field.type)
                self.columns[name] = Column(pa.field(name, kind, nullable), sources)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(column.field for column in self.columns.values())

    def select(self, names: Iterable[str]) -> None:
        """Keep the keys and these columns of the result."""
        wanted = {*self._key_names, *names}
        self.columns = {name: column for name, column in self.columns.items() if name in wanted}

    def keep_codes(self, side: int, schema: pa.Schema) -> None:
        """Let a side's columns keep the dictionaries that they have in this schema."""
        for name, (field, sources) in self.columns.items():
            if name not in self._key_names and sources[side]:
                kind = schema.field(sources[side]).type
                if pa.types.is_dictionary(kind):
                    self.columns[name] = Column(field.with_type(kind), sources)

    def needs(self, side: int) -> list[str]:
        """The columns to read from a side."""
        shown = filter(None, (column.sources[side] for column in self.columns.values()))
        return list(dict.fromkeys([*(key.name for key in self.keys[side]), *shown]))

    def emits_alone(self, side: int) -> bool:
        """Whether rows of this side come out without a partner, by whether they have a match."""
        return self.how in _KEEPS_UNMATCHED[side] or (self.how == "semi" and side == LEFT)

    def paired(self, probe: int, rows: pa.RecordBatch, partners: "Partners") -> pa.RecordBatch:
        """Put probe rows beside their matches."""
        columns = []
        for field, sources in self.columns.values():
            side = RIGHT if not sources[LEFT] or (self.how == "right" and sources[RIGHT]) else LEFT
            # Equal keys of one type are the same, so the probe's save a lookup. Zeros have signs.
            if all(sources) and not pa.types.is_floating(field.type):
                ours = rows.schema.field(sources[probe]).type
                if ours == partners.schema.field(sources[1 - probe]).type == field.type:
                    side = probe
            name = str(sources[side])
            values = rows[name] if side == probe else partners.take(name)
            columns.append(self._as_output(values, field, side))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def alone(self, side: int, rows: pa.RecordBatch, matched: pa.Array) -> pa.RecordBatch:
        rows = rows.filter(matched if self.how == "semi" else pc.invert(matched))
        columns = [
            self._as_output(rows[sources[side]], field, side)
            if sources[side]
            else pa.nulls(len(rows), field.type)
            for field, sources in self.columns.values()
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _as_output(self, values: pa.Array, field: pa.Field, side: int) -> pa.Array:
        if values.type == field.type:
            return values
        name = self.columns[field.name].sources[side]
        key = next(key for key in self.keys[side] if key.name == name)
        return convert(convert(values, key.value_type, key), field.type, key)


class Partners(NamedTuple):
    """Rows of the build side, of which only the columns that are asked for are copied."""

    schema: pa.Schema
    take: Callable[[str], pa.Array]


def check_how(how: How) -> How:
    if how not in get_args(How):
        raise InputError(f"--how must be one of {', '.join(get_args(How))}, not '{how}'")
    return how
