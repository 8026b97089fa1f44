"""Simulated runs whose times follow from arithmetic."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mpilb.simulator.rates import Rate

from traces import live_join, map_reduce, simulate

UNEVEN = [{"cores": 2, "speed": 1.5}, {"cores": 2, "speed": 0.5}]


def seconds(*arguments, **tables):
    return simulate(*arguments, **tables)[0]["seconds"]


def about(expected):
    return pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ({"cores": 1}, 16),
        ({"cores": 4}, 4),
        ({"count": 2, "cores": 2, "speed": 2}, 2),
        ({"speed": [[5, 1], [4, 0]]}, 28),
        ({"cores": 8, "disk": "1MB"}, 25),  # 8 MB are read, 8 written, 8 read and 1 written.
    ],
)
def test_time_follows_cores_speeds_and_disks(hosts, expected):
    assert seconds(map_reduce(), [hosts], "static") == about(expected)


def test_a_shuffle_crosses_links_only_between_hosts():
    assert seconds(map_reduce(), [{"cores": 8, "link": "100kB"}]) == about(2)
    assert seconds(map_reduce(), [{"count": 8, "link": "100kB"}]) == about(2 + 7 / 8 * 10)


def test_balance_matters_on_uneven_workers():
    trace = map_reduce([0.001], [0.25] * 64)
    assert seconds(trace, UNEVEN, "static") == about(8)
    assert 4 < seconds(trace, UNEVEN, "paper") < 4.6
    assert 4 < seconds(trace, UNEVEN, "dynamic") < 4.4


def test_a_hot_partition_is_shared_only_if_its_stage_divides():
    costs = [0.001], [16, 0.1, 0.1, 0.1]
    stages = {"reduce": {"units": 4}}
    assert seconds(map_reduce(*costs), [{"cores": 4}], stages=stages) == about(16)
    assert 4 < seconds(map_reduce(*costs, divided=[1]), [{"cores": 4}], stages=stages) < 7


def test_a_slow_recorded_worker_does_not_make_its_units_look_long():
    trace = map_reduce()
    trace.hosts[2] = "slow"
    trace.spans[:4] = [replace(span, worker=2, end_s=span.start_s + 5) for span in trace.spans[:4]]
    assert seconds(trace, [{}]) == about(16)


def test_scale_multiplies_work_rows_and_splits():
    summary, _ = simulate(map_reduce(output_rows=7), [{"cores": 4}], job={"scale": 10})
    assert (summary["seconds"], summary["output_rows"], summary["splits"]) == (about(40), 70, 80)


def test_rank_0_is_charged_for_every_event():
    stages = {"map": {"units": 1000}, "reduce": {"units": 1000}}
    summary, _ = simulate(map_reduce(), [{"count": 1000}], event_s=0.005, stages=stages)
    assert summary["rank0"]["commits"] >= 2000
    assert summary["rank0"]["shards_told"] >= 1000 * 1000
    assert summary["seconds"] > 2000 * 0.005


@pytest.mark.parametrize("weight", [0, 1, None])
def test_a_join_keeps_up_with_a_link_that_stalls(weight):
    stages = {"left": {"rate": [[1, "4.1MB"], [2, 0]]}}
    summary, trace = simulate(
        live_join(), [{"cores": 4}], stages=stages, job={"arrived_weight": weight}
    )
    assert 9.9 < summary["seconds"] < 11
    assert min(span.end_s for span in trace.spans if span.stage == 2) < 3
    assert weight is None or {sample.arrived_weight for sample in trace.joins} == {weight}


@settings(max_examples=30)
@given(
    st.lists(st.floats(0.01, 1), min_size=1, max_size=6),
    st.lists(st.floats(0.01, 1), min_size=1, max_size=6),
    st.lists(st.floats(0.2, 2), min_size=1, max_size=5),
    st.sampled_from(["static", "paper", "dynamic"]),
    st.integers(0, 2),
)
def test_no_schedule_beats_the_sum_of_the_speeds(map_s, reduce_s, speeds, balance, replicas):
    trace, hosts = map_reduce(map_s, reduce_s, divided=[0, 1]), [{"speed": s} for s in speeds]
    _, simulated = simulate(trace, hosts, balance, job={"replicas": replicas})
    assert simulated.seconds >= trace.seconds / sum(speeds)
    assert simulated == simulate(trace, hosts, balance, job={"replicas": replicas})[1]


@given(st.lists(st.integers(0, 3), min_size=1).filter(any), st.integers(0, 20), st.integers(1, 40))
def test_a_rate_agrees_with_counting_second_by_second(rates, start, amount):
    now, left = start, amount
    while left > (rate := rates[now % len(rates)]):
        now, left = now + 1, left - rate
    finish_s = Rate([(1, rate) for rate in rates]).finish_s(start, amount)
    assert finish_s == pytest.approx(now + left / rate)
