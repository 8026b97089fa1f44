"""Finish itemsets that were found, which are runs of labels between offsets."""

from mpilb.kernels.jit import Bytes, In, Int32s, UInt32s, kernel
from mpilb.kernels.machine import LANES, copy_lanes, index, signed
from mpilb.kernels.sorting import sort_into


@kernel
def sort_labels(offsets: In[Int32s], labels: UInt32s, ordered: UInt32s) -> None:
    """Copy out each itemset with its labels in ascending order. These need `LANES` of slack."""
    for row in range(len(offsets) - 1):
        sort_into(labels, offsets[row], offsets[row + 1] - offsets[row], ordered, offsets[row], 1)


@kernel
def measure_names(labels: In[UInt32s], name_offsets: In[Int32s], offsets: Int32s) -> int:
    """Lay out the labels' names as Arrow lays out strings. Returns the size of their text."""
    end = offsets[0] = 0
    for at in range(len(labels)):
        end += name_offsets[index(labels[at] + 1)] - name_offsets[labels[at]]
        offsets[index(at + 1)] = end
    return end


@kernel
def copy_names(
    labels: In[UInt32s],
    name_offsets: In[Int32s],
    names: In[Bytes],
    offsets: In[Int32s],
    text: Bytes,
) -> None:
    """Both texts need `LANES` of slack."""
    for at in range(len(labels)):
        source, start = signed(name_offsets[labels[at]]), signed(offsets[at])
        copy_lanes(names, source, text, start)
        for done in range(LANES, offsets[index(at + 1)] - start, LANES):
            copy_lanes(names, source + done, text, start + done)


@kernel
def take_one_out(
    offsets: In[Int32s],
    labels: In[UInt32s],
    least: In[UInt32s],
    movable: In[Bytes],
    rest_offsets: Int32s,
    rest: UInt32s,
    origins: UInt32s,
    taken: UInt32s,
) -> int:
    """List each way to take a movable label, from its row's `least` on, out of a set of several.

    Returns how many there are.
    """
    count = end = rest_offsets[0] = 0
    for row in range(len(offsets) - 1):
        itemset = labels[offsets[row] : offsets[row + 1]]
        for label in itemset:
            if len(itemset) > 1 and label >= least[row] and movable[label]:
                for other in itemset:
                    rest[index(end)] = other
                    end += other != label
                origins[count], taken[count] = row, label
                count += 1
                rest_offsets[count] = end
    return count
