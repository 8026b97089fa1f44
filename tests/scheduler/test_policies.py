import struct
from collections import Counter

import pytest

from mpilb.graph import Balance, Channel, Graph, Route, Split, Stage
from mpilb.messages import Commit, Divide, Prepare, Run, Written
from mpilb.scheduler.core import Scheduler
from mpilb.scheduler.events import Heard, Lost, Silent, Tick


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
