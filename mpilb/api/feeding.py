"""The stage that reads a feed, and commits each of its chunks as it comes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpilb.api.draft import Draft, DraftStage
from mpilb.channels.files import ShardWriter
from mpilb.formats.feed import Feed
from mpilb.formats.files import InputFile
from mpilb.formats.source import Source
from mpilb.graph import Route
from mpilb.messages import Written
from mpilb.scratch import shard_path
from mpilb.unit import Unit


def add_feed(draft: Draft, name: str, feed: Feed, files: Sequence[InputFile] = ()) -> int:
    """Returns the channel that has the feed's buckets as its partitions."""
    program = _Feeding(feed)
    stage = draft.add_stage(DraftStage(name, program, source=_FromTheStart(files), live=True))
    program.channel = draft.add_channel(stage, Route.SHUFFLE)
    return program.channel


class _FromTheStart(Source):
    def __init__(self, files: Sequence[InputFile]) -> None:
        self.files = files

    def splits(self, workers: int) -> list[tuple[None, int]]:
        return [(None, 0)]

    def read(self, split: None, *surveyed: Any) -> Iterator[Any]:
        return iter(())


@dataclass
class _Feeding:
    feed: Feed
    channel: int = -1

    def run(self, unit: Unit) -> list[Written]:
        for chunk in self.feed.chunks(unit.piece):
            unit.check()
            writer = ShardWriter(shard_path(unit.job.folder, self.channel, unit.run.attempt))
            writer.write(chunk.buckets)
            remaining = np.array(chunk.remaining_bytes, "<u8").tobytes()
            written = [Written(self.channel, writer.rows, writer.close(), remaining=remaining)]
            if chunk.rest is None:
                return written
            unit.go_on(written, chunk.again, chunk.rest)
        return []
