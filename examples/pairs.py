"""For each item, the three that are most often in a basket with it.

mpilb run examples/pairs.py examples/cafe.csv -o companions.csv
"""

import sys

import numba
import numpy as np
import pyarrow.compute as pc

from mpilb import Count, Job, Lines


@numba.njit(nogil=True)
def pair_up(offsets):
    """The places of every two items of one basket, in both orders."""
    sizes = np.diff(offsets)
    pairs, found = np.empty((2, (sizes * (sizes - 1)).sum()), np.int64), 0
    for basket in range(len(sizes)):
        for one in range(offsets[basket], offsets[basket + 1]):
            for other in range(offsets[basket], offsets[basket + 1]):
                if one != other:
                    pairs[0, found], pairs[1, found] = one, other
                    found += 1
    return pairs


def pairs_of(batch):
    baskets = pc.split_pattern(batch["line"], ",")
    ones, others = pair_up(baskets.offsets.to_numpy())
    return {"item": baskets.values.take(ones), "other": baskets.values.take(others)}


def first_three(batch):
    return {"item": batch["item"], "companions": pc.list_slice(batch["other"], 0, 3)}


job = Job()
pairs = job.read(Lines(sys.argv[1])).map(pairs_of).aggregate(["item", "other"], baskets=Count())
ranked = pairs.map(lambda batch: batch.append_column("rank", pc.negate(batch["baskets"])))
companions = ranked.shuffle("item").group("item", order_by=["rank", "other"]).map(first_three)
print(job.run(companions.sort("item")))
