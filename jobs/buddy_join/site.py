"""A source site: an Arrow Flight server over one file, table or query, and nothing else."""

import contextlib
import hmac
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import MsgspecError, msgpack
from pyarrow import flight

from mpilb.arrays.types import plain_schema
from mpilb.errors import InputError, MpilbError, ReadBrokenError
from mpilb.formats.database import Database
from mpilb.formats.tables import Tables
from mpilb.jobs.buddy_join import protocol
from mpilb.jobs.buddy_join.sides import Side
from mpilb.jobs.buddy_join.spool import Spool

MOST_SESSIONS = 16
MOST_BUCKETS = 100_000
_EXPIRY_S = 3600.0
_MOST_VERDICT_CHARACTERS = 500  # gRPC drops a status that passes 8 KB, escaped and sent twice.


class _TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> None:
        given = next(iter(headers.get("authorization", [])), "")
        if not hmac.compare_digest(given.encode(), self._expected):
            raise flight.FlightUnauthenticatedError("wrong token")


@contextlib.contextmanager
def _answering() -> Iterator[None]:
    """Any other exception would reach the caller with its traceback."""
    try:
        yield
        return
    except MpilbError as error:
        mark = protocol.BROKEN if isinstance(error, ReadBrokenError) else protocol.REFUSED
        verdict = mark + str(error)
    except (MsgspecError, pa.ArrowException, LookupError, ValueError):
        verdict = protocol.REFUSED + "the request makes no sense"
    except OSError as error:
        verdict = protocol.REFUSED + f"cannot spool: {error.strerror}"
    raise flight.FlightServerError(verdict[:_MOST_VERDICT_CHARACTERS])


class SiteServer(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(
        self,
        side: Side,
        listen: str,
        *,
        tls_cert: str | None = None,
        tls_key: str | None = None,
        scratch: str | None = None,
    ) -> None:
        token, (host, port) = protocol.read_token(), protocol.split_address(listen)
        if bool(tls_cert) != bool(tls_key):
            raise InputError("--tls-cert and --tls-key go together")
        if not tls_cert and not protocol.is_loopback(host):
            raise InputError(
                f"{host} can be reached from other hosts, so add --tls-cert and --tls-key"
            )
        if not isinstance(side, Tables | Database):
            raise InputError("a source serves files or a database")
        self._side, self._scratch = side, scratch
        self._spools: dict[str, Spool] = {}
        self._lock = threading.Lock()
        try:
            pair = [Path(name).read_bytes() for name in (tls_cert, tls_key) if name]
            super().__init__(
                f"{'grpc+tls' if pair else 'grpc'}://{host}:{port}",
                tls_certificates=[tuple(pair)] if pair else None,
                middleware={"token": _TokenCheck(token)},
            )
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot listen on {listen}: {error}") from None
        self.uri = f"{'flight+tls' if pair else 'flight'}://{host}:{self.port}"

    def do_action(self, context: Any, action: Any) -> list[bytes]:
        answer: Any = None
        with _answering():
            match action.type:
                case "describe":
                    side, schema = self._side, bytes(plain_schema(self._side.schema).serialize())
                    answer = protocol.Description(
                        schema, side.is_text, side.rows_estimate, side.size_bytes
                    )
                case "open":
                    answer = self._open(msgpack.decode(action.body, type=protocol.Open))
                case "group":
                    request = msgpack.decode(action.body, type=protocol.Group)
                    self._spool(request.session).send_by(request.groups)
                case "close":
                    self._close(msgpack.decode(action.body, type=str))
                case _:
                    raise InputError("there is no such action")
        return [msgpack.encode(answer)]

    def do_get(self, context: Any, ticket: Any) -> Any:
        with _answering():
            request = msgpack.decode(ticket.ticket, type=protocol.Get)
            spool = self._spool(request.session)
        return flight.GeneratorStream(spool.schema, _tagged(spool, request))

    def _open(self, request: protocol.Open) -> protocol.Opened:
        if not 0 < request.buckets <= MOST_BUCKETS or not request.columns:
            raise InputError(f"a join needs a column, and from 1 to {MOST_BUCKETS:,} buckets")
        side = self._side.select(request.columns)
        keys = protocol.unpack_keys(request.keys, "the source")
        for session, spool in list(self._spools.items()):
            if time.monotonic() - spool.used_s > _EXPIRY_S:
                self._close(session)
        session = secrets.token_hex(16)
        with self._lock:
            if len(self._spools) >= MOST_SESSIONS:
                raise InputError(f"it is serving {MOST_SESSIONS} joins already")
            spool = Spool(
                plain_schema(side.schema), request.buckets, side.size_bytes, self._scratch
            )
            self._spools[session] = spool
        threading.Thread(target=spool.fill, args=(_batches(side), keys), daemon=True).start()
        try:
            return protocol.Opened(session, spool.sample())
        except MpilbError:
            self._close(session)
            raise

    def _spool(self, session: str) -> Spool:
        if spool := self._spools.get(session):
            return spool
        raise ReadBrokenError("the source has been restarted, or the session has expired")

    def _close(self, session: str) -> None:
        if spool := self._spools.pop(session, None):
            spool.close()


def _tagged(spool: Spool, request: protocol.Get) -> Iterator[tuple[pa.RecordBatch, bytes]]:
    with _answering():
        number = request.chunk
        while parts := spool.chunk(number):
            *_, last = parts
            for bucket, batch in parts.items():
                tag = protocol.Tag(bucket, spool.remaining() if bucket == last else None)
                yield batch, msgpack.encode(tag)
            if request.only:
                return
            number += 1


def _batches(side: Tables | Database) -> Iterator[pa.RecordBatch]:
    if isinstance(side, Database):
        yield from side.batches()
        return
    surveyed = []
    if survey := side.survey():
        findings = [batch for split, _ in survey.splits(1) for batch in survey.read(split)]
        surveyed.append(
            survey.digest(pa.Table.from_batches(findings) if findings else pa.table({}))
        )
    for split, _ in side.splits(1):
        yield from side.read(split, *surveyed)
