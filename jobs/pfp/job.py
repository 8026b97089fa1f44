"""Parallel FP-Growth as one job.

    count ---> add ---> group
      |                   |  the ranking, broadcast
      |          +--------+
      v          v        v
      +-------> gen ----> FP ---> result

`count` parses the baskets, keeps them, and counts their items; `add` sums those counts; `group`
ranks the frequent items and cuts them into groups; `gen` sends each group the part of each basket
that it needs; `FP` finds the itemsets whose rarest item is in the group.
"""

from functools import partial
from typing import Unpack

from mpilb.api import Job, Options, Paths, Result, Sum
from mpilb.api.options import check_whole
from mpilb.jobs.pfp.growth import search_group
from mpilb.jobs.pfp.prefixes import cut_prefixes
from mpilb.jobs.pfp.ranking import Ranking, count_items, keep_frequent, rank_items
from mpilb.jobs.pfp.text import BasketLines
from mpilb.jobs.pfp.thresholds import Share, Threshold


def mine(
    inputs: Paths,
    *,
    min_support: Share | None = None,
    min_count: int | None = None,
    max_length: int | None = None,
    header: bool = False,
    delimiter: str | None = None,
    encoding: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """Every itemset that is in enough baskets, with its `count` and `support`."""
    job = Job(**options)
    threshold = Threshold.of(min_support, min_count)
    if max_length is not None:
        check_whole(max_length, "--max-length")
    source = BasketLines(inputs, header=header, delimiter=delimiter, encoding=encoding)

    baskets = job.read(source).named("count")
    counts = baskets.map(count_items).aggregate(by="item", count=Sum("count")).named("add")
    frequent = counts.map(partial(keep_frequent, threshold)).gather()
    ranked = frequent.process(partial(rank_items, threshold, source.description)).named("group")
    ranking = ranked.broadcast(Ranking)
    groups = baskets.keep().named("gen").scatter(cut_prefixes, ranking)
    itemsets = groups.process(partial(search_group, max_length), ranking).named("FP")
    return job.run(
        itemsets, strongest=["count"], advice="Raise the threshold, or set --max-length."
    )
