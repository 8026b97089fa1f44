import csv
import datetime
import tarfile

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from mpilb import InputError
from mpilb.jobs import mine

from support import brute_force, expected_itemsets, itemsets_of, shared

BASKETS = [["tea", "milk"], ["tea", "iced café"], ["milk"], ["tea", "milk", "iced café"], ["tea"]]
NAMES = ["tea", "milk", "iced café"]
ATTRIBUTES = [["colour", "size"], *[["red", "S"], ["blue", "S"], ["red", "L"]] * 8]
LAYOUTS = {
    "baskets": (BASKETS, {}, BASKETS),
    "long": (
        [
            ["Order", "Item"],
            *sorted(
                ([str(n), item] for n, b in enumerate(BASKETS) for item in b),
                key=lambda row: row[1],
            ),
        ],
        {"basket": "order", "item": "ITEM"},
        BASKETS,
    ),
    "one-hot": (
        [
            ["id", *NAMES],
            *([f"o{n}", *(str(int(name in b)) for name in NAMES)] for n, b in enumerate(BASKETS)),
        ],
        {"layout": "one-hot", "basket": "ID"},
        BASKETS,
    ),
    "table": (
        ATTRIBUTES,
        {"layout": "table"},
        [[f"colour={c}", f"size={s}"] for c, s in ATTRIBUTES[1:]],
    ),
}


def lines(rows, separator=",", ending="\n", cell="{}"):
    return "".join(separator.join(map(cell.format, row)) + ending for row in rows)


def with_blank_rows(rows):
    return [[], *rows[:2], [""] * len(rows[0]), [], [" "], *rows[2:], []]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("save", "needs"),
    [
        (lambda rows: "\ufeff" + lines(rows, ending="\r\n"), {}),
        (lambda rows: lines(rows, cell='"{}\n"'), {}),
        (lambda rows: lines(with_blank_rows(rows), ", "), {}),
        (lambda rows: lines(rows, ";"), {"delimiter": ";"}),
        (lambda rows: lines(rows, "\t"), {"delimiter": "tab"}),
        (lambda rows: "Sales in May\n\n" + lines(rows), {"skip_lines": 2}),
    ],
    ids=["windows", "quoted", "blank", "semicolons", "tabs", "title"],
)
def test_files_as_people_save_them(cluster, tmp_path, layout, save, needs):
    rows, options, baskets = LAYOUTS[layout]
    path = tmp_path / "t.csv"
    path.write_bytes(save(rows).encode())
    options = options | {"min_count": 1, "cluster": cluster}
    table = mine(path, **options, **needs)
    assert itemsets_of(table) == brute_force(baskets, 1)
    assert max(table["support"].to_pylist()) == max(table["count"].to_pylist()) / len(baskets)
    for name, value in needs.items():
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} '?{value}"):
            mine(path, **options)


@pytest.mark.parametrize("layout", ["long", "one-hot", "table"])
def test_quoted_line_breaks_across_splits(cluster, tmp_path, layout):
    (header, *rows), options, baskets = LAYOUTS[layout]
    note = '"' + "1,tea\r\n" * 50_000 + '"'
    (tmp_path / "t.csv").write_text(lines([[*header, "note"], *([*row, note] for row in rows)]))
    ignored = {} if layout == "long" else {"ignore": "note"}
    table = mine(tmp_path / "t.csv", min_count=1, cluster=cluster, **options, **ignored)
    assert itemsets_of(table) == brute_force(baskets, 1)


@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("t.csv", lines(LAYOUTS["long"][0]), "--basket Order --item Item"),
        ("t.csv", "Report\n" + lines(LAYOUTS["long"][0]), "--skip-lines 1"),
        ("t.csv", "Bon,Ware\n1,Tee\n1,Milch\n2,Tee\n", "--basket COL"),
        ("t.csv", "1,tea\n1,milk\n2,tea\n2,jam\n3,tea\n3,bun\n", "--no-header"),
        ("t.csv", lines(LAYOUTS["one-hot"][0]), "--layout one-hot --ignore id"),
        ("t.dat", "0 1 1\n1 0 1\n0 0 1\n1 1 0\n0 1 0\n", "--layout one-hot --no-header"),
        ("t.csv", lines(ATTRIBUTES), "--layout table"),
        ("t.csv", lines([["Item 1", "Item 2", "Item 3"], *BASKETS]), "Add --header"),
        ("t.csv", "sep=,\n" + lines(BASKETS), "--skip-lines 1"),
        ("t.txt", lines(BASKETS), "--delimiter ,"),
        ("t.txt", lines(BASKETS, "\t"), "--delimiter tab"),
    ],
)
def test_what_plainly_is_not_baskets_is_refused(cluster, tmp_path, name, text, option):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=option):
        mine(tmp_path / name, min_count=1, cluster=cluster)
    assert mine(tmp_path / name, min_count=1, layout="baskets", cluster=cluster).num_rows


