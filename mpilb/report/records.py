"""The files that `--summary`, `--trace` and `--report` ask for."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from mpilb.errors import JobError
from mpilb.trace import Trace


def record_paths(options: Mapping[str, Any]) -> dict[str, Path]:
    """By option, for those that are given."""
    given = (option for option in ("summary", "trace", "report") if options.get(option))
    return {option: Path(options[option]).expanduser().resolve() for option in given}


def write_records(
    paths: Mapping[str, Path],
    summary: Mapping[str, Any],
    trace: Trace | None,
    notice: Callable[[str], None],
) -> None:
    for option, path in paths.items():
        if option == "summary":
            _write(path, json.dumps(summary, indent=2).encode())
        elif trace is None:
            notice(f"There is no {option}, since rank 0 was lost just as the job ended.")
        else:
            trace.outside_s = max(summary["seconds"] - trace.seconds, 0)
            _write(path, msgspec.json.encode(trace) if option == "trace" else _page(trace))


def _page(trace: Trace) -> bytes:
    from mpilb.report.page import render  # Most jobs never need the template engine.

    return render(trace).encode()


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content + b"\n")
    except OSError as error:
        raise JobError(f"cannot write {path}: {error.strerror}") from None
