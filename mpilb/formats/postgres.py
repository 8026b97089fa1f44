"""PostgreSQL. Whatever the driver would change silently is converted or refused in the query."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa

from mpilb.errors import InputError
from mpilb.formats.database import Column, Database, quoted

SCHEMES = ("postgresql://", "postgres://")

_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "text": pa.string(),
    "character varying": pa.string(),
    "bytea": pa.binary(),
    "time without time zone": pa.time64("us"),
}
_MAY_BE_INFINITE = {
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_URI = re.compile(r"\w+://(?:([^:/]*)(?::([^/]*))?@)?([^@/?]*)(/[^?@]*)?(?:\?(.*))?")
_SETTINGS = {"connect_timeout": "20", "keepalives_idle": "30", "keepalives_interval": "10"}
_VARIABLES = {"dbname": "PGDATABASE", "connect_timeout": "PGCONNECT_TIMEOUT"} | {
    name: f"PG{name.upper().replace('_', '')}"
    for name in (
        *("host", "hostaddr", "port", "user", "password", "passfile", "service", "options"),
        *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "gssencmode"),
        *("channel_binding", "require_auth", "target_session_attrs"),
    )
}
_BROKEN = re.compile(
    r"connection|server closed|SSL|could not (receive|send)|synchroniz|with recovery|COPY data",
    re.I,
)
_DENIED = re.compile(r"permission denied|authentication failed")
_BATCH_BYTES = 1 << 20
_MOST_DIGITS = 76


class Postgres(Database):
    def __init__(self, uri: str, table: str | None = None, query: str | None = None) -> None:
        """The URI is taken apart here, because libpq prints one that it cannot parse."""
        match = _URI.fullmatch(uri)
        if not match or re.search(r"\?\w+=", f"{match[1]}{match[2]}"):
            raise InputError(
                "a PostgreSQL URI is postgresql://user:password@host:port/database?name=value, "
                "with %40 for any other @"
            )
        user, password, host, database, parameters = match.groups("")
        given = dict(parse_qsl(parameters.replace("+", "%2B")))
        given |= {"user": unquote(user)} if user else {}
        given |= {"password": unquote(password)} if password else {}
        has_port = ":" in host.rpartition("]")[2]
        in_uri = {"host": host.split(":")[0], "port": has_port, "dbname": database[1:]}
        inherited = {n: v for n, v in _from_environment(given).items() if not in_uri.get(n)}
        settings = _SETTINGS | inherited | given
        self._secrets = [value for name, value in settings.items() if "password" in name and value]
        self._uri = f"postgresql://{host}{database}?{urlencode(settings, quote_via=quote)}"
        # A password that holds a slash, with no host after it, would pass for a port and a name.
        if not re.fullmatch(r"((\[[\w:.%]+\]|[\w.%-]*)(:\d+)?,?)*+", host):
            raise InputError("the PostgreSQL URI has a host or port that is not one")
        self.description = f"postgresql://{host}{database}"
        super().__init__(table, query)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[Any]:
        from adbc_driver_postgresql import dbapi

        connection = dbapi.connect(self._uri, autocommit=True)
        try:
            with connection.cursor() as cursor:
                cursor.execute("SET default_transaction_read_only = on")
            yield connection
        finally:
            with contextlib.suppress(Exception):
                connection.close()

    def _scrubbed(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(quote(secret, safe=""), "***").replace(secret, "***")
        return text

    def _is_lasting(self, text: str) -> bool:
        said = re.sub(r'"[^"]*"', "", text)
        return bool(_DENIED.search(said)) or not _BROKEN.search(said)

    def _find_table(self, cursor: Any, name: str) -> str:
        """`name` or `schema.name`, as it is or in lower case, and without quotes of its own."""
        cursor.execute(
            """SELECT format('%I.%I', nspname, relname)
               FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace,
                    LATERAL (VALUES (1, $1::text), (2, lower($1::text))) AS given (turn, name)
               WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND (nspname || '.' || relname = name
                     OR (relname = name AND pg_table_is_visible(pg_class.oid)))
               ORDER BY turn, relname = name DESC LIMIT 1""",
            [name],
        )
        if not (rows := cursor.fetchall()):
            raise InputError(f"{self.description} has no table '{name}'")
        return str(rows[0][0])

    def _describe(self, cursor: Any, names: list[str], *, is_table: bool) -> None:
        # Through COALESCE, a domain shows its base type.
        types = ", ".join(f"pg_typeof(COALESCE(t.{quoted(name)}, NULL))::text" for name in names)
        nothing = f"(SELECT * FROM {self._relation} AS t LIMIT 0) AS t"
        cursor.execute(f"SELECT ARRAY[{types}] FROM (SELECT) AS one LEFT JOIN {nothing} ON true")
        kinds = dict(zip(names, cursor.fetchall()[0][0], strict=True))
        numeric = [name for name in names if kinds[name] in ("numeric", "money")]
        decimals = self._decimal_types(cursor, numeric, is_table)
        self._columns = {name: _column(name, kinds[name], decimals.get(name)) for name in names}
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT * FROM {self._relation} AS t")
        plan = json.loads(cursor.fetchall()[0][0])[0]["Plan"]
        self.rows_estimate, self._row_bytes = int(plan["Plan Rows"]), plan["Plan Width"] + 4.0

    def _decimal_types(self, cursor: Any, names: list[str], is_table: bool) -> dict[str, Any]:
        """As declared. A NUMERIC without a declared scale takes one more pass over the rows."""
        shapes: dict[str, tuple[int, int]] = {}
        if is_table and names:
            cursor.execute(
                "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
                "WHERE attrelid = $1::text::regclass",
                [self._relation],
            )
            for name, declared in cursor.fetchall():
                if match := re.fullmatch(r"numeric\((\d+),(\d+)\)", declared):
                    shapes[name] = int(match[1]) - int(match[2]), int(match[2])
        shapes = {name: shape for name, shape in shapes.items() if sum(shape) <= _MOST_DIGITS}
        if unknown := [name for name in names if name not in shapes]:
            values = [f"t.{quoted(name)}::numeric" for name in unknown]
            extremes = ", ".join(
                f"max(length(trunc(abs({v}))::text)), max(scale({v}))" for v in values
            )
            cursor.execute(f"SELECT ARRAY[{extremes}] FROM {self._relation} AS t")
            found = [number or 0 for number in cursor.fetchall()[0][0]]
            for name, digits, scale in zip(unknown, found[::2], found[1::2], strict=True):
                shapes[name] = max(digits, 38 - scale, 1), scale
        return {
            name: (pa.decimal128 if sum(shape) <= 38 else pa.decimal256)(sum(shape), shape[1])
            for name, shape in shapes.items()
            if 0 < sum(shape) <= _MOST_DIGITS and shape[0] >= 0
        }

    def _stream(self, cursor: Any) -> Iterable[pa.RecordBatch]:
        """The query has no bound parameter, since one would turn streaming off."""
        hint = {"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
        cursor.adbc_statement.set_options(**hint)
        cursor.execute(self._query)
        reader: Iterable[pa.RecordBatch] = cursor.fetch_record_batch()
        return reader


def _from_environment(given: Mapping[str, str]) -> dict[str, str]:
    """A warm worker does not have the environment of this moment, so that goes into the URI.

    There it would override a service's settings, which libpq ranks above it.
    """
    settings = {name: os.environ[v] for name, v in _VARIABLES.items() if os.environ.get(v)}
    service = given.get("service") or settings.get("service")
    return {"service": service} if service else settings


def _column(name: str, kind: str, decimal: pa.DataType | None) -> Column:
    value = f"t.{quoted(name)}"
    if decimal is not None:
        return Column(f"{value}::numeric::text", decimal)
    if kind in _TYPES:
        return Column(f"{value}::{kind}", _TYPES[kind])
    if kind in _MAY_BE_INFINITE:
        checked = _refusing(name, kind, f"NOT isfinite({value})", "an infinite time")
        return Column(checked, _MAY_BE_INFINITE[kind])
    if kind.endswith("[]") and kind[:-2] in _TYPES:
        checked = _refusing(name, kind, f"array_ndims({value}) > 1", "an array of arrays")
        return Column(checked, pa.list_(_TYPES[kind[:-2]]))
    return Column(f"{value}::text", pa.string(), kind if kind in ("uuid", "character") else "")


def _refusing(name: str, kind: str, condition: str, what: str) -> str:
    """A cast that cannot succeed is the only way for a query to raise an error of its own."""
    value, said = f"t.{quoted(name)}", re.sub(r"[^\w ]", "?", name)
    refusal = f"('Arrow cannot hold {what} in column {said}' || left({value}::text, 0))::int"
    return f"CASE WHEN {condition} THEN {refusal}::text::{kind} ELSE {value} END"
