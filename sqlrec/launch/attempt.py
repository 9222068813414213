"""The work folder of one statement of a submitted job, which lets a resumed job go on from it.

The folder holds the statement's staged rows, its generated program and its checkpoints. A file
named `prepared` says that the rows and the program are complete.

To *stage* rows is to write a query's result as Parquet, for the program to read.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sqlrec_runtime.spec.events import Listener, Notice

if TYPE_CHECKING:
    from sqlrec.statements.context import Context
    from sqlrec.statements.program import ProgramSteps

REMOTE_CHECKPOINTS = "remote-checkpoints"  # This file means: the store may hold checkpoints.


def is_checkpoint(path: str) -> bool:
    """Whether this file completes a checkpoint.

    In online training, a checkpoint is a model version.
    """
    return path.endswith("/state.json") or "/versions/" in path


@dataclass(frozen=True)
class Attempt:
    """One try at a statement. Its folder survives a failure, for the next try."""

    id: str
    folder: Path
    launch: Callable[[Listener], object] | None = None  # Runs the program in pods, not the worker

    @property
    def is_prepared(self) -> bool:
        return (self.folder / "prepared").exists()

    @property
    def has_checkpoints(self) -> bool:
        is_remote = (self.folder / REMOTE_CHECKPOINTS).exists()
        files = (
            path.relative_to(self.folder) for path in self.folder.glob("checkpoints/**/*.json")
        )
        return is_remote or any(is_checkpoint(str(file)) for file in files)

    def prepare(self, steps: ProgramSteps, context: Context) -> Path:
        """Stages the rows and writes the program, unless an earlier try did. Returns its path."""
        if self.is_prepared and not self._has_its_rows():
            text = (
                "The rows of the earlier attempt are gone or changed, so the statement starts anew."
            )
            context.emit(Notice(text, warning=True))
            (self.folder / "prepared").unlink()
        if not self.is_prepared:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            steps.prepare(context, self.folder)
            if steps.resumable:
                # The files are synced first, so that after a crash the marker does not lie.
                for path in filter(Path.is_file, self.folder.rglob("*")):
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                (self.folder / "prepared").touch()
        return self.folder / "program.py"

    def _has_its_rows(self) -> bool:
        from sqlrec_runtime.data.stage import has_index, is_whole

        return all(map(is_whole, filter(has_index, self.folder.glob("*.parquet"))))