@pytest.mark.parametrize(
    "baskets",
    [
        [["0", "1"], ["1", "0"], ["0", "1"]],
        [["1", "2"], ["3", "4"], ["3", "5"], ["3", "6"], ["7", "8"], ["7", "9"]],
        [["x", "y", "z"], ["y", "n", "t"], ["t", "f", "n"]],
        [["jam", "bun"], ["tea", "milk"], ["milk", "tea"]],
    ],
)
def test_baskets_of_one_length_are_not_taken_for_a_table(cluster, tmp_path, baskets):
    (tmp_path / "b.csv").write_text(lines(baskets))
    table = mine(tmp_path / "b.csv", min_count=1, cluster=cluster)
    assert itemsets_of(table) == brute_force(baskets, 1)


def test_keys_and_empty_cells_of_a_long_table(cluster, tmp_path, capsys):
    text = "day,n,item\n1,1,a\n1,2, a\n,2,lost\n2,1,\n 1,1,b\n1,1,a\n1,01,a\n"
    (tmp_path / "t.csv").write_text(text)
    options = {"basket": ["day", "n"], "item": "item", "output": tmp_path / "sets.parquet"}
    summary = mine(tmp_path / "t.csv", min_count=1, cluster=cluster, **options)
    assert [summary[n] for n in ("baskets", "empty_baskets", "rows_skipped", "items")] == [
        4,
        1,
        1,
        2,
    ]
    assert itemsets_of(pq.read_table(options["output"])) == {("a",): 3, ("b",): 1, ("a", "b"): 1}
    assert "Skipped 1 row" in capsys.readouterr().err


