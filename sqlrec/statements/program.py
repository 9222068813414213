"""The steps of a statement that runs a generated program."""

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

    def wait(self) -> object: ...


class ProgramSteps(ABC):
    """One run of a statement: it stages its query and writes a program, which a worker runs."""

    quiet = False  # Only notices are shown.
    resumable = False  # `publish` works without `prepare` having run in this process.
    needs_new_process = False  # So that an edited module is read again, or threads can be set

    def shortcut(self, context: Context) -> Result | None:
        """The statement's result, if it can be had without a program."""
        return None

    @abstractmethod
    def prepare(self, context: Context, folder: Path) -> Path:
        """Write the program and its input into `folder`."""

    @abstractmethod
    def publish(self, context: Context, folder: Path, outcome: Any) -> Result:
        """Turn what the program left into the statement's result.

        `outcome` is the JSON that its task ended with. Each verb declares the keys that it reads.
        """

    def finish(self, context: Context, folder: Path, program: Program) -> Result:
        """A statement may override this, to go on with its own work while the program runs."""
        return self.publish(context, folder, program.wait())

    def _find_model(self, context: Context, source: Source, name: syntax.Name) -> ModelToRun:
        model = context.model_to_run(source, name)
        self.needs_new_process |= model.stored is not None and model.stored.runs_own_code
        return model
