"""Cut text into lines of tokens, at white space or at a delimiter.

Token `i` is `text[edges[2 * i] : edges[2 * i + 1]]`, and `line_ends` holds the number of tokens
before each line break. Text ends in a line break, with `LANES` bytes of slack after it.
"""

from mpilb.kernels.jit import Bytes, In, UInt32s, kernel, routine
from mpilb.kernels.machine import LANES, bit_count, index, lanes_below, low_bits, lowest_bit

TAB, LINE_FEED, RETURN, SPACE, QUOTE = b'\t\n\r "'

# The states of a reader of delimited text.
LINE_START, CELL_START, BARE, QUOTED, CLOSED = STATES = range(5)

_USUAL_EDGES = 12


@routine
def _lanes_between(text: Bytes, at: int, low: int, high: int) -> int:
    return lanes_below(text, at, high + 1) & ~lanes_below(text, at, low)


@kernel
def split_at_spaces(
    text: In[Bytes], stop: int, edges: UInt32s, line_ends: UInt32s
) -> tuple[int, int]:
    """Returns the numbers of tokens and of lines."""
    found = lines = in_token = 0
    for at in range(0, stop, LANES):
        inside = low_bits(min(LANES, stop - at))
        spaces = _lanes_between(text, at, TAB, RETURN) | _lanes_between(text, at, SPACE, SPACE)
        letters = ~spaces & inside
        changes = (letters ^ (letters << 1 | in_token)) & inside
        in_token = letters >> (LANES - 1)

        # Writing a fixed number of entries, some of them junk, is cheaper than a branch that
        # depends on the text. The junk is overwritten by the next block.
        breaks = _lanes_between(text, at, LINE_FEED, LINE_FEED)
        breaks = (breaks | _lanes_between(text, at, RETURN, RETURN)) & inside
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


@kernel
def scan_quotes(text: In[Bytes], state: int, delimiter: int) -> tuple[int, int, int]:
    """Returns the state after the text, and where its first and last lines end (0 for nowhere)."""
    first = last = 0
    for at in range(len(text)):
        state = _next_state(state, text[at], delimiter)
        if state == LINE_START:
            last = at + 1
            first = first or last
    return state, first, last


@kernel
def split_at_delimiter(
    text: Bytes, stop: int, delimiter: int, edges: UInt32s, line_ends: UInt32s
) -> tuple[int, int]:
    """Returns the numbers of tokens and of lines. Cells are unquoted in place, and trimmed."""
    tokens = lines = 0
    state = LINE_START
    cell = end = 0
    for at in range(stop):
        byte = text[index(at)]
        before, state = state, _next_state(state, byte, delimiter)
        if state <= CELL_START:
            while cell < end and _is_blank(text[index(cell)]):
                cell += 1
            while cell < end and _is_blank(text[index(end - 1)]):
                end -= 1
            edges[index(2 * tokens)], edges[index(2 * tokens + 1)] = cell, end
            tokens += cell < end
            line_ends[index(lines)] = tokens
            lines += state == LINE_START
            cell = end = at + 1
        elif byte != QUOTE or state == BARE or before == CLOSED:
            text[index(end)] = byte
            end += 1
    return tokens, lines
