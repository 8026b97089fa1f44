"""Repair blocks and collect orphans. An absent host's replicas are neither counted nor given up."""

import contextlib
from collections.abc import Container, Iterable
from typing import NamedTuple

from mpilb.dfs.blocks import Blocks, LostBlockError
from mpilb.dfs.disk import host_of
from mpilb.graph import Block

Replica = tuple[str, str]
"""A folder, and a name in it."""


class Finding(NamedTuple):
    block: Block  # with its replicas as they are now
    written: int
    lost: bool
    absent_hosts: set[str]


def mend(blocks: Blocks, block: Block, replicas: int) -> Finding:
    """Check every replica within reach, and make that many sound."""
    answers = {
        folder: blocks.call(folder, "is_sound", block.id, block.size_bytes, block.checksum)
        for folder in filter(blocks.is_within_reach, block.replicas)
    }
    verdicts = {folder: each.result() for folder, each in answers.items() if not each.exception()}
    unchecked = tuple(folder for folder in block.replicas if folder not in verdicts)
    sound = [folder for folder, is_sound in verdicts.items() if is_sound]
    before = len(sound)
    for folder in [folder for folder, is_sound in verdicts.items() if not is_sound]:
        # Even with no sound replica, the sound chunks of several may add up to the block.
        with contextlib.suppress(OSError, LostBlockError):
            blocks.copy(block, folder)
            sound.append(folder)
    absent = set(map(host_of, unchecked))
    if not sound:
        return Finding(block, 0, True, absent)
    mended = blocks.replicate(block._replace(replicas=tuple(sound)), replicas)
    everywhere = tuple(dict.fromkeys(mended.replicas + unchecked))
    return Finding(
        block._replace(replicas=everywhere), len(mended.replicas) - before, False, absent
    )


def inventory(blocks: Blocks, host: str) -> list[Replica]:
    answer = blocks.call_host(host, "inventory")
    return [] if answer.exception() else [(folder, name) for folder, name in answer.result()]


def orphans(
    replicas: Iterable[Replica], named: Container[str], owners: Container[str]
) -> list[Replica]:
    """Those that no file names and no resumable job owns.

    If nobody else had the store open while these were listed, no file will ever name them.
    """
    return [
        (folder, name)
        for folder, name in replicas
        if name not in named and name.partition("-")[0] not in owners
    ]


def delete(blocks: Blocks, host: str, replicas: Iterable[Replica]) -> None:
    with contextlib.suppress(OSError):  # What stays is collected next time.
        for folder, name in replicas:
            blocks.call_host(host, "delete", folder, name).result()
