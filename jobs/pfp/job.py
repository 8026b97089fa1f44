"""Parallel FP-Growth as one job.

    count ---> add ---> group
      |                   |  the ranking, broadcast
      |          +--------+
      v          v        v
      +-------> gen ----> FP ---> itemsets
                          +-----> aggregate ---> top-K
                          +-----> rules (---> consequents) ---> rules

`count` parses the baskets, keeps them, and counts their items; `add` sums those counts; `group`
ranks the frequent items and cuts them into groups; `gen` sends each group the part of each basket
that it needs; `FP` finds the itemsets whose rarest item is in the group.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, Unpack, cast

import pyarrow as pa

from mpilb.api import Broadcast, Job, Options, Partition, Result, Stream, Sum, current_unit
from mpilb.api.options import TABLE_SINKS, check_whole
from mpilb.errors import InputError
from mpilb.formats.csv import Csv
from mpilb.jobs.pfp import association
from mpilb.jobs.pfp.best import Best, by_item, search_best
from mpilb.jobs.pfp.closure import search_closed
from mpilb.jobs.pfp.growth import search_frequent
from mpilb.jobs.pfp.itemsets import Itemsets, slices
from mpilb.jobs.pfp.layouts import Layout, read_baskets
from mpilb.jobs.pfp.prefixes import cut_prefixes
from mpilb.jobs.pfp.query import Kind, Names, Query
from mpilb.jobs.pfp.ranking import Ranking, count_items, keep_frequent, rank_items
from mpilb.jobs.pfp.remarks import Remarks
from mpilb.jobs.pfp.thresholds import Share, Threshold, parse_lift, parse_share

_TOP_K_MIN_COUNT = 2
_FEWER_ITEMSETS = (
    "Raise the threshold, or use --kind closed, --kind maximal, --top-k or --max-length."
)
_FEWER_RULES = "Raise a threshold, or use --max-length or --consequent."


class MiningOptions(Layout, Options, total=False):
    """How the input is laid out, and the options of every job."""


def mine(
    inputs: Any,
    *,
    min_support: Share | None = None,
    min_count: int | None = None,
    kind: Kind | None = None,
    top_k: int | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    include: Names = None,
    exclude: Names = None,
    **options: Unpack[MiningOptions],
) -> Result:
    """The itemsets that are in enough baskets, with their `count` and `support`.

    `inputs` are paths, a pandas, Polars or Arrow table, or a list of lists. `basket`, `item`,
    `layout`, `ignore` and `where` say how a table holds its baskets.
    """
    job, layout = _start(options)
    if top_k is not None and min_support is None and min_count is None:
        min_count = _TOP_K_MIN_COUNT
    threshold = Threshold.of(min_support, min_count)
    query = Query.of(
        threshold, kind, top_k, min_length, max_length, include=include, exclude=exclude
    )
    itemsets, ranking, query = _find_itemsets(job, inputs, layout, query)
    if query.top_k:
        by_owner = itemsets.scatter(partial(by_item, query.top_k), ranking)
        itemsets = by_owner.fold(partial(Best, query.top_k)).named("aggregate")
    job.display = Remarks(job.display, query, "itemset")
    sinks = [Csv(listed=["item"]) if isinstance(sink, Csv) else sink for sink in TABLE_SINKS]
    named = itemsets.map(name_itemsets, ranking)
    return job.run(named, strongest=["count"], advice=_FEWER_ITEMSETS, sinks=sinks)


def rules(
    inputs: Any,
    *,
    min_support: Share | None = None,
    min_count: int | None = None,
    min_confidence: Share | None = None,
    min_lift: Share | None = None,
    max_length: int | None = None,
    max_consequent: int | None = None,
    consequent: Names = None,
    exclude: Names = None,
    **options: Unpack[MiningOptions],
) -> Result:
    """The rules `antecedent -> consequent` that reach all thresholds, with their measures.

    The inputs and their options are those of `mine`.
    """
    job, layout = _start(options)
    threshold = Threshold.of(min_support, min_count)
    query = Query.of(threshold, max_length=max_length, consequent=consequent, exclude=exclude)
    if min_confidence is None:
        raise InputError("give --min-confidence, such as 0.5 or 50%")
    most_items = 1 if max_consequent is None else max_consequent
    check_whole(most_items, "--max-consequent")
    strength = association.Strength(
        parse_share(min_confidence, "--min-confidence"),
        Fraction(0) if min_lift is None else parse_lift(min_lift),
        most_items,
    )
    itemsets, ranking, query = _find_itemsets(job, inputs, layout, query)
    counts = itemsets.scatter(partial(association.by_set, "items"))
    candidates = itemsets.map(partial(association.propose, query, strength), ranking)
    by_antecedent = candidates.scatter(partial(association.by_set, "antecedent"))
    found = by_antecedent.process(partial(association.keep_confident, strength), counts)
    found.named("rules")
    if most_items == 1:
        found = found.map(association.count_single_consequents, ranking)
    else:
        by_consequent = found.scatter(partial(association.by_set, "consequent"))
        found = by_consequent.process(association.count_consequents, counts).named("consequents")
    job.display = Remarks(job.display, query, "rule")
    measured = found.map(partial(association.measure, strength), ranking)
    return job.run(measured, strongest=["lift", "confidence", "count"], advice=_FEWER_RULES)


def _start(options: MiningOptions) -> tuple[Job, Layout]:
    layout = {name: value for name, value in options.items() if name in Layout.__annotations__}
    others = {name: value for name, value in options.items() if name not in layout}
    return Job(**cast(Options, others)), cast(Layout, layout)


def _find_itemsets(
    job: Job, inputs: Any, layout: Layout, query: Query
) -> tuple[Stream, Broadcast, Query]:
    """The stages up to FP, the ranking, and the query in terms of the input's items."""
    baskets, description, item_type = read_baskets(job, inputs, layout)
    query = query.for_items_of(item_type)
    counted = baskets.named("count").map(partial(count_items, query, description))
    counts = counted.aggregate(by="item", count=Sum("count")).named("add")
    frequent = counts.map(partial(keep_frequent, query)).gather()
    ranked = frequent.process(partial(rank_items, query, description)).named("group")
    ranking = ranked.broadcast(Ranking)
    groups = baskets.keep().named("gen").scatter(partial(cut_prefixes, query), ranking)
    return groups.process(partial(search_for(query), query), ranking).named("FP"), ranking, query


def search_for(query: Query) -> Callable[[Query, Partition, Ranking], Iterator[pa.RecordBatch]]:
    if query.top_k:
        return search_best
    return search_frequent if query.kind == "frequent" else search_closed


def name_itemsets(itemsets: pa.RecordBatch, ranking: Ranking) -> Iterator[pa.RecordBatch]:
    catalog, baskets = ranking.catalog, current_unit().totals["baskets"]
    lengths = Itemsets.of(itemsets["items"]).lengths
    for some in slices(itemsets, lengths, 2 * catalog.batch_items):
        owners = {"item": catalog.names.take(some["item"])} if "item" in some.schema.names else {}
        items, support = catalog.name(some["items"]), some["count"].to_numpy() / baskets
        yield pa.record_batch(owners | {"items": items, "count": some["count"], "support": support})
