"""The launcher's way into a store, for finding a job's input and planning its splits."""

import socket
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any

from mpilb.dfs.blocks import BLOCKS, Blocks
from mpilb.dfs.disk import Disk
from mpilb.dfs.namespace import NAMES, NameSpace, store_folder
from mpilb.formats.files import StrPath


class StoreAccess:
    """Opens the store when a `dfs:` path first needs it.

    The launcher is not on the workers' network. To read a file's head from a disk that it cannot
    see, it has a worker make the call, through `on_worker`.
    """

    def __init__(self, store: StrPath | None, on_worker: Callable[..., Any]) -> None:
        self._store, self._on_worker = store, on_worker
        self.names: NameSpace | None = None
        self._owned = False
        NAMES.set(self.open)
        BLOCKS.set(lambda: self.blocks)

    def open(self, create: bool = False) -> NameSpace:
        if self.names is None:
            self.names = NameSpace(store_folder(self._store), create=create)
            self._owned = True
        return self.names

    def borrow(self, names: NameSpace) -> None:
        """Use a store that is open already, and leave it open."""
        self.names = names

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(Disk(self.open().block_root), socket.gethostname(), None, self._ask)

    def close(self) -> None:
        if self.names and self._owned:
            self.names.close()

    def _ask(self, host: str, method: str, arguments: list[Any]) -> Future[Any]:
        answer: Future[Any] = Future()
        outcome = self._on_worker(partial(_call_disk, host, method, arguments))
        if isinstance(outcome, OSError):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)
        return answer


def _call_disk(host: str, method: str, arguments: list[Any]) -> Any:
    answer = BLOCKS.get()().call_host(host, method, *arguments)
    return answer.exception() or answer.result()
