"""Draw baskets from a table of patterns, as the IBM Quest generator does, and spell them."""

from typing import NamedTuple

import numpy as np

from mpilb.kernels.hashing import mix
from mpilb.kernels.jit import Bytes, Float64s, In, Int64s, UInt32s, UInt64s, kernel, routine
from mpilb.kernels.sorting import heap_sort
from mpilb.kernels.tokens import SPACE

_ZERO = ord("0")


class Patterns(NamedTuple):
    """The itemsets that customers tend to buy."""

    offsets: Int64s
    items: UInt32s
    cumulative_weight: Float64s
    corruption: Float64s


@routine
def _uniform(state: UInt64s) -> float:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return float(mix(state[0]) >> np.uint64(11)) / 2.0**53


@routine
def _draw_pattern(patterns: Patterns, state: UInt64s) -> int:
    target = _uniform(state)
    low, high = 0, len(patterns.corruption) - 1
    while low < high:
        middle = (low + high) // 2
        if patterns.cumulative_weight[middle] > target:
            high = middle
        else:
            low = middle + 1
    return low


@routine
def _spell(items: UInt32s, text: Bytes, at: int) -> int:
    heap_sort(items)
    for place in range(len(items)):
        if place and items[place] == items[place - 1]:
            continue
        rest, digits = np.int64(items[place]), 1
        while rest >= 10**digits:
            digits += 1
        for digit in range(digits):
            text[at + digits - 1 - digit] = _ZERO + rest % 10
            rest //= 10
        text[at + digits] = SPACE
        at += digits + 1
    return at - 1


@kernel
def write_baskets(
    patterns: Patterns,
    lengths: In[Int64s],
    state: UInt64s,
    basket: UInt32s,
    offsets: Int64s,
    text: Bytes,
) -> None:
    """Write one string for each target length."""
    pattern = _draw_pattern(patterns, state)
    for line, target in enumerate(lengths):
        size = 0
        while size < target:
            start, stop = patterns.offsets[pattern], patterns.offsets[pattern + 1]
            keep = stop - start
            while keep and _uniform(state) < patterns.corruption[pattern]:
                keep -= 1
            if size and size + keep > target and _uniform(state) < 0.5:
                break  # The pattern that does not fit opens the next basket.
            for at in range(start, stop):
                if _uniform(state) * (stop - at) < keep:
                    basket[size] = patterns.items[at]
                    size, keep = size + 1, keep - 1
            pattern = _draw_pattern(patterns, state)
        offsets[line + 1] = _spell(basket[:size], text, offsets[line])
