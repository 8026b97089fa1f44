import csv
import io
import itertools

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb import InputError
from mpilb.formats import text as text_module
from mpilb.formats.files import find_files
from mpilb.formats.lines import QuoteSurvey
from mpilb.formats.text import TextFile, TextRange, read_records


def text_file(path, data, **options):
    path.write_bytes(data)
    return TextFile(find_files(path)[0], **options)


def rows_of(blocks):
    return [row for b in blocks for row in csv.reader(io.StringIO(b.decode(), newline="")) if row]


@given(
    rows=st.lists(st.lists(st.text('ab,"\n\r', min_size=1, max_size=8), min_size=1, max_size=3)),
    cuts=st.sets(st.integers(1, 150), max_size=8),
    block_bytes=st.integers(1, 40),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_ranges_cut_anywhere_hold_each_record_once(tmp_path, rows, cuts, block_bytes, ending):
    out = io.StringIO()
    csv.writer(out, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(rows)
    data = ('5" nail' + ending + out.getvalue()).encode()
    text = text_file(tmp_path / "t.csv", data, delimiter=",")
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    ranges = [TextRange(text, *pair) for pair in itertools.pairwise(edges)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "BLOCK_BYTES", block_bytes)
        survey = QuoteSurvey(None)
        findings = list(survey.read(ranges))
        quoted = survey.digest(pa.Table.from_batches(findings)) if findings else set()
        blocks = [block for part in ranges for block in read_records(part, quoted)]
    assert rows_of(blocks) == [['5" nail'], *rows]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'a,b\nc,"d\ne,f\n', "line 2: a quote is never closed"),
        (b"a\nb\ncaf\xe9\n", "line 3: byte 0xe9 is not UTF-8.*--encoding"),
        ("a,b\n".encode("utf-16"), "--encoding utf-16"),
        (b"a\n" + b"x" * (17 << 20), "line 2: the line is longer than the limit"),
    ],
    ids=["quote", "latin-1", "utf-16", "long"],
)
def test_bad_text_is_refused_with_its_place(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        list(read_records(TextRange.whole(text_file(tmp_path / "t.csv", data, delimiter=","))))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding_is_read(tmp_path, encoding):
    text = text_file(tmp_path / "t.csv", "café,thé\n".encode(encoding), encoding=encoding)
    assert rows_of(read_records(TextRange.whole(text))) == [["café", "thé"]]
