"""Keep the passwords on a command line out of every message, even those of a mistyped command."""

import re
import sys
from typing import Any, TextIO

_PASSWORD = re.compile(r":/+[^:/@]*:(.+)@|password=([^&\s]+)")


class _Scrubbed:
    def __init__(self, stream: TextIO, secrets: list[str]) -> None:
        self._stream, self._secrets = stream, secrets

    def write(self, text: str) -> int:
        for secret in self._secrets:
            text = text.replace(f":{secret}@", ":***@").replace(f"={secret}", "=***")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def hide_passwords(arguments: list[str]) -> None:
    matches = [match for argument in arguments for match in _PASSWORD.finditer(argument)]
    if matches:
        sys.stderr = _Scrubbed(sys.stderr, [match[1] or match[2] for match in matches])
