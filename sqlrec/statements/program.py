"""The interface of a statement that runs a generated Python program in a worker process.

The session first tries `shortcut`. If that gives no result, it calls `prepare`, starts the program,
and calls `finish`, which by default waits for the program and then calls `publish`.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Protocol

from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec.result import Result
from sqlrec.statements.context import Context, ModelToRun


class Program(Protocol):
    """A program that has been started."""

    def poll(self) -> None:
        """Raises if it has failed."""

    def wait(self) -> object:
        """Waits for the program to end, and returns its task's result. Raises if it fails."""


class ProgramSteps(ABC):
    """One run of a statement: it stages its query and writes a program, which a worker runs."""

    quiet = False  # Whether the user sees only notices, and no progress
    # Whether `publish` works without `prepare` having run in this process, as in a resumed job
    resumable = False
    # Whether the program needs a fresh worker process. A user's module may have been edited since a
    # worker imported it, and the number of threads can be set only at a process's start.
    needs_new_process = False

    def shortcut(self, context: Context) -> Result | None:
        """Returns the statement's result if that needs no program, and otherwise None."""
        return None

    @abstractmethod
    def prepare(self, context: Context, folder: Path) -> Path:
        """Writes the program and its input into `folder`, and returns the program's path."""

    @abstractmethod
    def publish(self, context: Context, folder: Path, outcome: Any) -> Result:
        """Turns what the program left in `folder` into the statement's result.

        `outcome` is the JSON that its task ended with. Each verb declares the keys that it reads.
        """

    def finish(self, context: Context, folder: Path, program: Program) -> Result:
        """Waits for the program, and publishes. A verb may override this to work meanwhile."""
        return self.publish(context, folder, program.wait())

    def _find_model(self, context: Context, source: Source, name: syntax.Name) -> ModelToRun:
        """Returns the named model, and notes if its own code needs a fresh worker process."""
        model = context.model_to_run(source, name)
        self.needs_new_process |= model.stored is not None and model.stored.runs_own_code
        return model
