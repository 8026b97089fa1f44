"""Sort short runs of distinct unsigned numbers, such as the items of a basket."""

from mpilb.kernels.jit import Array, routine
from mpilb.kernels.machine import LANES, bit_count, index, lanes_below, low_bits


@routine
def sort_into(source: Array, start: int, length: int, target: Array, first: int, step: int) -> None:
    """Write a run to `target[first]`, `target[first + step]` and so on, the least first.

    The source needs `LANES` of slack, and may be reordered.
    """
    if length <= LANES:
        # An element's place is the number of smaller ones, which takes no branch to find.
        inside = low_bits(length)
        for at in range(start, start + length):
            value = source[index(at)]
            place = bit_count(lanes_below(source, start, value) & inside)
            target[index(first + step * place)] = value
    else:
        heap_sort(source[start : start + length])
        for place in range(length):
            target[index(first + step * place)] = source[index(start + place)]


@routine
def heap_sort(values: Array) -> None:
    size, top = len(values), len(values) // 2
    while size > 1:
        if top:
            top -= 1
        else:
            size -= 1
            values[0], values[size] = values[size], values[0]
        sinking, parent, child = values[top], top, 2 * top + 1
        while child < size:
            child += child + 1 < size and values[child + 1] > values[child]
            if values[child] <= sinking:
                break
            values[parent] = values[child]
            parent, child = child, 2 * child + 1
        values[parent] = sinking
