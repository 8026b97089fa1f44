"""The join as one job.

    left  ---+
             +---> join ---> result
    right ---+

A side is files, which are read as splits, or a database or a source site, which is read as a feed.
With a feed, rows are joined in tiles while others are still on their way. Otherwise a side that
fits in memory is broadcast, and larger ones are partitioned.
"""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Unpack

import pyarrow as pa

from mpilb.api import Job, Options, Result, Stream
from mpilb.api.feeding import add_feed
from mpilb.api.join import join_buckets, join_to_broadcast
from mpilb.api.options import listed
from mpilb.errors import InputError, ReadBrokenError
from mpilb.formats.database import Database
from mpilb.formats.files import StrPath
from mpilb.formats.tables import Tables
from mpilb.graph import Tiling
from mpilb.jobs.buddy_join.feeds import DatabaseFeed
from mpilb.jobs.buddy_join.remote import Site
from mpilb.jobs.buddy_join.sides import (
    Side,
    SideSource,
    TextOptions,
    find_column,
    open_side,
    to_buckets,
)
from mpilb.memory import MB
from mpilb.operators.join_index import MOST_INDEX_BYTES, index_bytes
from mpilb.operators.join_spec import LEFT, RIGHT, SIDES, How, JoinSpec, check_how
from mpilb.operators.key_types import pair_keys, parse_type
from mpilb.scheduler.buddies import pack_groups

Names = str | Sequence[str] | None

MOST_READS = 3
_SIDE_NAMES = "left", "right"
_OVERHEAD_BYTES = 320 * MB  # of a worker's memory, which an index cannot have
_BUCKET_INDEX_BYTES = 192 * MB
_BUCKETS_PER_WORKER, _LEAST_LIVE_BUCKETS = 4, 32


