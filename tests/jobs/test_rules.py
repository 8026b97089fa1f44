import csv
import itertools
import json
import math
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import InputError
from mpilb.jobs import mine, rules
from mpilb.jobs.pfp.association import reaches

from support import brute_force, itemsets_of, run, shared

MEASURES = ["count", "support", "confidence", "lift", "leverage", "conviction"]


def expected_rules(
    baskets, min_count, min_confidence, min_lift, max_length, max_consequent, consequent, exclude
):
    counts = brute_force([set(basket) - set(exclude) for basket in baskets], min_count, max_length)
    share = {itemset: Fraction(count, len(baskets)) for itemset, count in counts.items()}
    found = {}
    for itemset, both in share.items():
        movable = [item for item in itemset if item in consequent or not consequent]
        for size in range(1, min(max_consequent, len(itemset) - 1) + 1):
            for right in itertools.combinations(movable, size):
                left = tuple(item for item in itemset if item not in right)
                confidence = both / share[left]
                lift, leverage = confidence / share[right], both - share[left] * share[right]
                conviction = (1 - share[right]) / (1 - confidence) if confidence < 1 else math.inf
                if confidence >= Fraction(min_confidence) and lift >= Fraction(min_lift or 0):
                    found[left, right] = [
                        counts[itemset],
                        both,
                        confidence,
                        lift,
                        leverage,
                        conviction,
                    ]
    return found


def rules_of(table):
    found = {
        (tuple(row["antecedent"]), tuple(row["consequent"])): [row[name] for name in MEASURES]
        for row in table.to_pylist()
    }
    assert len(found) == table.num_rows, "a rule was reported twice"
    return found


@settings(max_examples=80)
@given(
    baskets=st.lists(st.lists(st.integers(0, 7), max_size=6), min_size=3, max_size=25).filter(any),
    query=st.fixed_dictionaries(
        {
            "min_count": st.integers(1, 3),
            "min_confidence": st.sampled_from(["0.1", "1/3", "0.5", "1"]),
            "min_lift": st.sampled_from([None, "1", "1.5"]),
            "max_length": st.none() | st.integers(1, 4),
            "max_consequent": st.sampled_from([1, 2, 9]),
        }
    ),
    named=st.tuples(st.sampled_from([0, 0, 1, 3]), st.integers(0, 1), st.randoms()),
    partitions=st.none() | st.integers(1, 5),
    workers=st.sampled_from([1, 2, 5]),
)
def test_equal_to_brute_force(clusters, baskets, query, named, partitions, workers):
    consequents, excluded, rng = named
    items = sorted({item for basket in baskets for item in basket})
    rng.shuffle(items)
    query = query | {"consequent": items[:consequents], "exclude": items[consequents:][:excluded]}
    table = rules(baskets, **query, partitions=partitions, cluster=clusters[workers])
    assert table.column_names == ["antecedent", "consequent", *MEASURES]
    expected = expected_rules(baskets, **query)
    assert rules_of(table) == {
        rule: pytest.approx(list(map(float, measures))) for rule, measures in expected.items()
    }


def test_thresholds_are_exact_past_64_bits():
    big = np.array([2**40 + 1] * 3)
    assert reaches([big, big + np.arange(-1, 2)], [big, big], Fraction(1)).tolist() == [
        False,
        True,
        True,
    ]


def test_counts_that_do_not_fit_in_memory_are_met_in_parts(tmp_path):
    baskets = [list(range(21))] * 2 + [[0, 1]]
    options = {"partitions": 1, "memory": "450MB", "output": tmp_path / "rules/"}
    summary = rules(baskets, min_count=2, min_confidence=1, consequent=20, workers=2, **options)
    assert summary["output_rows"] == 2**20 - 1 - 3


def test_published_counts(cluster):
    for row in csv.DictReader(shared("data/expected_rules.csv").read_text().splitlines()):
        query = {name: row[name] for name in ("min_support", "min_confidence")}
        path = shared("data/baskets") / row["dataset"]
        assert len(rules(path, **query, cluster=cluster)) == int(row["single_consequent_rules"])
        longer = rules(path, **query, max_consequent=9, cluster=cluster)
        assert f" {len(longer)} rules with multi-item" in row["source"]


def test_known_pitfalls(cluster, tmp_path):
    cases = json.loads(shared("cases/cases.json").read_text())
    for case in (case for case in cases if case["job"] != "join"):
        [(name, text)] = case["files"].items()
        (tmp_path / name).write_text(text)
        if case["job"] == "mine":
            found = itemsets_of(mine(tmp_path / name, **case["params"], cluster=cluster))
            rows = [[list(items), count] for items, count in found.items()]
        else:
            found = rules_of(rules(tmp_path / name, **case["params"], cluster=cluster))
            rows = [[*map(list, sides), measures[0]] for sides, measures in found.items()]
        assert sorted(rows) == sorted(case["expect"]), case["name"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_confidence": None}, "--min-confidence"),
        ({"min_confidence": 50}, "--min-confidence"),
        ({"min_lift": "-1"}, "--min-lift"),
        ({"max_consequent": 0}, "--max-consequent"),
        ({"consequent": "c"}, "--consequent names 'c'"),
        ({"consequent": "a", "exclude": "a"}, "--exclude"),
    ],
)
def test_bad_options_are_refused(cluster, options, message):
    with pytest.raises(InputError, match=message):
        rules([["a", "b"]], **{"min_count": 1, "min_confidence": 1} | options, cluster=cluster)


def test_the_terminal_shows_the_strongest_by_lift(tmp_path):
    rng = random.Random(0)
    lines = [" ".join(rng.sample("abcdefgh", 4)) for _ in range(100)] + ["salt pepper"] * 3
    (tmp_path / "b.dat").write_text("\n".join(lines))
    result = run("rules", tmp_path / "b.dat", "--min-count", 3, "--min-confidence", "10%")
    heading, _, first, *_, total = result.stdout.splitlines()
    assert heading.split() == ["antecedent", "consequent", *MEASURES]
    assert sorted(first.split()[:2]) == ["pepper", "salt"]
    assert "These are the first 20" in total
