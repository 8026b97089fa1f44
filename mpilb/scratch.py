"""Where a worker keeps a job's channels: a private folder of its own."""

import os
import socket
import tempfile
from pathlib import Path


def scratch_root(scratch: str | None, rank: int) -> Path:
    """The user's choice, with `{host}` and `{rank}` filled in, or this host's default."""
    root = scratch or os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
    return Path(root.replace("{host}", socket.gethostname()).replace("{rank}", str(rank)))


def worker_folder(root: Path, token: str, rank: int) -> Path:
    return root / f"mpilb-{token}-{rank}"
