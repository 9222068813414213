"""The lasting folder of a statement in a submitted job."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlrec.statements.context import Context, ProgramStatement
    from sqlrec_runtime.spec.events import Listener

REMOTE_CHECKPOINTS = "remote-checkpoints"  # A file that says that the store may hold some


@dataclass(frozen=True)
class Attempt:
    """The folder outlasts a failure, for the next attempt."""

    id: str
    folder: Path
    launch: Callable[[Listener], dict[str, Any]] | None = None  # In the place of the local worker

    @property
    def is_prepared(self) -> bool:
        return (self.folder / "prepared").exists()

    @property
    def has_checkpoints(self) -> bool:
        is_remote = (self.folder / REMOTE_CHECKPOINTS).exists()
        return is_remote or any(self.folder.glob("checkpoints/**/state.json"))

    def prepare(self, steps: ProgramStatement, context: Context) -> Path:
        if not self.is_prepared:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            steps.prepare(context, self.folder)
            if steps.resumable:
                for path in filter(Path.is_file, self.folder.iterdir()):
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                (self.folder / "prepared").touch()
        return self.folder / "program.py"
