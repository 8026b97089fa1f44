"""The commands of the join."""

import os
import signal
import sys
from typing import Annotated, Any, Literal

from typer import Argument, Option

from mpilb import jobs
from mpilb.cli.command import Encoding, job_command
from mpilb.errors import StoppedError
from mpilb.launch.environment import start_quickly

_SIDE = "Files, dfs:/path, postgresql://..., sqlite://... or flight://HOST:PORT."

Table = Annotated[str | None, Option(metavar="NAME", help="The table of a database.")]
Query = Annotated[str | None, Option(metavar="SQL", help="Or a query.")]
Delimiter = Annotated[str | None, Option(metavar="CHAR", help="Of CSV files.")]
SkipLines = Annotated[int | None, Option(metavar="N", help="Lines above a CSV file's header.")]


def _columns(description: str) -> Any:
    return Option(metavar="COL", help=f"{description} Repeat it for several.")


@job_command
def join(
    left: Annotated[str, Argument(metavar="LEFT", help=_SIDE)],
    right: Annotated[str, Argument(metavar="RIGHT", help="The same.")],
    on: Annotated[list[str] | None, _columns("A key of both sides.")] = None,
    left_on: Annotated[list[str] | None, _columns("Or a key of the left.")] = None,
    right_on: Annotated[list[str] | None, _columns("And its partner on the right.")] = None,
    how: Annotated[Literal["inner", "left", "right", "full", "semi", "anti"], Option()] = "inner",
    select: Annotated[list[str] | None, _columns("A column to keep beside the keys.")] = None,
    key_type: Annotated[
        list[str] | None, Option(metavar="[COL=]TYPE", help="Cast the keys, or one.")
    ] = None,
    arrived_weight: Annotated[
        float | None,
        Option(metavar="X", help="0 for a fast link, 1 for a slow one. Default: by its rate."),
    ] = None,
    left_table: Table = None,
    left_query: Query = None,
    right_table: Table = None,
    right_query: Query = None,
    tls_ca: Annotated[
        str | None, Option(metavar="FILE", help="The authority behind a flight+tls:// source.")
    ] = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    skip_lines: SkipLines = None,
    left_delimiter: Delimiter = None,
    left_encoding: Encoding = None,
    left_skip_lines: SkipLines = None,
    right_delimiter: Delimiter = None,
    right_encoding: Encoding = None,
    right_skip_lines: SkipLines = None,
    **options: Any,
) -> Any:
    """Join two tables on equal keys."""
    arguments = locals()
    return jobs.join(**arguments.pop("options"), **arguments)


def source(
    place: Annotated[str, Argument(metavar="FILE|URI", help="Files, or a database.")],
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Port 0 picks a free one.")],
    table: Table = None,
    query: Query = None,
    tls_cert: Annotated[str | None, Option(metavar="FILE", help="Needed beyond loopback.")] = None,
    tls_key: Annotated[str | None, Option(metavar="FILE", help="Its private key.")] = None,
    scratch: Annotated[str | None, Option(metavar="DIR", help="Where rows wait.")] = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    skip_lines: SkipLines = None,
) -> None:
    """Serve a table to joins that have the token in MPILB_TOKEN."""
    start_quickly(own_code_only=True)
    from mpilb.display import Display
    from mpilb.jobs.buddy_join import protocol, sides, site
    from mpilb.kernels.cache import compile_once

    protocol.read_token()
    text = sides.TextOptions(delimiter, encoding, skip_lines)
    side = sides.open_side(place, table, query, None, text)
    compile_once(Display().notice)
    server = site.SiteServer(side, listen, tls_cert=tls_cert, tls_key=tls_key, scratch=scratch)
    status = 0
    try:
        Display().notice(f"Serving {side.description} at {server.uri}")
        while True:
            signal.pause()
    except (KeyboardInterrupt, StoppedError) as stop:
        status = 130 if isinstance(stop, KeyboardInterrupt) else 0
    sys.stderr.flush()
    os._exit(status)  # An orderly shutdown would wait for every join that is reading.


@job_command
def generate_tables(
    rows: Annotated[int, Option(metavar="N", help="How many rows.")] = 1_000_000,
    keys: Annotated[
        int | None, Option(metavar="N", help="Draw keys from this many. Default: each once.")
    ] = None,
    zipf: Annotated[float, Option(metavar="S", help="The skew of the draw.")] = 0,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same rows.")] = 0,
    **options: Any,
) -> Any:
    """Make a table to join, with a key k and a payload v."""
    return jobs.generate_tables(rows, keys=keys, zipf=zipf, seed=seed, **options)
