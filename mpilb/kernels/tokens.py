"""Cut text into lines of tokens, at white space or at a delimiter.

Token `i` is `text[edges[2 * i] : edges[2 * i + 1]]`, and `line_ends` holds the number of tokens
before each line break. Text ends in a line break, with `LANES` bytes of slack after it.
"""

from mpilb.kernels.jit import Bytes, In, UInt32s, kernel, routine
from mpilb.kernels.machine import (
    LANES,
    bit_count,
    bit_length,
    index,
    lanes_below,
    low_bits,
    lowest_bit,
)

TAB, LINE_FEED, RETURN, SPACE, QUOTE = b'\t\n\r "'

# The states of a reader of delimited text.
LINE_START, CELL_START, BARE, QUOTED, CLOSED = range(5)

_USUAL_EDGES = 12


@routine
def _lanes_between(text: Bytes, at: int, low: int, high: int) -> int:
    return lanes_below(text, at, high + 1) & ~lanes_below(text, at, low)


@routine
def _lanes_of(text: Bytes, at: int, byte: int) -> int:
    return _lanes_between(text, at, byte, byte)


@routine
def _line_breaks(text: Bytes, at: int) -> int:
    return _lanes_of(text, at, LINE_FEED) | _lanes_of(text, at, RETURN)


@kernel
def split_at_spaces(
    text: In[Bytes], stop: int, edges: UInt32s, line_ends: UInt32s
) -> tuple[int, int]:
    """Returns the numbers of tokens and of lines."""
    found = lines = in_token = 0
    for at in range(0, stop, LANES):
        inside = low_bits(min(LANES, stop - at))
        spaces = _lanes_between(text, at, TAB, RETURN) | _lanes_of(text, at, SPACE)
        letters = ~spaces & inside
        changes = (letters ^ (letters << 1 | in_token)) & inside
        in_token = letters >> (LANES - 1)

        # Writing a fixed number of entries, some of them junk, is cheaper than a branch that
        # depends on the text. The junk is overwritten by the next block.
        breaks = _line_breaks(text, at) & inside
        while True:
            line_ends[index(lines)] = (found + bit_count(changes & (breaks ^ (breaks - 1)))) >> 1
            lines += breaks != 0
            breaks &= breaks - 1
            if not breaks:
                break
        position, found = found, found + bit_count(changes)
        while changes:
            for offset in range(_USUAL_EDGES):
                edges[index(position + offset)] = at + lowest_bit(changes)
                changes &= changes - 1
            position += _USUAL_EDGES
    return found >> 1, lines


@routine
def _is_blank(byte: int) -> bool:
    return byte == SPACE or TAB <= byte <= RETURN


@routine
def _next_state(state: int, byte: int, delimiter: int) -> int:
    """A quote opens a cell only at its start, so `5" nail` is an ordinary cell."""
    if state == QUOTED:
        return CLOSED if byte == QUOTE else QUOTED
    if byte == delimiter:
        return CELL_START
    if byte in (LINE_FEED, RETURN):
        return LINE_START
    if byte == QUOTE and state != BARE:
        return QUOTED
    return CELL_START if byte == SPACE and state <= CELL_START else BARE


@routine
def _odd_so_far(lanes: int) -> int:
    """The lanes up to which an odd number of these are set."""
    for shift in (1, 2, 4, 8, 16):
        lanes ^= lanes << shift
    return lanes


@kernel
def scan_quotes(text: In[Bytes], state: int, delimiter: int) -> tuple[int, int, int]:
    """Returns the state after the text, and where its first and last lines end (0 for nowhere).

    Where each quote that would open a cell stands right at its start, counting quotes is enough.
    Other stretches are read byte by byte.
    """
    first = last = 0
    for at in range(0, len(text), LANES):
        end, is_regular, breaks = min(at + LANES, len(text)), False, 0
        if end - at == LANES and text[index(end - 1)] != SPACE:
            quotes, breaks = _lanes_of(text, at, QUOTE), _line_breaks(text, at)
            quoted = _odd_so_far(quotes) ^ -(state == QUOTED)
            may_open = (quotes | breaks | _lanes_of(text, at, delimiter)) << 1 | (state != BARE)
            is_regular = quotes & quoted & ~may_open == 0
            if is_regular:
                breaks &= ~quoted
                before = QUOTED if (quoted ^ quotes) >> (LANES - 1) & 1 else CELL_START
                state = _next_state(before, text[index(end - 1)], delimiter)
        if not is_regular:
            breaks = 0
            for place in range(at, end):
                state = _next_state(state, text[index(place)], delimiter)
                breaks |= (state == LINE_START) << (place - at)
        last = at + bit_length(breaks) if breaks else last
        if not first and breaks:
            first = at + lowest_bit(breaks) + 1
    return state, first, last


@routine
def _add_cell(text: Bytes, start: int, end: int, edges: UInt32s, tokens: int) -> int:
    """Trims it, and leaves it out if it is empty. Returns the new number of tokens."""
    while start < end and _is_blank(text[index(start)]):
        start += 1
    while start < end and _is_blank(text[index(end - 1)]):
        end -= 1
    edges[index(2 * tokens)], edges[index(2 * tokens + 1)] = start, end
    return tokens + (start < end)


@routine
def _unquote(text: Bytes, start: int, stop: int, delimiter: int) -> tuple[int, int]:
    """Move a cell's own bytes together. Returns their end, and the start of the next cell."""
    state, end = CELL_START, start
    for at in range(start, stop):
        byte = text[index(at)]
        before, state = state, _next_state(state, byte, delimiter)
        if state <= CELL_START and (byte != SPACE or byte == delimiter):
            return end, at + 1
        if byte != QUOTE or state == BARE or before == CLOSED:
            text[index(end)] = byte
            end += 1
    return end, stop


@kernel
def split_at_delimiter(
    text: Bytes, stop: int, delimiter: int, edges: UInt32s, line_ends: UInt32s
) -> tuple[int, int]:
    """Returns the numbers of tokens and of lines. Cells are unquoted in place, and trimmed."""
    tokens = lines = at = 0
    while at < stop:
        start = end = at
        special = 0
        while not special:
            special = _line_breaks(text, end) | _lanes_of(text, end, delimiter)
            special |= _lanes_of(text, end, QUOTE)
            end += lowest_bit(special) if special else LANES
        at = end + 1
        if text[index(end)] == QUOTE:
            end, at = _unquote(text, start, stop, delimiter)
        tokens = _add_cell(text, start, end, edges, tokens)
        line_ends[index(lines)] = tokens
        lines += text[index(at - 1)] != delimiter
    return tokens, lines
