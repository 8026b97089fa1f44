"""A job's graph while it is being described."""

import graphlib
import pickle
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from mpilb.api.identity import code_digest
from mpilb.errors import InputError
from mpilb.formats.files import InputFile
from mpilb.formats.source import Source
from mpilb.graph import Channel, Graph, Route, Split, Stage, Tiling
from mpilb.unit import Program


@dataclass(eq=False)
class DraftStage:
    name: str
    program: Program
    source: Source | None = None
    folds: bool = False
    live: bool = False
    tiling: Tiling | None = None
    reads: list[int] = field(default_factory=list)


class Draft:
    def __init__(self) -> None:
        self.stages: list[DraftStage] = []
        self._channels: list[tuple[DraftStage, Route]] = []

    @property
    def files(self) -> list[InputFile]:
        return [file for stage in self.stages if stage.source for file in stage.source.files]

    def digest(self, *settings: Any) -> bytes:
        return code_digest([settings, [(stage.program, stage.reads) for stage in self.stages]])

    def add_stage(self, stage: DraftStage) -> DraftStage:
        self.stages.append(stage)
        return stage

    def add_channel(self, producer: DraftStage, route: Route) -> int:
        self._channels.append((producer, route))
        return len(self._channels) - 1

    def check(self) -> None:
        """Raise now whatever `compile` would, so that no rank has to start for it."""
        for stage in self._in_order():
            _pickle(stage, stage.program)

    def compile(self, workers: int, result: int) -> Graph:
        order = self._in_order()
        stages = tuple(
            Stage(
                stage.name,
                _pickle(stage, stage.program),
                _splits(stage, workers),
                tuple(dict.fromkeys(stage.reads)),
                stage.folds,
                stage.live,
                stage.tiling,
            )
            for stage in order
        )
        channels = tuple(Channel(order.index(stage), route) for stage, route in self._channels)
        return Graph(stages, channels, result)

    def _in_order(self) -> list[DraftStage]:
        producers = {
            stage: [self._channels[channel][0] for channel in stage.reads] for stage in self.stages
        }
        try:
            return list(graphlib.TopologicalSorter(producers).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(stage.name for stage in error.args[1])
            raise InputError(
                f"a stage needs a broadcast that is made from its own output ({cycle}). "
                "Call keep() before the step that takes the broadcast."
            ) from None


def _splits(stage: DraftStage, workers: int) -> tuple[Split, ...]:
    if (source := stage.source) is None:
        return ()
    return tuple(
        Split(_pickle(stage, split), size_bytes, tuple(source.hosts(split)))
        for split, size_bytes in source.splits(workers)
    )


def _pickle(stage: DraftStage, value: Any) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"stage '{stage.name}' cannot be sent to the workers: {error}") from None
    return pickled
