import csv
import gzip
import json
import random

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import InputError, Job, Tables
from mpilb.jobs import generate_baskets, mine

from support import SHARED, brute_force, expected_itemsets, itemsets_of, shared, write_baskets

BASKETS = [["tea", "milk"], ["tea", "milk", "café"], ["tea", "007"], ["7", "café", "tea"]]


def expected_rows():
    path = SHARED / "data/expected.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else [None]


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("row", expected_rows(), ids=lambda r: r and r["dataset"] + r["min_count"])
def test_published_counts(clusters, tmp_path, row, workers):
    [data] = shared("data/fimi").glob(row["dataset"] + ".dat*")
    output = tmp_path / "sets.parquet"
    summary = mine(data, min_count=int(row["min_count"]), output=output, cluster=clusters[workers])
    assert summary["output_rows"] == pq.read_metadata(output).num_rows == int(row["frequent"])


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@pytest.mark.parametrize("row", expected_rows(), ids=lambda r: r and r["dataset"] + r["min_count"])
def test_published_counts_of_other_kinds(cluster, row, kind):
    [data] = shared("data/fimi").glob(row["dataset"] + ".dat*")
    assert len(mine(data, min_count=int(row["min_count"]), kind=kind, cluster=cluster)) == int(
        row[kind]
    )


@settings(max_examples=200)
@given(
    baskets=st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=9), min_size=1, max_size=30),
    min_count=st.integers(1, 4),
    mode=st.sampled_from([{}, {"kind": "closed"}, {"kind": "maximal"}, {"top_k": 1}, {"top_k": 3}]),
    min_length=st.sampled_from([1, 1, 2, 3]),
    more_length=st.none() | st.integers(0, 3),
    named=st.tuples(st.sampled_from([0, 0, 1, 2]), st.integers(0, 2), st.randoms()),
    partitions=st.none() | st.integers(1, 7),
    balance=st.sampled_from(["dynamic", "paper", "static"]),
    workers=st.sampled_from([1, 2, 5]),
)
def test_equal_to_brute_force(
    clusters,
    tmp_path,
    baskets,
    min_count,
    mode,
    min_length,
    more_length,
    named,
    partitions,
    balance,
    workers,
):
    path = write_baskets(tmp_path / "baskets.dat", baskets)
    names = [[str(item) for item in basket] for basket in baskets]
    included, excluded, rng = named
    items = sorted({item for basket in names for item in basket})
    rng.shuffle(items)
    query = mode | {
        "min_count": min_count,
        "min_length": min_length,
        "max_length": None if more_length is None else min_length + more_length,
        "include": items[:included],
        "exclude": items[included:][:excluded],
    }
    options = {"partitions": partitions, "balance": balance, "cluster": clusters[workers]}
    table = mine(path, layout="baskets", **query, **options)
    assert itemsets_of(table) == expected_itemsets(names, **query)
    assert table["support"].to_pylist() == [n / len(baskets) for n in table["count"].to_pylist()]


def test_top_k_keeps_what_a_heap_for_each_group_would_drop(cluster):
    baskets = [["x"]] * 10 + [["y"]] * 5 + [["a", "y"]] * 3 + [["a", "x"]] * 2
    found = itemsets_of(mine(baskets, top_k=2, partitions=3, cluster=cluster))
    assert {key[1]: n for key, n in found.items() if key[0] == "x"} == {("x",): 12, ("a", "x"): 2}


def test_named_items_that_occur_nowhere(cluster, capsys):
    with pytest.raises(InputError, match="--include names 'cocoa'"):
        mine(BASKETS, min_count=1, include="cocoa", cluster=cluster)
    table = mine(BASKETS, min_count=1, exclude=["cocoa"], cluster=cluster)
    assert itemsets_of(table) == brute_force(BASKETS, 1)
    assert "--exclude names 'cocoa'" in capsys.readouterr().err


@pytest.mark.parametrize("mode", [{}, {"kind": "maximal"}, {"top_k": 2}])
def test_no_result_tells_of_the_commonest_item(cluster, capsys, mode):
    table = mine(BASKETS, min_count=5, exclude="tea", cluster=cluster, **mode)
    assert (len(table), table.column_names[-3:]) == (0, ["items", "count", "support"])
    assert "commonest item is in 2 of 4 baskets" in capsys.readouterr().err


def test_more_frequent_items_than_sixteen_bits_hold(cluster, tmp_path):
    baskets = [[f"a{n}", f"b{n}", f"c{n % 7}"] for n in range(40_000)] * 2
    table = mine(write_baskets(tmp_path / "wide.dat", baskets), min_count=2, cluster=cluster)
    assert itemsets_of(table) == brute_force(baskets, 2)


def test_a_dense_search_is_divided_among_idle_workers(cluster, tmp_path):
    rng = random.Random(0)
    baskets = [rng.sample(range(23), 22) for _ in range(200)] + [range(23)]
    path = write_baskets(tmp_path / "dense.dat", baskets)
    summary = mine(path, min_count=1, partitions=1, output=tmp_path / "sets/", cluster=cluster)
    assert summary["output_rows"] == 2**23 - 1
    assert summary["units_moved"] > 0


def test_a_closed_search_is_divided_below_the_item(cluster, tmp_path):
    baskets = [[item for item in range(23) if item != lacking] for lacking in range(23)]
    options = {"partitions": 1, "output": tmp_path / "sets/", "format": "arrow"}
    summary = mine(baskets, min_count=1, kind="closed", cluster=cluster, **options)
    assert summary["output_rows"] == 2**23 - 2
    assert summary["units_moved"] > 0


