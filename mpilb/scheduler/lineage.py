"""A job's units, what they have committed, and which of them have to run."""

import pickle
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mpilb.graph import Graph, Route, Tile
from mpilb.messages import Commit, Shard, Written
from mpilb.scheduler.tiles import Tiler, unpack_sizes

NOBODY = -1
"""The worker of a shard from an earlier run, until some worker finds it."""

_WHOLE = (Route.SHUFFLE, Route.BROADCAST, Route.PARTS)


@dataclass(eq=False, slots=True)
class Unit:
    """A split, a partition or a piece of one. Ids follow from the order of the commits."""

    id: int
    stage: int
    index: int
    piece: bytes = b""
    size_bytes: int = 0
    hosts: tuple[str, ...] = ()
    follows: "Unit | None" = None
    followers: list["Unit"] = field(default_factory=list)
    shards: dict[int, Shard] = field(default_factory=dict)
    committed: bool = False
    wanted: bool = True
    is_piece: bool = False  # whose size is only that of the unit that it is part of
    moved: bool = False
    is_suspect: bool = False  # of having killed a worker


@dataclass(slots=True)
class StageState:
    units: list[Unit] = field(default_factory=list)
    partitions: int = 0
    uncommitted: int = 0
    wanted: int = 0
    sealed: bool = False  # all its producers have finished
    finished: bool = False  # and all its own units have committed
    counters: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class ChannelState:
    log: list[Shard] = field(default_factory=list)  # a later shard of a unit replaces an earlier
    missing: set[Unit] = field(default_factory=set)  # whose shards cannot be had now
    shards: int = 0
    packed_sizes: int = 0  # as one long integer, packed sizes add up in a single operation


