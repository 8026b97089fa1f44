"""The join's end of a source site. Chunks are numbered, so a broken stream just goes on."""

import contextlib
import copy
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
from msgspec import msgpack

from mpilb.api import current_unit
from mpilb.errors import InputError, JobError, ReadBrokenError
from mpilb.formats.feed import Chunk, Feed
from mpilb.formats.files import StrPath
from mpilb.jobs.buddy_join import protocol
from mpilb.jobs.buddy_join.sides import report_keys
from mpilb.operators.key_types import KeyColumn

SCHEMES = "flight://", "flight+tls://"
PATIENCE_S = 120.0
_CLOSE_S = 2.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0
_VERDICT = re.compile(r"(\[refused\] |\[broken\] )(.*?)(?:\. Detail:|\. gRPC client|$)", re.DOTALL)


class _Place(NamedTuple):
    chunk: int
    only: bool


class _Line:
    """How to call a site. Every call has a connection of its own."""

    def __init__(self, uri: str, tls_ca: StrPath | None) -> None:
        scheme, _, address = uri.partition("://")
        host, port = protocol.split_address(address)
        self.name = f"{scheme}://{host}:{port}"
        self._token = protocol.read_token()
        self._secure = scheme.endswith("+tls")
        if not self._secure and not protocol.is_loopback(host):
            raise InputError(f"{self.name} would send the token unencrypted. Use flight+tls://.")
        try:
            self._roots = Path(tls_ca).read_bytes() if tls_ca and self._secure else None
        except OSError as error:
            raise InputError(f"cannot read --tls-ca {tls_ca}: {error.strerror}") from None

    @contextlib.contextmanager
    def connect(self, timeout_s: float | None = None) -> Iterator[tuple[Any, Any]]:
        """Yields a client and the options for its calls. A broken line is a ConnectionError."""
        from pyarrow import flight

        settings = [*protocol.KEEPALIVE, ("grpc.enable_http_proxy", int(self._secure))]
        location = self.name.replace("flight", "grpc", 1)
        headers = [(b"authorization", f"Bearer {self._token}".encode())]
        try:
            with flight.connect(
                location, tls_root_certs=self._roots, generic_options=settings
            ) as client:
                yield client, flight.FlightCallOptions(timeout_s, headers=headers)
        except flight.FlightUnauthenticatedError:
            raise InputError(f"{self.name} does not accept the token in MPILB_TOKEN") from None
        except (flight.FlightError, pa.ArrowException, OSError) as error:
            if verdict := _VERDICT.search(str(error)):
                kind = InputError if verdict[1] == protocol.REFUSED else ReadBrokenError
                raise kind(f"{self.name}: {verdict[2]}") from None
            raise ConnectionError(str(error).split(". gRPC client")[0]) from None

    def act(
        self, name: str, request: Any, answer: Any = None, timeout_s: float | None = None
    ) -> Any:
        try:
            with self.connect(timeout_s) as (client, options):
                [result] = client.do_action((name, msgpack.encode(request)), options)
        except ConnectionError as error:
            kind = InputError if name == "describe" else ReadBrokenError
            raise kind(f"cannot reach {self.name}: {error}") from None
        return msgpack.decode(result.body, type=answer)


class Site:
    """A running `mpilb source`, as a side."""

    def __init__(self, uri: str, tls_ca: StrPath | None) -> None:
        self._line = _Line(uri, tls_ca)
        self.description = self._line.name
        told: protocol.Description = self._line.act(
            "describe", None, protocol.Description, PATIENCE_S
        )
        self.schema = pa.ipc.read_schema(pa.py_buffer(told.schema))
        self.is_text, self.rows_estimate, self.size_bytes = told.is_text, told.rows, told.size_bytes

    def select(self, columns: Iterable[str]) -> Self:
        selected = copy.copy(self)
        selected.schema = pa.schema(map(self.schema.field, columns))
        selected.size_bytes = self.size_bytes * len(selected.schema) // len(self.schema)
        return selected

    @contextlib.contextmanager
    def open(self, side: int, keys: Sequence[KeyColumn], buckets: int) -> Iterator["Session"]:
        request = protocol.Open(self.schema.names, protocol.pack_keys(keys), buckets)
        opened: protocol.Opened = self._line.act("open", request, protocol.Opened)
        try:
            yield Session(self._line, opened.session, opened.sizes, side, keys)
        finally:
            with contextlib.suppress(JobError, InputError):  # An unused spool expires by itself.
                self._line.act("close", opened.session, timeout_s=_CLOSE_S)


@dataclass
class Session(Feed):
    line: _Line
    id: str
    sizes: list[int]
    side: int
    keys: Sequence[KeyColumn]

    def send_by(self, groups: Sequence[int]) -> None:
        self.line.act("group", protocol.Group(self.id, list(groups)), timeout_s=PATIENCE_S)

    def chunks(self, place: _Place | None) -> Iterator[Chunk]:
        number, only = place or _Place(0, only=False)
        broken_s, pause_s = 0.0, _FIRST_PAUSE_S
        while True:
            try:
                for buckets, remaining in self._stream(protocol.Get(self.id, number, only)):
                    rest = None if only else _Place(number + 1, only=False)
                    yield Chunk(buckets, _Place(number, only=True), rest, remaining)
                    number, broken_s, pause_s = number + 1, 0.0, _FIRST_PAUSE_S
                return
            except ConnectionError as error:
                broken_s = broken_s or time.monotonic()
                if time.monotonic() - broken_s > PATIENCE_S:
                    raise JobError(f"{self.line.name} has stopped answering: {error}") from None
                current_unit().check()
                time.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _stream(self, request: protocol.Get) -> Iterator[tuple[list[pa.RecordBatch], list[int]]]:
        from pyarrow import flight

        with self.line.connect() as (client, options):
            stream = client.do_get(flight.Ticket(msgpack.encode(request)), options)
            parts: dict[int, pa.RecordBatch] = {}
            try:
                for batch, metadata in stream:
                    tag = msgpack.decode(metadata, type=protocol.Tag)
                    parts[tag.bucket] = batch
                    if tag.remaining is not None:
                        if not request.chunk:
                            report_keys(self.side, batch, self.keys)
                        request.chunk += 1
                        empty = batch[:0]
                        yield [parts.get(n, empty) for n in range(len(self.sizes))], tag.remaining
                        parts = {}
            finally:
                stream.cancel()
