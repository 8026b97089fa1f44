"""Hash key columns, and bring the rows of each partition together."""

from mpilb.kernels.hashing import hash_bytes, mix
from mpilb.kernels.jit import Bytes, In, Int64s, UInt32s, UInt64s, kernel
from mpilb.kernels.machine import index, scatter


@kernel
def add_words(words: In[UInt64s], hashes: UInt64s) -> None:
    """Mix a column of words into the rows' hashes."""
    for row in range(len(hashes)):
        hashes[row] = mix(hashes[row] + words[row])


@kernel
def add_strings(offsets: In[Int64s], text: In[Bytes], hashes: UInt64s) -> None:
    """Mix a column of strings into the rows' hashes."""
    for row in range(len(hashes)):
        length = offsets[row + 1] - offsets[row]
        hashes[row] = hash_bytes(text, offsets[row], length, hashes[row])


@kernel
def order_by_hash(hashes: In[UInt64s], order: UInt32s, ends: Int64s) -> None:
    """List the rows partition by partition. `ends` comes as zeros, one for each partition."""
    partitions = len(ends)
    for word in hashes:
        ends[index(scatter(word, 31) * partitions >> 31)] += 1
    start = 0
    for partition in range(partitions):
        start, ends[partition] = start + ends[partition], start
    for row in range(len(hashes)):
        target = index(scatter(hashes[row], 31) * partitions >> 31)
        order[index(ends[target])] = row
        ends[target] += 1