def test_a_support_on_the_threshold_is_kept(cluster, tmp_path):
    path = write_baskets(tmp_path / "b.dat", [["rare"]] * 7 + [["usual"]] * 43)
    for support in ("0.14", "14%", 0.14):  # 0.14 * 50 is above 7 in floating point
        assert ("rare",) in itemsets_of(mine(path, min_support=support, cluster=cluster))


def test_a_length_limit_prunes_the_search(cluster, tmp_path):
    path = write_baskets(tmp_path / "b.dat", [range(300)] * 2)
    assert len(mine(path, min_count=2, max_length=2, cluster=cluster)) == 300 + 300 * 299 // 2


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("b.dat", "\ufefftea milk \r\n\r\n tea\tmilk café milk\r\ntea 0\x0007\r\n7 café tea", {}),
        ("b.CSV", 'tea,milk,,\n"tea", milk\xa0,café,\n,,,\ntea,007,,\n7,café,tea,\n', {}),
        ("b.tsv", "tea\tmilk\rtea\tmilk\tcafé\rtea\t007\r7\tcafé\ttea\r", {}),
        (
            "b.csv",
            "\na;b\ntea;milk\ntea;milk;café\ntea;007\n7;café;tea\n",
            {"delimiter": ";", "header": True},
        ),
        ("b.txt", "@ITEM=1=tea\n@ITEM=2=milk\n@ITEM=3=café\n1 2\n1 2 3\n1 007\n7 3 1\n", {}),
    ],
)
def test_files_as_people_save_them(cluster, tmp_path, name, text, options):
    (tmp_path / name).write_bytes(text.encode())
    table = mine(tmp_path / name, min_count=1, cluster=cluster, **options)
    assert itemsets_of(table) == brute_force(BASKETS, 1)


def test_folders_globs_and_compressed_files(cluster, tmp_path):
    (tmp_path / "deep").mkdir()
    write_baskets(tmp_path / "one.dat", BASKETS[:2])
    write_baskets(tmp_path / "_ignored.txt", [["no"]])
    (tmp_path / "deep/two.dat.gz").write_bytes(gzip.compress("tea 007\n7 café tea\n".encode()))
    for inputs in (tmp_path, f"{tmp_path}/**/*.dat*", [tmp_path / "one.dat", tmp_path]):
        assert itemsets_of(mine(inputs, min_count=1, cluster=cluster)) == brute_force(BASKETS, 1)


def test_quoted_line_breaks_across_splits(cluster, tmp_path):
    name = "one\n" * 50 + "end"
    (tmp_path / "b.csv").write_text(f'"{name}",b\n' * 20_000)
    found = itemsets_of(mine(tmp_path / "b.csv", min_count=1, cluster=cluster))
    assert found == {("b",): 20_000, (name,): 20_000, ("b", name): 20_000}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow", "h5"])
def test_names_come_back_and_cannot_run_as_formulas(cluster, tmp_path, suffix):
    (tmp_path / "b.csv").write_text('=1+1,"a,""b"""\n' * 2)
    output = tmp_path / f"sets.{suffix}"
    mine(tmp_path / "b.csv", top_k=1, output=output, cluster=cluster)
    job = Job(cluster=cluster)
    rows = job.run(job.read(Tables(output))).sort_by("item").to_pylist()
    found = [(row["item"], row["items"]) for row in rows]
    if suffix == "csv":
        found = [(*json.loads(item), json.loads(items)) for item, items in found]
    assert found == [(name, ["=1+1", 'a,"b"']) for name in ("=1+1", 'a,"b"')]


@pytest.mark.parametrize("output", ["sets.parquet", "sets/"])
def test_an_empty_result_has_its_columns(cluster, tmp_path, output):
    path = write_baskets(tmp_path / "b.dat", BASKETS)
    mine(path, min_count=9, output=f"{tmp_path}/{output}", cluster=cluster)
    table = pq.read_table(tmp_path / output)
    assert (table.column_names, len(table)) == (["items", "count", "support"], 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_count": 2, "min_support": 0.5},
        *({"min_count": count} for count in (0, -1, 1.5, True)),
        *({"min_support": share} for share in (0, 1.01, "101%", "-1", "nan", "1e999999", "x")),
        {"min_count": 1, "max_length": 0},
        {"min_count": 1, "min_length": 3, "max_length": 2},
    ],
)
def test_a_threshold_out_of_range_is_refused(tmp_path, options):
    with pytest.raises(InputError, match="--m"):
        mine(write_baskets(tmp_path / "b.dat", BASKETS), **options)


def test_generated_bytes_depend_on_the_seed_and_not_on_the_workers(clusters, tmp_path):
    def generate(workers, seed):
        path = tmp_path / f"{workers}-{seed}.dat"
        generate_baskets(150_000, items=500, seed=seed, output=path, cluster=clusters[workers])
        return path.read_bytes()

    text = generate(1, seed=3)
    assert text == generate(2, seed=3) == generate(5, seed=3) != generate(2, seed=4)
    baskets = [[int(item) for item in line.split()] for line in text.splitlines()]
    assert len(baskets) == 150_000
    assert all(basket and basket == sorted(set(basket)) and basket[-1] < 500 for basket in baskets)
    assert 9 < sum(map(len, baskets)) / len(baskets) < 11