def test_a_long_table_larger_than_memory_with_one_hot_key(tmp_path):
    rng = np.random.default_rng(0)
    keys = np.concatenate([rng.permutation(2_000_000), np.zeros(2_000_000, int)])
    pq.write_table(pa.table({"k": keys // 4, "item": keys % 4}), tmp_path / "t.parquet")
    options = {"basket": "k", "item": "item", "partitions": 1, "memory": "450MB"}
    # New workers, since warm ones hold every library that other tests have made them load.
    table = mine(tmp_path / "t.parquet", min_count=1, kind="closed", workers=2, **options)
    assert itemsets_of(table) == {(0, 1, 2, 3): 500_000}


def test_lists_keep_their_type_in_every_format(cluster, tmp_path):
    lists = [[10, 9], [9, 10, 10], [], [9]]
    table = pa.table({"items": pa.array(lists, pa.list_(pa.int16())), "n": range(4)})
    pq.write_table(table, tmp_path / "t.parquet")
    pyarrow.feather.write_feather(table, tmp_path / "t.arrow")
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["items"], file["offsets"] = np.int16([10, 9, 9, 10, 10, 9]), [0, 2, 5, 5, 6]
    for inputs in (*tmp_path.iterdir(), table, table["items"], pl.from_arrow(table)):
        found = mine(inputs, min_support=0.5, include="9", cluster=cluster)
        assert found["items"].type.value_type == pa.int16()
        assert itemsets_of(found) == {(9,): 3, (9, 10): 2}
        assert sorted(found["support"].to_pylist()) == [0.5, 0.75]


def test_python_inputs(cluster):
    long = pd.DataFrame([*LAYOUTS["long"][0][1:], [None, "x"], ["0", np.nan]], columns=["o", "i"])
    marks = pd.DataFrame([{name: name in basket for name in NAMES} for basket in BASKETS])
    for inputs, options in [
        (BASKETS, {}),
        (map(set, BASKETS), {}),
        (pd.Series(BASKETS), {}),
        (long.astype({"o": float, "i": "category"}), {"basket": "o", "item": "i"}),
        (long.set_index("o"), {"basket": "o", "item": "i"}),
        (pl.from_pandas(long), {"basket": "o", "item": "i"}),
        (marks, {"layout": "one-hot"}),
        (marks.astype(pd.SparseDtype(float, 0)), {"layout": "one-hot"}),
        (pa.table({"a": BASKETS, "b": [["x"]] * 5}), {"item": "a"}),
    ]:
        found = mine(inputs, min_count=1, kind="closed", cluster=cluster, **options)
        assert itemsets_of(found) == expected_itemsets(BASKETS, 1, "closed")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([["a"], [1]], {}, "one type"),
        ([["a"], "b c"], {}, "list of items"),
        (pa.table({"a": [1]}), {}, "--basket COL and --item COL"),
        (pa.table({"a": [[1]], "b": [[2]]}), {}, "--item"),
        (pa.table({"a": [1]}), {"basket": "b", "item": "a"}, "no column 'b', only 'a'"),
        (pa.table({"a": [1, 2]}), {"layout": "one-hot"}, "column 'a' holds '2'"),
        (pa.table({"a": [1]}), {"layout": "table", "where": "a ~ 1"}, "--where"),
        (pa.table({"a": [1]}), {"layout": "table", "where": "a > 0 and a < 2"}, "Repeat"),
        (pa.table({"a": [1]}), {"layout": "table", "where": "a > x"}, "is int64"),
        (pa.table({"a": ["1,5"]}), {"layout": "table", "where": "a > 1"}, "'1,5'"),
        (pa.table({"a": ["21-07-2015"]}), {"layout": "table", "where": "a > 2015-01-01"}, "date"),
        (pa.table({"a": [1]}), {"layout": "table", "where": "a > 1"}, "no baskets"),
        (
            pa.table({"k": [1], "a": [1]}),
            {"basket": "k", "item": "a", "where": "a>1"},
            "no baskets",
        ),
        ([list(range(100_001))], {}, "limit of 100,000 items"),
        (
            pa.table({"k": [7] * 100_001, "a": range(100_001)}),
            {"basket": "k", "item": "a"},
            "key '7'",
        ),
        ([["x" * 65_537]], {}, "limit of 65,536 bytes"),
    ],
)
def test_bad_input_is_refused(cluster, inputs, options, message):
    with pytest.raises(InputError, match=message):
        mine(inputs, min_count=1, cluster=cluster, **options)


@pytest.mark.parametrize(
    ("cells", "condition", "kept"),
    [
        (["10", " 9", "-1", None], "value > 0", [0, 1]),
        (["17850.0", "C17850", "17850"], "Value=17850", [0, 2]),
        (["007", "7"], "value = 007", [0]),
        (["7.0", "7"], "value = '7'", [1]),
        ([str(2**60), str(2**60 + 1)], f"value != {2**60}", [1]),
        (["United Kingdom", "France", None], "value != United Kingdom", [1]),
        (["a", None], "value = ''", [1]),
        ([1, 2, None], "value <= 1.5", [0]),
        (pa.array([0.1, 0.2, float("nan")], pa.float32()), "value <= 0.1", [0]),
        ([True, False], "value = true", [0]),
        ([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)], "value >= 2020-06-01", [1]),
    ],
)
def test_where(cluster, cells, condition, kept):
    table = pa.table({"value": cells, "k": [0] * len(cells), "row": range(len(cells))})
    options = {"basket": "k", "item": "row", "where": condition, "kind": "closed"}
    assert itemsets_of(mine(table, min_count=1, cluster=cluster, **options)) == {tuple(kept): 1}


RETAIL = {"basket": "InvoiceNo", "item": "StockCode"}
PUBLISHED = {
    "groceries.csv": {},
    "Groceries_dataset.csv": {"basket": ["Member_number", "Date"], "item": "itemDescription"},
    "Market_Basket_Optimisation.csv": {},
    "Market_Basket_Optimisation_padded.csv": {},
    "BreadBasket_DMS.csv": {"basket": "Transaction", "item": "Item"},
    "online_retail_by_day.tar.gz": RETAIL,
    "OnlineRetail_latin1.csv": RETAIL | {"encoding": "latin-1"},
    "Cosmetics.csv": {"layout": "one-hot", "basket": "Trans."},
    "Cosmetics_yes_no.csv": {"layout": "one-hot"},
    "Coursetopics.csv": {"layout": "one-hot"},
    "mushrooms.csv": {"layout": "table"},
    "contextPasquierWithNames.txt": {},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files(cluster, tmp_path, name):
    rows = csv.DictReader(shared("data/expected_baskets.csv").read_text().splitlines())
    [row], path = (row for row in rows if row["file"] == name), shared("data/baskets") / name
    if name.endswith(".tar.gz"):
        with tarfile.open(path) as archive:
            archive.extractall(path := tmp_path / "days", filter="data")
    options = {"min_count": 1, "max_length": 1, "output": tmp_path / "s.arrow", "cluster": cluster}
    if PUBLISHED[name]:
        with pytest.raises(InputError, match=r"--layout (one-hot|table)|--basket"):
            mine(path, **options)
    summary = mine(path, **options, **PUBLISHED[name])
    assert (summary["baskets"], summary["items"]) == (int(row["baskets"]), int(row["items"]))
    assert summary["output_rows"] == int(row["items"])
