from collections import Counter

import pyarrow as pa
import pytest

from mpilb.channels.exchange import PATIENCE_S, Fetcher, Server
from mpilb.channels.files import ShardWriter
from mpilb.channels.held import HeldShards
from mpilb.messages import Fetch, Shard
from mpilb.scratch import shard_path, worker_folder

LARGE = 400_000


class Pair:
    """Worker 1 has written three shards, on a disk that worker 2 cannot see."""

    def __init__(self, root):
        self.sent = []
        self.theirs = worker_folder(root / "1", "job", 1)
        for folder in (self.theirs, worker_folder(root / "2", "job", 2)):
            folder.mkdir(parents=True)
        self.shards = [Shard(0, unit, unit, unit, 1, 0) for unit in range(3)]
        for unit in range(3):
            writer = ShardWriter(shard_path(self.theirs, 0, unit))
            for _ in range(2):
                sizes = 1, 0, LARGE
                writer.write([pa.record_batch({"x": pa.repeat(unit, size)}) for size in sizes])
            writer.close()
        self.fetcher = Fetcher(
            root / "2", "job", 2, lambda _, message: self.sent.append(message), HeldShards()
        )
        self.server = Server(
            self.theirs, lambda _, data: self.fetcher.on_data(data), Counter(), HeldShards()
        )

    def serve(self):
        for fetch in self.sent:
            self.server.on_fetch(2, fetch)
        for _ in range(100):
            self.server.tick()


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def test_one_request_brings_many_partitions_and_nothing_is_asked_twice(pair):
    pair.fetcher.request(pair.shards, [0, 1, 2])
    copies = pair.fetcher.request(pair.shards, [2])
    assert [type(message) for message in pair.sent] == [Fetch]
    pair.serve()
    for unit, copy in enumerate(copies):
        assert [batch["x"].to_pylist() for batch in copy.result().batches(0)] == [[unit]] * 2
        assert [len(batch) for batch in copy.result().batches(2)] == [LARGE] * 2
        assert not list(copy.result().batches(1))


def test_a_missing_shard_does_not_spoil_the_others(pair):
    shard_path(pair.theirs, 0, 1).unlink()
    copies = pair.fetcher.request(pair.shards, [0])
    pair.serve()
    assert [copy.result() is not None for copy in copies] == [True, False, True]


@pytest.mark.parametrize(("later_s", "dead"), [(PATIENCE_S + 1, []), (0, [1])])
def test_a_fetch_from_a_silent_or_dead_worker_ends(pair, later_s, dead):
    [copy] = pair.fetcher.request(pair.shards[:1], [0])
    pair.fetcher.tick(0, [])
    assert not copy.done()
    pair.fetcher.tick(later_s, dead)
    assert copy.result(0) is None
