"""Move the offsets in a Parquet footer, which no library call does.

A footer is a struct in Thrift's compact protocol. This walks it without knowing its schema, and
rewrites only the numbers that are places in the file.
"""

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}

# Paths of field ids, from parquet.thrift.
_ROW_GROUP = (4,)
_COLUMN = (*_ROW_GROUP, 1)
_PAGES = (*_COLUMN, 3)
_OFFSETS = {
    (*_ROW_GROUP, 5),  # file_offset
    (*_COLUMN, 2),  # file_offset
    (*_PAGES, 9),  # data_page_offset
    (*_PAGES, 10),  # index_page_offset
    (*_PAGES, 11),  # dictionary_page_offset
}


def shift_offsets(footer: bytes, shift: int) -> bytes:
    """For a file with no page index and no Bloom filter, which hold offsets of their own."""
    walk = _Walk(footer)
    walk.value(_STRUCT, ())
    pieces, done = [], 0
    for start, end, zigzag in walk.offsets:
        pieces += [footer[done:start], _varint(zigzag and zigzag + 2 * shift)]  # 0 means none
        done = end
    return b"".join([*pieces, footer[done:]])


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


class _Walk:
    def __init__(self, data: bytes) -> None:
        self.offsets: list[tuple[int, int, int]] = []
        self._data, self._at = data, 0

    def value(self, kind: int, path: tuple[int, ...]) -> None:
        if kind in (_I16, _I32, _I64):
            start, number = self._at, self._varint()
            if path in _OFFSETS:
                self.offsets.append((start, self._at, number))
        elif kind == _STRUCT:
            field = 0
            while header := self._byte():
                field = field + (header >> 4) if header >> 4 else self._varint() >> 1
                if header & 0xF not in (_TRUE, _FALSE):  # A boolean field is all in its header.
                    self.value(header & 0xF, (*path, field))
        elif kind in (_LIST, _SET):
            header = self._byte()
            for _ in range(self._varint() if header >> 4 == 0xF else header >> 4):
                self.value(header & 0xF, path)
        else:
            size = self._varint() if kind == _BINARY else _FIXED_BYTES[kind]
            self._at += size

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._byte()) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift
