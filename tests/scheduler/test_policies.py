import struct
from collections import Counter

import pytest

from mpilb.graph import Balance, Channel, Graph, Route, Split, Stage
from mpilb.messages import Commit, Divide, Drop, Prepare, Run, Written
from mpilb.scheduler.buddies import buddy_sizes, measured_weight, pack_groups
from mpilb.scheduler.core import Scheduler
from mpilb.scheduler.events import Heard, Lost, Silent, Tick
from mpilb.scheduler.lineage import Unit
from mpilb.scheduler.pace import Pace
from mpilb.scheduler.policies import PartitionAssignment


def two_stages(*splits):
    stages = Stage("map", splits=splits), Stage("reduce", reads=(0,))
    return Graph(stages, (Channel(0, Route.SHUFFLE), Channel(1, Route.PARTS)), 1)


def runs(orders):
    return [(rank, order) for rank, order in orders if isinstance(order, Run)]


def kinds(scheduler):
    return Counter(span.kind for span in scheduler.trace.spans)


def mapped(run, *sizes):
    return Commit(run.attempt, [Written(0, 1, struct.pack(f"<{len(sizes)}Q", *sizes))], {})


def reducing(balance, sizes, workers=(1, 2)):
    """A scheduler whose only split has just committed, and the attempts that follow."""
    scheduler = Scheduler(two_stages(Split(b"x", 1)), dict.fromkeys(workers, "host"), balance)
    [(_, run)] = runs(scheduler.handle(Tick(), 0))
    return scheduler, runs(scheduler.handle(mapped(run, *sizes), 0))


def run_alone(scheduler, started, rank):
    """The partitions that one worker gets through while the others stand still."""
    queue, done = [run for worker, run in started if worker == rank], []
    while queue:
        done.append(queue[0].index)
        orders = scheduler.handle(Commit(queue.pop(0).attempt, [], {}), 0)
        queue += [run for worker, run in runs(orders) if worker == rank]
    return done


def test_a_split_goes_to_a_host_that_has_it():
    graph = two_stages(Split(b"x", 1, ("b",)), Split(b"y", 1, ("a",)))
    orders = Scheduler(graph, {1: "a", 2: "b"}, Balance.DYNAMIC).handle(Tick(), 0)
    assert {rank: run.piece for rank, run in runs(orders)} == {1: b"y", 2: b"x"}


def test_static_keeps_the_first_deal():
    scheduler, started = reducing(Balance.STATIC, [1] * 8)
    assert run_alone(scheduler, started, 1) == [0, 2, 4, 6]
    assert kinds(scheduler)["moved"] == 0


def test_a_worker_that_runs_out_takes_the_last_partitions_of_another():
    scheduler, started = reducing(Balance.PAPER, [1] * 8)
    assert run_alone(scheduler, started, 1) == [0, 2, 4, 6, 7, 5, 3]
    assert kinds(scheduler)["moved"] == 3


def test_the_victim_is_the_worker_with_the_most_left():
    scheduler, started = reducing(Balance.PAPER, [1] * 9, workers=(1, 2, 3))
    [ahead] = [run for rank, run in started if rank == 2]
    scheduler.handle(Commit(ahead.attempt, [], {}), 0)
    assert run_alone(scheduler, started, 1)[3] == 8


def test_dynamic_takes_the_largest_first_and_skips_the_empty():
    scheduler, started = reducing(Balance.DYNAMIC, [1, 0, 9, 5], workers=(1,))
    assert run_alone(scheduler, started, 1) == [2, 3, 0]
    assert scheduler.lineage.complete


def test_workers_hear_of_their_partitions_while_producers_still_run():
    graph = two_stages(Split(b"x", 1), Split(b"y", 1))
    scheduler = Scheduler(graph, {1: "a", 2: "a"}, Balance.DYNAMIC)
    (_, first), _ = runs(scheduler.handle(Tick(), 0))
    assert not runs(scheduler.handle(mapped(first, 1, 1, 1), 0))
    prepared = {rank: o for rank, o in scheduler.handle(Tick(), 0.01) if isinstance(o, Prepare)}
    assert {rank: order.partitions for rank, order in prepared.items()} == {1: [0, 2], 2: [1]}
    assert [shard.attempt for shard in prepared[2].shards] == [first.attempt]


@pytest.mark.parametrize(("balance", "asked"), [(Balance.DYNAMIC, True), (Balance.PAPER, False)])
def test_a_long_unit_is_asked_to_divide_for_an_idle_worker(balance, asked):
    scheduler, _ = reducing(balance, [1])
    assert any(isinstance(order, Divide) for _, order in scheduler.handle(Tick(), 1)) == asked


def test_a_rerun_covers_only_what_was_committed_and_cannot_divide():
    scheduler = Scheduler(two_stages(Split(b"all", 1)), {1: "a", 2: "a"}, Balance.DYNAMIC)
    [(rank, run)] = runs(scheduler.handle(Tick(), 0))
    scheduler.handle(Commit(run.attempt, mapped(run, 1).written, {}, b"half", (b"rest",)), 0)
    [(_, first)] = runs(scheduler.handle(Lost(rank), 0))
    [(_, second)] = runs(scheduler.handle(mapped(first, 1), 0))
    assert {first.piece, second.piece} == {b"half", b"rest"}
    scheduler.handle(mapped(second, 1), 0)
    assert kinds(scheduler)["rerun"] == 1


def test_a_silent_worker_may_still_commit_first():
    scheduler, [(rank, slow)] = reducing(Balance.DYNAMIC, [1])
    assert runs(scheduler.handle(Silent(rank), 0))
    scheduler.handle(Heard(rank), 0)
    scheduler.handle(Commit(slow.attempt, [Written(1, 7, bytes(8))], {}), 0)
    assert scheduler.lineage.complete
    assert [part.attempt for part in scheduler.lineage.result()] == [slow.attempt]


def test_a_unit_that_kills_its_workers_ends_the_job_while_some_are_left():
    scheduler = Scheduler(two_stages(Split(b"x", 1)), dict.fromkeys(range(4), "a"), Balance.DYNAMIC)
    orders = scheduler.handle(Tick(), 0)
    while not scheduler.failure:
        orders = scheduler.handle(Lost(runs(orders)[0][0]), 0)
    assert "unit 0 of stage 'map'" in scheduler.failure.text
    assert len(scheduler.lost) == 2


def test_the_first_deal_follows_sizes_and_speeds():
    pace = Pace()
    for _ in range(9):
        pace.record(Unit(0, 0, 0, size_bytes=10), 1, 0.1)
        pace.record(Unit(0, 0, 0, size_bytes=10), 2, 0.3)
    policy = PartitionAssignment(Balance.DYNAMIC, pace)
    policy.tick([1, 2])
    for index in range(40):
        policy.add(Unit(index, 1, index, size_bytes=100), None)
    assert 28 <= len(policy.dealt(1)) <= 31


def test_a_partition_moves_only_where_that_pays_for_its_fetch():
    pace = Pace()
    pace.record(Unit(0, 1, 0, size_bytes=100), 1, 1.0)
    pace.record_move(Unit(0, 1, 0, size_bytes=100), 1.5)
    policy = PartitionAssignment(Balance.DYNAMIC, pace)
    for index in range(3):
        assert policy.choose(2, ahead=False) is None
        policy.add(Unit(index, 1, index, size_bytes=100), 1)
    assert policy.choose(2, ahead=False).moved


def test_a_fast_worker_backs_up_a_slow_ones_last_unit():
    graph = two_stages(*[Split(b"x", 1)] * 4)
    scheduler = Scheduler(graph, {1: "a", 2: "a"}, Balance.DYNAMIC)
    started = runs(scheduler.handle(Tick(), 0))
    for rank, seconds in [(1, 0.05), (2, 0.5), (1, 0.05)]:
        run = next(run for worker, run in started if worker == rank)
        started.remove((rank, run))
        started += runs(scheduler.handle(Commit(run.attempt, [], {}, seconds=seconds), 1))
    [(slow, last)] = started
    [(fast, backup)] = runs(scheduler.handle(Tick(), 1.01))
    assert (slow, fast, backup.index) == (2, 1, last.index)
    assert (2, Drop(last.attempt)) in scheduler.handle(Commit(backup.attempt, [], {}), 1.1)


@pytest.mark.parametrize(
    ("arrived", "source", "x", "sizes"),
    [
        ([3, 1], [1, 3], 1, [6, 2]),
        ([3, 1], [1, 3], 0, [2, 6]),
        ([3, 1], [1, 3], 0.5, [4, 4]),
        ([0, 0], [1, 3], 1, [2, 6]),
        ([1, 1, 1], [0, 0, 0], 0, [3, 3, 2]),
    ],
)
def test_buddies_are_sized_by_the_papers_formula(arrived, source, x, sizes):
    assert buddy_sizes(8, arrived, source, x) == sizes


def test_the_weight_of_what_has_arrived_follows_the_rate():
    assert measured_weight(100, 900, bytes_per_s=0) == 1
    assert measured_weight(100, 900, bytes_per_s=1e9) == 0.1


def test_bucket_groups_are_about_equal():
    sizes = [1000 // (n + 4) for n in range(128)]
    loads = Counter()
    for size, group in zip(sizes, pack_groups(sizes), strict=True):
        loads[group] += size
    assert max(loads.values()) == max(sizes)
    assert min(loads.values()) > 0.9 * sum(sizes) / len(loads)
