"""Processor instructions that numba has no name for, in LLVM's portable form.

The vector operations touch `LANES` elements wherever they are pointed, so their arrays need that
much slack at the end. Masks are non-negative integers with one bit for each lane.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpilb.kernels.jit import Array, routine

LANES = 32
PREFETCH_DISTANCE = 32

_INT8, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, of: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), of.as_pointer())


def _lanes_of(context: Any, array_type: Any) -> Any:
    return ir.VectorType(context.get_data_type(array_type.dtype), LANES)


def _on_word(emit: Callable[[Any, Any], Any]) -> Callable[[int], int]:
    def instruction(_typing: Any, word: Any) -> Any:
        return types.int64(types.int64), lambda _c, builder, _s, args: emit(builder, args[0])

    compiled: Callable[[int], int] = intrinsic(instruction)
    return compiled


bit_count = _on_word(lambda builder, word: builder.ctpop(word))
lowest_bit = _on_word(lambda builder, word: builder.cttz(word, cgutils.false_bit))
bit_length = _on_word(lambda b, word: b.sub(_INT64(64), b.ctlz(word, cgutils.false_bit)))


def _lanes_below(_typing: Any, array: Any, at: Any, bound: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = _lanes_of(context, array)
        lanes = builder.load(_address(context, builder, array, args[0], args[1], vector), align=1)
        first = builder.insert_element(vector(None), args[2], _INT32(0))
        bounds = builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))
        below = builder.icmp_unsigned("<", lanes, bounds)
        return builder.zext(builder.bitcast(below, _INT32), _INT64)

    return types.int64(array, types.int64, array.dtype), emit


def _copy_lanes(_typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = _lanes_of(context, source)
        lanes = builder.load(_address(context, builder, source, args[0], args[1], vector), align=1)
        builder.store(lanes, _address(context, builder, target, args[2], args[3], vector), align=1)

    if source.dtype != target.dtype:
        return None
    return types.void(source, types.int64, target, types.int64), emit


def _load_word(_typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], _INT64), align=1)

    return types.uint64(array, types.int64), emit


def _prefetch(_typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], _INT8)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, keep_close, as_data])

    return types.void(array, types.int64), emit


def _count_bits(_typing: Any, masks: Any, required: Any, counts: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector, zero = ir.VectorType(_INT32, 64), _INT64(0)
        rows = context.make_array(masks)(context, builder, args[0])
        words = builder.bitcast(rows.data, _INT64.as_pointer())
        sums = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.gep(words, [builder.shl(loop.index, _INT64(1))])
            bits, weight = builder.load(row), builder.load(builder.gep(row, [_INT64(1)]))
            wanted = builder.icmp_unsigned("==", builder.and_(bits, args[1]), args[1])
            weight = builder.trunc(builder.and_(weight, builder.sext(wanted, _INT64)), _INT32)
            first = builder.insert_element(vector(None), weight, _INT32(0))
            before = builder.load(sums)
            after = builder.add(before, builder.shuffle_vector(first, first, vector(None)))
            lanes = builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64))
            builder.store(builder.select(lanes, after, before), sums)
        target = _address(context, builder, counts, args[2], zero, vector)
        builder.store(builder.load(sums), target, align=1)

    return types.void(masks, types.int64, counts), emit


count_bits: Callable[[Array, int, Array], None] = intrinsic(_count_bits)
"""Of the pairs of a word and a weight whose word has the `required` bits, add up the weights for
each of the 64 bits, into as many 32-bit counts."""

lanes_below: Callable[[Array, int, int], int] = intrinsic(_lanes_below)
"""The mask of the unsigned elements from `at` on that are less than `bound`."""

copy_lanes: Callable[[Array, int, Array, int], None] = intrinsic(_copy_lanes)
"""Copy elements from `source[start]` on to `target[at]` on."""

load_word: Callable[[Array, int], np.uint64] = intrinsic(_load_word)
"""The eight bytes from `at` on, the first in the lowest bits."""

prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
"""Start to bring `array[at]` into the cache."""


@routine
def index(at: int) -> np.uint64:
    """An index that is known not to be negative, which spares numba the test for one that is."""
    return np.uint64(at)


@routine
def later(values: Array, at: int) -> Any:
    """The value that a loop will soon come to, or else its last: the one to prefetch for."""
    return values[index(min(at + PREFETCH_DISTANCE, len(values) - 1))]


@routine
def low_bits(count: int) -> int:
    return (1 << count) - 1


@routine
def signed(value: Any) -> int:
    """An int64. Between two unsigned numbers, numba's arithmetic is unsigned."""
    return np.int64(value)  # type: ignore[return-value]


@routine
def scatter(word: Any, bits: int) -> int:
    """A slot in a table of `2 ** bits`, from the top of a Fibonacci hash."""
    return signed((np.uint64(word) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
