"""What a statement runs in, and the steps that statements with a program share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from sqlrec.compiler.check import check_column_count, model_ref
from sqlrec.compiler.options import at
from sqlrec.database.base import Database, Stage, Write
from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec.result import Result
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener, Started
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError, ModelStore, StoredModel, open_store


@dataclass(frozen=True)
class Context:
    open_database: Callable[[], Database]
    models: str
    emit: Listener
    max_rows: int | None = None
    trust_code: bool = False
    compiling: bool = False  # Programs are only written, so their models need not exist yet.
    resumable: bool = False  # A program's folder outlasts a failure.
    # If a version that `m` or `m@prod` named is dropped meanwhile, the statement starts again.
    chosen: list[tuple[ModelStore, StoredModel]] = field(default_factory=list)
    # In compiling: what the trainings so far will save, by their stores and names
    planned: dict[tuple[str, str], StoredModel] = field(default_factory=dict)
    staged: dict[Path, Stage] = field(default_factory=dict)

    @property
    def database(self) -> Database:
        return self.open_database()

    def store(self, ref: ModelRef | None = None) -> ModelStore:
        return open_store(ref.store if ref and ref.store else self.models)

    def open(self, ref: ModelRef) -> StoredModel:
        store = self.store(ref)
        if ref.is_bare and (planned := self.planned.get((store.location, ref.name))):
            return planned
        stored = store.open(ref)
        if ref.version is None:
            self.chosen.append((store, stored))
        return stored

    def lost_its_model(self, error: Error) -> bool:
        chosen, self.chosen[:] = list(self.chosen), []
        return any(
            str(stored) in str(error) and stored.metadata.version not in store.versions(stored.name)
            for store, stored in chosen
        )

    def open_model(self, source: Source, name: syntax.Name) -> StoredModel:
        ref = model_ref(source, name)
        with at(source, name):
            return self.open(ref)

    def model_to_run(self, source: Source, name: syntax.Name) -> "ModelToRun":
        ref = model_ref(source, name)
        with at(source, name):
            store = self.store(ref)
            try:
                stored = self.open(ref)
            except MissingModelError:
                if not self.compiling:
                    raise
                return ModelToRun(str(ref), store.location, None)
            stored.require_trust(self.trust_code)
        # Pinned, so that a version saved meanwhile cannot take the place of the one that is named.
        return ModelToRun(str(ref if self.compiling else stored), store.location, stored)

    def columns_of(self, source: Source, query: syntax.Query) -> list[str]:
        columns = self.database.query_columns(query.text)
        check_column_count(source, query, columns)
        return columns

    def stage(self, query: str, path: Path) -> Stage:
        if not (path in self.staged and path.exists()):
            self.emit(Started("Running the query"))
            self.staged[path] = self.database.stage(query, path)
        return self.staged[path]

    def write(
        self, table: syntax.Path, stages: list[Stage], model: StoredModel | None, write: Write
    ) -> Result:
        """Returns the row that says what was written, and by which model, if by one."""
        self.emit(Started("Writing the table"))
        self.database.write_table(table.parts, stages, write)
        row = {"table": ".".join(table.parts), "rows": stages[-1].rows}
        row |= {"model": model.name, "version": model.metadata.version} if model else {}
        return Result(pa.Table.from_pylist([row]))

    def check_target(
        self, source: Source, query: syntax.Query, table: syntax.Path
    ) -> list[str] | None:
        """The columns of a table about to be written, or None if it is new."""
        with at(source, table):
            columns = self.database.table_columns(table.parts)
            if columns is not None and self.database.reads(query.text, table.parts):
                raise Error(
                    f"The query reads {'.'.join(table.parts)}, and the result would replace that "
                    "whole table. Write to another table."
                )
        return columns


@dataclass(frozen=True)
class ModelToRun:
    reference: str
    store: str
    stored: StoredModel | None


class Program(Protocol):
    """One that has been started."""

    def poll(self) -> None:
        """Raises if it has failed."""

    def wait(self) -> dict[str, Any]: ...


class ProgramStatement(ABC):
    """A statement that stages its query and writes a program, which a worker then runs."""

    quiet = False
    resumable = False  # `publish` works without `prepare` having run in this process.
    needs_new_process = False  # So that an edited module is read again, or threads can be set

    def shortcut(self, context: Context) -> Result | None:
        """The statement's result, if it can be had without a program."""
        return None

    @abstractmethod
    def prepare(self, context: Context, folder: Path) -> Path:
        """Write the program and its input into `folder`."""

    @abstractmethod
    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        """Turn what the program left into the statement's result."""

    def finish(self, context: Context, folder: Path, program: Program) -> Result:
        """A statement may override this, to go on with its own work while the program runs."""
        return self.publish(context, folder, program.wait())

    def _use(self, model: ModelToRun) -> ModelToRun:
        self.needs_new_process |= model.stored is not None and model.stored.runs_own_code
        return model