def join(
    left: Any,
    right: Any,
    *,
    on: Names = None,
    left_on: Names = None,
    right_on: Names = None,
    how: How = "inner",
    select: Names = None,
    key_type: Names = None,
    arrived_weight: float | None = None,
    left_table: str | None = None,
    left_query: str | None = None,
    right_table: str | None = None,
    right_query: str | None = None,
    tls_ca: StrPath | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_lines: int | None = None,
    left_delimiter: str | None = None,
    left_encoding: str | None = None,
    left_skip_lines: int | None = None,
    right_delimiter: str | None = None,
    right_encoding: str | None = None,
    right_skip_lines: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Join two tables on equal keys, as SQL does. docs/joins.md says what a side may be."""
    keys = _key_names(on, left_on, right_on)
    check_how(how)
    if arrived_weight is not None and not 0 <= arrived_weight <= 1:
        raise InputError(f"--arrived-weight must be from 0 to 1, not {arrived_weight}")
    both = TextOptions(delimiter, encoding, skip_lines)
    left_text = TextOptions(left_delimiter, left_encoding, left_skip_lines).or_else(both)
    right_text = TextOptions(right_delimiter, right_encoding, right_skip_lines).or_else(both)
    for read in range(1, MOST_READS + 1):
        with contextlib.closing(Job(**options)) as job, contextlib.ExitStack() as sessions:
            sides = [
                open_side(left, left_table, left_query, tls_ca, left_text),
                open_side(right, right_table, right_query, tls_ca, right_text),
            ]
            spec = _spec(sides, keys, how, _texts(select), _texts(key_type))
            sides = [side.select(spec.needs(number)) for number, side in enumerate(sides)]
            try:
                result = job.run(_graph(job, sides, spec, arrived_weight, sessions))
            except ReadBrokenError as error:
                if read == MOST_READS:
                    raise
                job.display.notice(f"Starting again, so as not to mix two reads. {error}")
                continue
        _remark_on_no_match(job)
        return result
    raise AssertionError


def _graph(
    job: Job,
    sides: list[Side],
    spec: JoinSpec,
    arrived_weight: float | None,
    sessions: contextlib.ExitStack,
) -> Stream:
    is_live = not all(isinstance(side, Tables) for side in sides)
    if is_live and job.options.pop("resume", False):
        job.display.notice(
            "A read of a database or a site cannot be resumed, so this starts afresh."
        )
    workers, memory_bytes = job.resources()
    room_bytes = max(memory_bytes - _OVERHEAD_BYTES, 32 * MB)
    needs = [index_bytes(side.rows_estimate, side.size_bytes) for side in sides]
    small = min((RIGHT, LEFT), key=needs.__getitem__)

    partitions = job.options.get("partitions")
    may_broadcast = not is_live and not partitions and needs[small] <= room_bytes
    if may_broadcast and _broadcasts(sides, small, spec, workers):
        return _broadcast_graph(job, sides, small, spec)

    # In tiles, either side may be the one that is indexed.
    to_fit = (max if is_live else min)(needs) // min(room_bytes // 2, _BUCKET_INDEX_BYTES) + 1
    to_share = min(_BUCKETS_PER_WORKER * workers, sum(needs) // MB + 1)
    buckets = partitions or max(to_fit, to_share, _LEAST_LIVE_BUCKETS * is_live)
    with ThreadPoolExecutor() as pool:  # Both sites take their samples at the same time.
        opening = {
            number: pool.submit(
                sessions.enter_context, side.open(number, spec.keys[number], buckets)
            )
            for number, side in enumerate(sides)
            if isinstance(side, Site)
        }
    sites = {number: session.result() for number, session in opening.items()}
    groups = pack_groups([*map(sum, zip(*(site.sizes for site in sites.values()), strict=True))])
    channels = []
    for number, side in enumerate(sides):
        name, keys = _SIDE_NAMES[number], spec.keys[number]
        if number in sites:
            sites[number].send_by(groups)
            channels.append(add_feed(job.draft, name, sites[number]))
        elif isinstance(side, Database):
            feed = DatabaseFeed(side, number, keys, buckets)
            channels.append(add_feed(job.draft, name, feed, side.files))
        else:
            rows = job.read(SideSource(side, number, keys)).named(name)
            channels.append(rows.scatter(partial(to_buckets, keys, buckets)).channel)
    tiling = Tiling(buckets, any(map(spec.emits_alone, SIDES)), groups, arrived_weight)
    return join_buckets(job.draft, channels, spec, tiling if is_live and spec.has_pairs else None)


def _broadcast_graph(job: Job, sides: list[Side], small: int, spec: JoinSpec) -> Stream:
    """Rows are never cut into buckets here, so text can keep its dictionary to the end."""
    sources = []
    for number, side in enumerate(sides):
        assert isinstance(side, Tables)
        coded = side.coded - {key.name for key in spec.keys[number]}
        sources.append(SideSource(side, number, spec.keys[number], coded))
        spec.keep_codes(number, sources[number].schema)
    build = job.read(sources[small]).named(_SIDE_NAMES[small])
    probe = job.read(sources[1 - small]).named("join")
    join_to_broadcast(probe, sources[1 - small], build, small, spec)
    return probe


def _broadcasts(sides: list[Side], small: int, spec: JoinSpec, workers: int) -> bool:
    """Every worker indexes the side, which has to cost less than partitioning the other."""
    size_bytes, other_bytes = sides[small].size_bytes, sides[1 - small].size_bytes
    pays = size_bytes <= 16 * MB or (workers - 1) * size_bytes <= other_bytes
    return pays and size_bytes <= MOST_INDEX_BYTES // 2 and not spec.emits_alone(small)


def _spec(
    sides: list[Side], keys: list[list[str]], how: How, select: list[str], key_types: list[str]
) -> JoinSpec:
    fields = [
        [side.schema.field(find_column(side, name)) for name in names]
        for side, names in zip(sides, keys, strict=True)
    ]
    left, right = sides
    origins, is_text = (left.description, right.description), (left.is_text, right.is_text)
    kinds = _key_types(left, [field.name for field in fields[LEFT]], key_types)
    pairs = [
        pair_keys(a, b, is_text, kinds.get(a.name), origins) for a, b in zip(*fields, strict=True)
    ]
    never_null = [side.never_null if isinstance(side, Tables) else () for side in sides]
    schemas = [left.schema, right.schema]
    spec = JoinSpec(how, schemas, pairs, cast_keys=kinds.keys(), never_null=never_null)
    if select:
        spec.select(find_column(spec, name) for name in select)
    return spec


def _key_types(left: Side, keys: list[str], given: list[str]) -> dict[str, pa.DataType]:
    """`TYPE` is for every key, and `COL=TYPE` for the one that the left calls so."""
    kinds: dict[str, pa.DataType] = {}
    for each in given:
        column, _, kind = each.replace("tz=", "").rpartition("=")
        names = [find_column(left, column)] if column else keys
        if not set(names) <= set(keys):
            raise InputError(f"--key-type names '{column}', which is not a key")
        kinds |= dict.fromkeys(names, parse_type(kind))
    return kinds


def _key_names(on: Names, left_on: Names, right_on: Names) -> list[list[str]]:
    both, *own = map(_texts, (on, left_on, right_on))
    if bool(both) == any(own) or len(own[LEFT]) != len(own[RIGHT]):
        raise InputError("name the keys with --on, or with as many --left-on as --right-on")
    return [both, both] if both else own


def _texts(names: Names) -> list[str]:
    return list(map(str, listed(names)))


def _remark_on_no_match(job: Job) -> None:
    examples = dict(reversed(job.reports))
    if len(examples) == len(SIDES) and not job.summary.get("rows_matched"):
        left, right = (", ".join(examples[side]) for side in SIDES)
        job.display.notice(f"No key matches. The left has {left}; the right has {right}.")
