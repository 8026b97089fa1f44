"""The folder beside the output, where parts wait until the whole result can be published."""

import fcntl
import os
import re
import shutil
from pathlib import Path

from mpilb.errors import InputError
from mpilb.graph import Output
from mpilb.messages import Shard

SUCCESS = "_SUCCESS"
_OURS = re.compile(rf"part-\d{{5,}}\.\w+|{SUCCESS}")


def staging_folder(output: Output) -> Path:
    path = Path(output.path)
    return path.with_name(f".{path.name}.mpilb")


def part_path(output: Output, channel: int, attempt: int) -> Path:
    return staging_folder(output) / f"{attempt}-{channel}.part"


def worth_keeping(parts: list[Shard]) -> list[Shard]:
    """The parts that hold rows. If none does, one is kept for its columns."""
    return [part for part in parts if part.rows] or parts[:1]


def check_replaceable(output: Output) -> None:
    """Refuse an output that would destroy anything that the user has not given up."""
    path = Path(output.path)
    if not path.exists():
        return
    if not (path.is_dir() if output.folder else path.is_file()):
        raise InputError(
            f"output {path} exists and is not a {'folder' if output.folder else 'file'}"
        )
    names = sorted(os.listdir(path)) if output.folder else []
    foreign = [name for name in names if not _OURS.fullmatch(name)]
    if foreign or (names and SUCCESS not in names):
        example = (foreign or names)[0]
        raise InputError(f"output folder {path} holds other files, such as {example}")
    if (names or not output.folder) and not output.overwrite:
        raise InputError(f"output {path} exists. Add --overwrite to replace it.")


class Staging:
    """Rank 0's hold on the staging folder, which keeps a second job from the same output."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.folder = staging_folder(output)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("w")
        except OSError as error:
            raise InputError(f"cannot write output {output.path}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"another job is writing {output.path}") from None

    def publish(self, parts: list[Shard]) -> None:
        """Put exactly these parts in place, by renaming."""
        output, target = self._output, Path(self._output.path)
        paths = [part_path(output, part.channel, part.attempt) for part in worth_keeping(parts)]
        check_replaceable(output)
        if not output.folder:
            paths[0].replace(target)
            return
        new, old = self.folder / "new", self.folder / "old"
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        new.mkdir()
        for number, path in enumerate(paths):
            path.rename(new / f"part-{number:05d}{output.suffix}")
        (new / SUCCESS).touch()
        if target.exists():
            target.rename(old)
        new.rename(target)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.close()
