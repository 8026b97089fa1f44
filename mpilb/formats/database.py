"""A table or a query of a database, read once through ADBC, in one snapshot."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from mpilb.errors import InputError, ReadBrokenError
from mpilb.formats.files import InputFile

KEY_MARK = "mpilb:text"
"""In a field's metadata: the SQL type that its text was, if that bears on how keys compare."""


class Column(NamedTuple):
    """How to ask for a column, and the type that it is to have."""

    expression: str
    kind: pa.DataType
    mark: str = ""


def quoted(name: str) -> str:
    """A name that stays a name in SQL, whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


class Database(ABC):
    """Errors name it by its `description`, and never show its password."""

    description: str
    rows_estimate: int
    is_text = False
    files: Sequence[InputFile] = ()
    _row_bytes: float
    _columns: dict[str, Column]

    def __init__(self, table: str | None, query: str | None) -> None:
        if (table is None) == (query is None):
            raise InputError(f"{self.description} needs either a table or a query")
        with self._errors(InputError), self._connect() as connection, connection.cursor() as cursor:
            # The line break ends a comment at the end of the query.
            inner = f"({(query or '').strip().rstrip(';')}\n)"
            self._relation = self._find_table(cursor, table) if table is not None else inner
            names = self._names(cursor)
            if repeated := {name for name in names if names.count(name) > 1}:
                raise InputError(
                    f"{self.description} gives several columns named '{min(repeated)}'"
                )
            self._describe(cursor, names, is_table=table is not None)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(name, kind, metadata={KEY_MARK: mark} if mark else None)
            for name, (_, kind, mark) in self._columns.items()
        )

    @property
    def size_bytes(self) -> int:
        return int(self.rows_estimate * self._row_bytes)

    def select(self, columns: Iterable[str]) -> Self:
        selected = copy.copy(self)
        selected._columns = {name: self._columns[name] for name in columns}
        selected._row_bytes *= len(selected._columns) / len(self._columns)
        return selected

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._errors(ReadBrokenError), self._connect() as connection:
            cursor = connection.cursor()
            try:
                for batch in self._stream(cursor):
                    yield self._conform(batch)
            finally:
                with contextlib.suppress(Exception):  # It is the first error that has the cause.
                    cursor.close()

    def _conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for (name, (_, kind, _)), values in zip(self._columns.items(), batch.columns, strict=True):
            try:
                columns.append(pa.nulls(len(values)) if kind == pa.null() else values.cast(kind))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"{self.description}: column '{name}' has a value that is no {kind} ({error}). "
                    "Cast it in a query."
                ) from None
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    @property
    def _query(self) -> str:
        expressions = ", ".join(column.expression for column in self._columns.values())
        return f"SELECT {expressions} FROM {self._relation} AS t"

    def _names(self, cursor: Any) -> list[str]:
        cursor.execute(f"SELECT * FROM {self._relation} AS t LIMIT 0")
        return list(cursor.fetch_arrow_table().schema.names)

    @contextlib.contextmanager
    def _errors(self, kind: type[Exception]) -> Iterator[None]:
        import adbc_driver_manager

        try:
            yield
        except (adbc_driver_manager.Error, OSError, pa.ArrowException) as error:
            text = " ".join(self._scrubbed(str(error)).split(" Query was")[0].split())
            kind = InputError if self._is_lasting(text) else kind
            raise kind(f"{self.description}: {text}") from None

    def _scrubbed(self, text: str) -> str:
        return text

    def _is_lasting(self, text: str) -> bool:
        """Whether reading again would meet the same error."""
        return True

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _find_table(self, cursor: Any, name: str) -> str: ...

    @abstractmethod
    def _describe(self, cursor: Any, names: list[str], *, is_table: bool) -> None:
        """Set the columns and the estimates."""

    @abstractmethod
    def _stream(self, cursor: Any) -> Iterable[pa.RecordBatch]: ...