class Lineage:
    """Recovery is only this: a unit is wanted until it commits, and again if its shard is missed.

    Units whose state may have changed collect in `changed`, for the scheduler to take.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.units: list[Unit] = []
        self.stages = [StageState() for _ in graph.stages]
        self.channels = [ChannelState() for _ in graph.channels]
        self.totals: dict[str, int] = {}
        self.reports: list[bytes] = []
        self.changed: list[Unit] = []
        self.tilers = {
            n: Tiler(stage.tiling) for n, stage in enumerate(graph.stages) if stage.tiling
        }
        self._gone: set[Shard] = set()
        self._unfinished = len(self.stages)
        numbers = range(len(graph.stages))
        self.whole_inputs = [graph.reads(stage, *_WHOLE) for stage in numbers]
        self._readers = [
            [stage for stage in numbers if channel in graph.stages[stage].reads]
            for channel in range(len(graph.channels))
        ]
        for stage in numbers:
            for index, split in enumerate(graph.stages[stage].splits):
                unit = self._add(stage, index, split.piece)
                unit.size_bytes, unit.hosts = split.size_bytes, split.hosts
        self._settle()

    @property
    def complete(self) -> bool:
        return not self._unfinished and not self.channels[self.graph.result].missing

    def result(self) -> list[Shard]:
        channel = self.graph.result
        units = self.stages[self.graph.channels[channel].producer].units
        shards = [unit.shards[channel] for unit in units if channel in unit.shards]
        return sorted(shards, key=lambda shard: (shard.index, shard.unit))

    def is_ready(self, stage: int) -> bool:
        """Whether every channel that its units read from all producers is whole, so far."""
        for channel in self.whole_inputs[stage]:
            is_written = self._producer(channel).finished or stage in self.tilers
            if not is_written or self.channels[channel].missing:
                return False
        return True

    def followed_shard(self, unit: Unit) -> Shard | None:
        """The one-to-one input of a unit, if it has one that can be had."""
        if unit.follows is None:
            return None
        [channel] = self.graph.reads(unit.stage, Route.ONE_TO_ONE)
        missing = unit.follows in self.channels[channel].missing
        return None if missing else unit.follows.shards[channel]

    def sizes(self, channel: int, partitions: int = 1) -> tuple[int, ...]:
        return unpack_sizes(self.channels[channel].packed_sizes.to_bytes(8 * partitions, "little"))

    def commit(self, unit: Unit, worker: int, commit: Commit) -> list[Unit]:
        """Take the first attempt at a unit to finish, or a rerun's shards in place of lost ones.

        Returns the pieces that it has left.
        """
        for written in commit.written:
            place = written.channel, unit.index, unit.id, commit.attempt, worker
            before, state = unit.shards.get(written.channel), self.channels[written.channel]
            number = before.number if before else state.shards
            state.shards += before is None
            self.place(Shard(*place, written.rows, number, written.checksum, written.blocks))
        self._want(unit, False)
        self.changed += unit.followers
        if unit.committed:
            return []
        self._mark_committed(unit)
        if commit.counters:
            self.stages[unit.stage].counters.update(commit.counters)
        self.reports += commit.reports
        if commit.done is not None:
            unit.piece = commit.done
        pieces = [self._add(unit.stage, unit.index, piece, unit.follows) for piece in commit.pieces]
        for piece in pieces:
            piece.size_bytes, piece.is_piece = unit.size_bytes, True
        for written in commit.written:
            self._add_readers(unit, written)
            if tiler := self.tilers.get(unit.stage):
                tiler.buckets[unit.index].output_bytes += written.size_bytes
        if not self.stages[unit.stage].uncommitted:
            self._settle()
        return pieces

    def cut(self, stage: int, bucket: int) -> list[Unit]:
        return self._add_tiles(stage, bucket, self.tilers[stage].cut(bucket))

    def place(self, shard: Shard) -> None:
        unit, channel = self.units[shard.unit], self.channels[shard.channel]
        unit.shards[shard.channel] = shard
        channel.missing.discard(unit)
        if shard.worker != NOBODY or self.graph.channels[shard.channel].route is Route.PARTS:
            channel.log.append(shard)

    def discard(self, shard: Shard) -> bool:
        """Note that a shard cannot be read. Returns whether that is news."""
        unit = self.units[shard.unit]
        news = unit.shards[shard.channel] == shard and shard not in self._gone
        self._gone.add(shard)
        return news

    def reassess(self, absent: Collection[int]) -> None:
        """Work out, from the last stage back, what has to run without these workers' shards."""
        away = {NOBODY, *absent}
        for stage in reversed(self.stages):
            for unit in stage.units:
                missed = False
                for number, shard in unit.shards.items():
                    local = self.graph.channels[number].route is not Route.PARTS
                    if shard in self._gone or (local and shard.worker in away):
                        self.channels[number].missing.add(unit)
                        missed = missed or self._is_needed(unit, number)
                    else:
                        self.channels[number].missing.discard(unit)
                self._want(unit, missed or not unit.committed)

    def _is_needed(self, unit: Unit, channel: int) -> bool:
        if self.graph.channels[channel].route is Route.ONE_TO_ONE:
            readers = self._readers[channel]
            return any(other.wanted and other.stage in readers for other in unit.followers)
        stages = (self.stages[reader] for reader in self._readers[channel])
        return channel == self.graph.result or any(s.wanted or not s.finished for s in stages)

    def _producer(self, channel: int) -> StageState:
        return self.stages[self.graph.channels[channel].producer]

    def _add(self, stage: int, index: int, piece: bytes = b"", follows: Unit | None = None) -> Unit:
        unit = Unit(len(self.units), stage, index, piece, follows=follows)
        state = self.stages[stage]
        for units in (self.units, state.units, self.changed):
            units.append(unit)
        state.uncommitted += 1
        state.wanted += 1
        if follows:
            follows.followers.append(unit)
        return unit

    def _add_readers(self, unit: Unit, written: Written) -> None:
        packed_sizes = int.from_bytes(written.sizes, "little")
        self.channels[written.channel].packed_sizes += packed_sizes
        route = self.graph.channels[written.channel].route
        for reader in self._readers[written.channel]:
            if tiler := self.tilers.get(reader):
                side, producer = (
                    self.graph.stages[reader].reads.index(written.channel),
                    self.stages[unit.stage],
                )
                share_left = producer.uncommitted / len(producer.units)
                tiler.add_chunk(side, written.sizes, written.remaining, share_left)
            elif route is Route.ONE_TO_ONE:
                self._add(reader, unit.index, follows=unit).size_bytes = packed_sizes
            elif route is Route.SHUFFLE:
                self._add_partitions(reader, written.sizes)

    def _add_tiles(
        self, stage: int, bucket: int, tiles: Sequence[tuple[Tile | None, int]]
    ) -> list[Unit]:
        units = [self._add(stage, bucket, pickle.dumps(tile)) for tile, _ in tiles]
        for unit, (_, size_bytes) in zip(units, tiles, strict=True):
            unit.size_bytes = size_bytes
        return units

    def _add_partitions(self, stage: int, sizes: bytes) -> None:
        """The first producer's sizes serve as a sample, until all of them are known."""
        state = self.stages[stage]
        unseen = sizes[8 * state.partitions :]
        for size_bytes in unpack_sizes(unseen) if unseen else ():
            self._add(stage, state.partitions).size_bytes = size_bytes
            state.partitions += 1

    def _want(self, unit: Unit, wanted: bool) -> None:
        self.stages[unit.stage].wanted += wanted - unit.wanted
        unit.wanted = wanted
        self.changed.append(unit)

    def _mark_committed(self, unit: Unit) -> None:
        unit.committed = True
        self.stages[unit.stage].uncommitted -= 1

    def _settle(self) -> None:
        for number, stage in enumerate(self.stages):
            reads = self.graph.stages[number].reads
            if not stage.sealed and all(self._producer(read).finished for read in reads):
                stage.sealed = True
                if tiler := self.tilers.get(number):
                    for bucket in range(len(tiler.buckets)):
                        self._add_tiles(number, bucket, tiler.close(bucket))
                elif self.graph.reads(number, Route.SHUFFLE, Route.PARTS):
                    self._size_partitions(number)
            if stage.sealed and not stage.uncommitted and not stage.finished:
                stage.finished = True
                self._unfinished -= 1
                self.totals = self.totals | {
                    name: self.totals.get(name, 0) + value for name, value in stage.counters.items()
                }

    def _size_partitions(self, stage: int) -> None:
        """Empty partitions need no attempt, except the first, so that every stage runs once."""
        self._add_partitions(stage, bytes(8))
        state = self.stages[stage]
        inputs = [self.sizes(c, state.partitions) for c in self.graph.reads(stage, Route.SHUFFLE)]
        for unit in state.units:
            unit.size_bytes = sum(sizes[unit.index] for sizes in inputs)
            if unit.index and not unit.size_bytes:
                self._mark_committed(unit)
                self._want(unit, False)
