"""The history file, which its owner alone can read and which holds no secret."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from sqlrec_runtime.errors import is_secret, redact

_SET = re.compile(r"^(\s*\\set\s+(\w+)[\s=]+)(.*)", re.IGNORECASE | re.MULTILINE)


class PrivateHistory(FileHistory):
    """Where the file cannot be used, the history lasts for the session."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        text = _SET.sub(lambda m: m[1] + ("***" if is_secret(m[2], m[3]) else m[3]), string)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
            super().store_string(redact(text))
