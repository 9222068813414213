"""What a statement runs in: the database, the store and the stage."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sqlrec.compiler.options import at, model_ref
from sqlrec.database.base import Database, ReadsFiles, Stage, Write
from sqlrec.database.distributed import Distributed
from sqlrec.database.stage_place import send_parts_to
from sqlrec.language import syntax
from sqlrec.language.limits import MAX_COLUMNS
from sqlrec.language.source import Source
from sqlrec.result import Result
from sqlrec.statements.stage_area import StageArea
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener, Notice, Started
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError, ModelStore, StoredModel, open_store

if TYPE_CHECKING:
    from sqlrec_runtime.live.store import LiveStore


@dataclass(frozen=True)
class Context:
    open_database: Callable[[], Database]
    models: str
    emit: Listener
    max_rows: int | None = None
    trust_code: bool = False
    live_store: str = field(default="", repr=False)  # It may hold a password.
    jobs: Path = Path()  # The folder of this machine's jobs
    compiling: bool = False  # Programs are only written, so their models need not exist yet.
    resumable: bool = False  # A program's folder outlasts a failure.
    area: Callable[[], StageArea] | None = None  # With --stage: the statement's own part of it
    # The versions that names without a number, such as `m@prod`, stood for
    chosen: list[tuple[ModelStore, StoredModel]] = field(default_factory=list)
    opened: list[StoredModel] = field(default_factory=list)
    # In compiling: what the trainings so far will save, by their stores and names
    planned: dict[tuple[str, str], StoredModel] = field(default_factory=dict)
    staged: dict[Path, Stage] = field(default_factory=dict)

    @property
    def database(self) -> Database:
        return self.open_database()

    def warn(self, text: str) -> None:
        self.emit(Notice(text, warning=True))

    def store(self, ref: ModelRef | None = None) -> ModelStore:
        return open_store(ref.store if ref and ref.store else self.models)

    def open(self, ref: ModelRef) -> StoredModel:
        store = self.store(ref)
        if ref.is_bare and (planned := self.planned.get((store.location, ref.name))):
            return planned
        stored = store.open(ref)
        self.opened.append(stored)
        if ref.version is None:
            self.chosen.append((store, stored))
        return stored

    def lost_its_model(self, error: Error) -> bool:
        """Whether the error came from a version's being dropped or rewritten, so a new try can work."""
        if any(str(stored) in str(error) and stored.is_rewritten() for stored in self.opened):
            return True
        return any(
            str(stored) in str(error) and stored.metadata.version not in store.versions(stored.name)
            for store, stored in self.chosen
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

    @contextmanager
    def existing_live_store(
        self, source: Source, into: syntax.Path | None
    ) -> "Iterator[LiveStore | None]":
        """Gives None, with a warning, if there is none. An empty result may not replace a table."""
        from sqlrec_runtime.live.store import LiveStore

        would_replace = into is not None and self.table_columns(source, into)
        store = LiveStore(self.live_store)
        with closing(store.database):
            if store.database.exists():
                self.emit(Started("Reading the live store"))
                yield store
                return
            text = (
                f"There is no live store at {store.database.title}. `sqlrec serve --live` makes "
                "it. Name the server's with --live-store or SQLREC_LIVE_STORE."
            )
            if would_replace:
                raise Error(text)
            self.warn(text)
            yield None

    def columns_of(self, source: Source, query: syntax.Query) -> list[str]:
        columns = self.database.query_columns(query.text)
        if len(columns) > MAX_COLUMNS:
            message = f"The query has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}."
            raise source.error(f"{message} Select fewer, or pack numbers into lists.", query.span)
        return columns

    def stage_input(
        self, source: Source, query: syntax.Query, table: syntax.Path | None, folder: Path
    ) -> Stage:
        """Stages a program's input, once it is clear that the result may go into `table`."""
        if table is not None:
            self.check_target(source, query, table)
        return self.stage(query.text, folder / "input.parquet")

    def stage(self, query: str, path: Path) -> Stage:
        if not (path in self.staged and path.exists()):
            self.emit(Started("Running the query"))
            self.staged[path] = self._stage(query, path)
        return self.staged[path]

    def _stage(self, query: str, path: Path) -> Stage:
        database = self.database
        if self.compiling:  # Its folder must hold all that the program needs.
            return database.stage(query, path)
        if isinstance(database, ReadsFiles) and (stage := database.stage_in_place(query, path)):
            return stage
        # Spark's own machines write the stage, and may do so as another user.
        is_shared = isinstance(database, Distributed) and not database.is_on_this_machine
        place = self.area and self.area().new_place(path.stem, is_private=not is_shared)
        if isinstance(database, Distributed):
            if place or database.is_on_this_machine:
                return database.stage_at(query, path, place or f"{path.with_suffix('')}-parts")
            if not self.staged:
                text = (
                    "The rows pass through this machine. Give --stage, and Spark writes them there."
                )
                self.emit(Notice(text))
        elif place:
            send_parts_to(path, place)
        return database.stage(query, path)

    def read(self, stages: list[Stage]) -> Result:
        """Their columns side by side, as the statement's result."""
        return self.database.read_stages(stages, self.max_rows)

    def write(
        self, table: syntax.Path, stages: list[Stage], model: StoredModel | None, write: Write
    ) -> Result:
        """Returns the row that says what was written, and by which model, if by one."""
        self.emit(Started("Writing the table"))
        self.database.write_table(table.parts, stages, write)
        return written(table, stages[-1].rows, model)

    def table_columns(self, source: Source, table: syntax.Path) -> list[str] | None:
        """The columns of a table about to be written, or None if it is new. Fails if it cannot be."""
        with at(source, table):
            return self.database.table_columns(table.parts)

    def check_target(
        self, source: Source, query: syntax.Query, table: syntax.Path
    ) -> list[str] | None:
        """As `table_columns`, and a table that the query reads is refused too."""
        columns = self.table_columns(source, table)
        with at(source, table):
            if columns is not None and self.database.reads(query.text, table.parts):
                raise Error(
                    f"The query reads {'.'.join(table.parts)}, and the result would replace that "
                    "whole table. Write to another table."
                )
        return columns


def written(table: syntax.Path, rows: int, model: StoredModel | None) -> Result:
    row = {"table": ".".join(table.parts), "rows": rows}
    row |= {"model": model.name, "version": model.metadata.version} if model else {}
    types = {name: "string" if isinstance(value, str) else "int64" for name, value in row.items()}
    return Result.of([row], types)


@dataclass(frozen=True)
class ModelToRun:
    reference: str
    store: str
    stored: StoredModel | None  # None only in compiling
