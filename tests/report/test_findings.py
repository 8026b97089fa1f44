"""The report's sentences name the cause that a run was made to have."""

import pytest

from mpilb.report.activity import Activity
from mpilb.report.findings import findings

from traces import live_join, map_reduce, simulate

FOUR = [{"cores": 4}]


@pytest.mark.parametrize(
    ("trace", "hosts", "settings", "advice"),
    [
        (map_reduce(), FOUR, {}, "No single wait"),
        (map_reduce(), [{}, {"speed": 0.2}], {"balance": "static"}, "--balance dynamic"),
        (map_reduce([1], [9, 1, 1, 1]), FOUR, {}, "more --partitions"),
        (map_reduce(reduce_s=[5]), FOUR, {}, "in only 1 unit"),
        (map_reduce(), [{"count": 8, "link": "100kB"}], {}, "faster network"),
        (map_reduce(), [{"cores": 8, "disk": "1MB"}], {}, "waited for disks"),
        (map_reduce(outside_s=9), FOUR, {}, "Starting ranks"),
        (map_reduce(), FOUR, {"event_s": 0.5}, "Rank 0 was busy"),
        (live_join(), FOUR, {"stages": {"left": {"rate": "1MB"}}}, "link is the limit"),
    ],
)
def test_advice(trace, hosts, settings, advice):
    assert advice in " ".join(findings(simulate(trace, hosts, **settings)[1]))


def test_use_over_time_adds_up_the_spans():
    activity = Activity(map_reduce([1.5], [2.5]))
    in_use = activity.in_use(activity.cpu_s * (activity.stage == 0), 4)
    assert in_use.tolist() == pytest.approx([1, 0.5, 0, 0])
