"""The folder beside the output, where parts and the journal wait until the result is whole."""

import contextlib
import fcntl
import shutil
from typing import Any

from msgspec.structs import replace

from mpilb.destination import (
    file_checksum,
    open_destination,
    part_path,
    staging_folder,
    worth_keeping,
)
from mpilb.errors import InputError
from mpilb.journal import Header, Journal, read_header
from mpilb.messages import JobSpec, Shard

_LOCK = "lock"


class Staging:
    """Rank 0's hold on the staging folder, which keeps a second job from the same output."""

    def __init__(self, spec: JobSpec) -> None:
        self._output = spec.output
        self.folder = staging_folder(spec.output)
        with contextlib.ExitStack() as stack:
            try:
                self._destination = stack.enter_context(open_destination(spec.output))
                self.folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self.folder / _LOCK).open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.header = self._next_header(spec)
            except BlockingIOError:
                raise InputError(f"another job is writing {spec.output.name}") from None
            except OSError as error:
                raise InputError(f"cannot write output {spec.output.name}: {error}") from None
            self.journal = stack.enter_context(contextlib.closing(Journal(self.folder)))
            self.journal.set_header(self.header)
            self.release = stack.pop_all().close

    def _next_header(self, spec: JobSpec) -> Header:
        earlier = None
        with contextlib.suppress(InputError):  # A damaged journal is as good as none.
            earlier = read_header(self.folder)
        tokens = [*(earlier.tokens if earlier else ()), spec.token]
        if (
            spec.resume
            and earlier
            and (earlier.identity, earlier.plan) == (spec.identity, spec.plan)
        ):
            return replace(earlier, tokens=tokens)
        with contextlib.suppress(InputError):
            self._destination.check()  # which puts back an old output that is in here
        for path in self.folder.iterdir():
            if path.name != _LOCK:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return Header(spec.identity, spec.plan, tokens)

    def published_summary(self) -> dict[str, Any] | None:
        """If an earlier run ended just after it had published."""
        published = self.header.stamp and self.header.stamp == self._destination.stamp()
        return self.header.summary if published else None

    def is_sound(self, part: Shard) -> bool:
        """Parts in the store are checked by the job's last unit, since only workers can."""
        try:
            path = part_path(self._output, part.channel, part.attempt)
            return bool(self._output.store) or file_checksum(path) == part.checksum
        except OSError:
            return False

    def publish(self, parts: list[Shard], summary: dict[str, Any]) -> None:
        def announce(stamp: str) -> None:
            self.journal.set_header(replace(self.header, stamp=stamp, summary=summary))

        self._destination.publish(worth_keeping(parts), announce)

    def remove(self) -> None:
        with contextlib.suppress(InputError, OSError):
            self._destination.check()  # which puts back an old output that is in here
        self.journal.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()
