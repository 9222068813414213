"""The REPL's history file, which only its owner can read, and from which secrets are removed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from sqlrec_runtime.errors import is_secret, redact

# Matches `\set name value`. The groups are all before the value, the name, and the value.
_SET = re.compile(r"^(\s*\\set\s+(\w+)[\s=]+)(.*)", re.IGNORECASE | re.MULTILINE)


def _without_secret_value(set_command: re.Match[str]) -> str:
    head, name, value = set_command.groups()
    return head + ("***" if is_secret(name, value) else value)


class PrivateHistory(FileHistory):
    """A history that masks secrets. If its file cannot be used, it lasts only for the session."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        text = _SET.sub(_without_secret_value, string)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            super().store_string(redact(text))
