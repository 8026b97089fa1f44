"""Where a worker keeps a job's channels: a private folder of its own."""

import contextlib
import os
import shutil
import socket
import tempfile
from pathlib import Path


def scratch_root(scratch: str | None, rank: int) -> Path:
    """The user's choice, with `{host}` and `{rank}` filled in, or this host's default."""
    root = scratch or os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
    return Path(root.replace("{host}", socket.gethostname()).replace("{rank}", str(rank)))


def worker_folder(root: Path, token: str, rank: int) -> Path:
    return root / f"mpilb-{token}-{rank}"


def run_folders(root: Path, token: str) -> list[Path]:
    """Those of all the workers of one run that can be seen from here."""
    return list(root.glob(f"mpilb-{token}-*"))


def shard_path(folder: Path, channel: int, attempt: int) -> Path:
    return folder / f"{channel}-{attempt}.shard"


def adopt_shards(folder: Path, tokens: list[str]) -> list[tuple[int, int]]:
    """Move in what earlier runs have left. Returns the channel and attempt of each shard."""
    adopted = []
    for token in tokens:
        for old in run_folders(folder.parent, token):
            with contextlib.suppress(OSError):  # Only one worker's rename succeeds.
                claimed = old.rename(folder / old.name)
                for path in claimed.glob("*.shard"):
                    path.rename(folder / path.name)
                    channel, attempt = path.stem.split("-")
                    adopted.append((int(channel), int(attempt)))
                shutil.rmtree(claimed)
    return adopted


def remove_folder(folder: Path) -> None:
    """Renaming comes first, so that an attempt that is still winding up can add nothing."""
    with contextlib.suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_suffix(".closed")), ignore_errors=True)
