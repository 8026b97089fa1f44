"""What a join and a source site say to each other, as MessagePack inside Arrow Flight calls.

describe   the columns and the size of what the site serves
open       start to hash and spool it; the answer comes after a sample
group      the order in which to send the buckets
(get)      stream the chunks from a given one on
close      remove the spool
"""

import ipaddress
import os
import socket
from collections.abc import Sequence

import pyarrow as pa
from msgspec import Struct

from mpilb.errors import InputError
from mpilb.operators.key_types import KeyColumn

# How a site's errors begin, by what the join should do about them.
REFUSED, BROKEN = "[refused] ", "[broken] "
# A gRPC server with nothing to send hangs up on more than one ping in five minutes.
KEEPALIVE = [("grpc.keepalive_time_ms", 310_000), ("grpc.http2.max_pings_without_data", 0)]


class Description(Struct):
    schema: bytes
    is_text: bool
    rows: int
    size_bytes: int


class Open(Struct):
    columns: list[str]
    keys: bytes  # as a schema, since nothing that a caller sends is ever unpickled
    buckets: int


class Opened(Struct):
    session: str
    sizes: list[int]  # of the buckets, by estimate


class Group(Struct):
    session: str
    groups: list[int]


class Get(Struct):
    session: str
    chunk: int
    only: bool = False


class Tag(Struct):
    """Comes with each batch. The last batch of a chunk says what remains at the site."""

    bucket: int
    remaining: list[int] | None = None


def pack_keys(keys: Sequence[KeyColumn]) -> bytes:
    fields = [(key.name, kind) for key in keys for kind in (key.value_type, key.form)]
    return bytes(pa.schema(fields).serialize())


def unpack_keys(packed: bytes, origin: str) -> list[KeyColumn]:
    fields = list(pa.ipc.read_schema(pa.py_buffer(packed)))
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [KeyColumn(value.name, value.type, form.type, origin) for value, form in pairs]


def read_token() -> str:
    token = os.environ.get("MPILB_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError("set MPILB_TOKEN to the source's token, a secret in printable ASCII")
    return token


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rstrip("/").rpartition(":")
    if not host or "@" in host or not port.isdecimal() or int(port) > 65_535:
        raise InputError("a source's address is HOST:PORT")
    return host, int(port)


def is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot find the host {host}: {error}") from None
    return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
