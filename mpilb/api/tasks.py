"""A source whose splits are function calls, for jobs that are run for their effect."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from mpilb.formats.source import Source
from mpilb.unit import current_unit


class Task(NamedTuple):
    """A call that can safely be made twice, and the hosts that it is best made on."""

    call: Callable[[], Any]
    hosts: Sequence[str] = ()


class Tasks(Source):
    """Gives no rows. What each call returns goes to the launcher with its commit."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks

    def __reduce__(self) -> tuple[Any, ...]:
        return Tasks, ((),)  # A worker gets each task as a split.

    def splits(self, workers: int) -> Iterator[tuple[Task, int]]:
        return ((task, 0) for task in self._tasks)

    def hosts(self, split: Task) -> Sequence[str]:
        return split.hosts

    def read(self, split: Task, *surveyed: Any) -> Iterable[pa.RecordBatch]:
        unit = current_unit()
        unit.report((unit.index, split.call()))
        return ()


def task_results(reports: Iterable[bytes]) -> list[Any]:
    return [result for _, result in sorted(map(pickle.loads, reports), key=lambda each: each[0])]
