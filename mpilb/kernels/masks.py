"""The form for a database with few items: each distinct row is one word, with a weight.

Bit 0 stands for every item that was left out. A row with fewer than two items is dropped, since
the children's own supports are known.
"""

from typing import Any

from mpilb.kernels.jit import Array, UInt32s, routine
from mpilb.kernels.machine import (
    bit_count,
    bit_length,
    count_bits,
    index,
    low_bits,
    scatter,
)
from mpilb.kernels.workspace import LOOKUP_BITS, Masks, Workspace


@routine
def set_bits(masks: Masks, rows: Array, bit_of: UInt32s) -> None:
    """Rows are short and of any length, so this loop has no branch at their ends."""
    bits = row = 0
    for item in rows:
        masks[index(row)].bits = bits = bits | 1 << bit_of[item]
        row += item == 0
        bits &= -(item != 0)


@routine
def build(work: Workspace, frame: Any, size: int, rows: int, weighted: bool) -> bool:
    """Turn the projection into the frame's masks. Returns whether there was room."""
    masks = work.masks
    if frame.first_mask + rows >= len(masks):
        return False
    set_bits(masks[frame.first_mask :], work.projection[:size], work.number_of)
    for row in range(rows):
        masks[index(frame.first_mask + row)].weight = work.weights[row] if weighted else 1
    frame.end_mask = frame.first_mask + rows
    merge(work, frame, low_bits(frame.end_child - frame.first_child) << 1)
    return True


@routine
def project(work: Workspace, parent: Any, child: Any, frame: Any) -> bool:
    """Copy the parent's rows that hold the child, and count their bits. Returns if they fit."""
    masks, commoner = work.masks, low_bits(child.link)
    end = frame.first_mask
    if end + min(parent.end_mask - parent.first_mask, child.support) >= len(masks):
        return False
    for row in masks[parent.first_mask : parent.end_mask]:
        copy = masks[index(end)]
        copy.bits, copy.weight = row.bits & commoner, row.weight
        end += row.bits >> child.link & 1
    frame.end_mask = end
    count_bits(masks[frame.first_mask : end], 0, work.bit_counts)
    return True


@routine
def merge(work: Workspace, frame: Any, keep: int) -> None:
    """Cut the frame's rows down to the bits in `keep`, and merge those that become equal."""
    masks, first = work.masks, frame.first_mask
    useful = first
    for row in masks[first : frame.end_mask]:
        bits, weight = row.bits & keep, row.weight
        masks[index(useful)].bits, masks[index(useful)].weight = bits, weight
        useful += bits & (bits - 1) != 0
    frame.end_mask = combine(work, first, useful, keep)


@routine
def combine(work: Any, first: int, stop: int, key: int) -> int:
    """Merge rows that agree on `key` into one with the bits that they share. Returns the end."""
    masks = work.masks
    table_bits = min(min(bit_length(stop - first), bit_count(key)) + 3, LOOKUP_BITS)
    end = first
    for row in masks[first:stop]:
        bits, weight = row.bits, row.weight
        slot = index(scatter(bits & key, table_bits))
        equal = work.lookup[slot]
        if first <= equal < end and not (masks[equal].bits ^ bits) & key:
            masks[equal].bits &= bits
            masks[equal].weight += weight
        else:
            masks[index(end)].bits, masks[index(end)].weight = bits, weight
            work.lookup[slot] = end
            end += 1
    return end
