"""The context that one statement runs in: its database, its model store and its listener.

The session makes a `Context` and passes it to the statement's verb. To *stage* a query is to run it
once into Parquet files, which a worker process can read without a database. A `Stage` describes
those files. *Compiling* is `sqlrec compile`, which writes the programs without running them.
"""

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
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError

if TYPE_CHECKING:
    from sqlrec_runtime.live.store import LiveStore


@dataclass(frozen=True)
class Context:
    """What a statement can use, and a record of the models and stages that it has used."""

    open_database: Callable[[], Database]
    models: str  # The location of the session's model store
    emit: Listener  # Takes progress updates and notices for the user.
    max_rows: int | None = None  # The most rows that `read` fetches
    trust_code: bool = False
    live_store: str = field(default="", repr=False)  # It may hold a password.
    jobs: Path = Path()  # The folder of this machine's jobs
    compiling: bool = False  # Programs are only written, so their models need not exist yet.
    resumable: bool = False  # A program's folder is kept after a failure, as in a submitted job.
    area: Callable[[], StageArea] | None = None  # With --stage: the statement's own part of it
    # The versions that names without a number, such as `m@prod`, stood for
    chosen: list[tuple[ModelStore, StoredModel]] = field(default_factory=list)
    opened: list[StoredModel] = field(default_factory=list)  # Every version that was opened
    # When compiling: the models that earlier statements will save, by their store and name
    planned: dict[tuple[str, str], StoredModel] = field(default_factory=dict)
    staged: dict[Path, Stage] = field(default_factory=dict)  # So that no query runs twice

    @property
    def database(self) -> Database:
        return self.open_database()

    def warn(self, text: str) -> None:
        self.emit(Notice(text, warning=True))

    def store(self, ref: ModelRef | None = None) -> ModelStore:
        """Opens the store that `ref` names, or else the session's."""
        return open_store(ref.store if ref and ref.store else self.models)

    def open(self, ref: ModelRef) -> StoredModel:
        """Opens the version that `ref` names, and records that the statement uses it."""
        store = self.store(ref)
        if ref.is_bare and (planned := self.planned.get((store.location, ref.name))):
            return planned
        stored = store.open(ref)
        self.opened.append(stored)
        if ref.version is None:
            self.chosen.append((store, stored))
        return stored

    def model_changed_meanwhile(self, error: Error) -> bool:
        """Whether another process caused the error by dropping or rewriting a version in use.

        If so, running the statement again can work.
        """
        if any(str(stored) in str(error) and stored.is_rewritten() for stored in self.opened):
            return True
        return any(
            str(stored) in str(error) and stored.metadata.version not in store.versions(stored.name)
            for store, stored in self.chosen
        )

    def open_model(self, source: Source, name: syntax.Name) -> StoredModel:
        """Opens a model that the statement names. An error points at the name."""
        ref = model_ref(source, name)
        with at(source, name):
            return self.open(ref)

    def model_to_run(self, source: Source, name: syntax.Name) -> "ModelToRun":
        """Finds the model that a program will load, and checks that its code may run."""
        ref = model_ref(source, name)
        with at(source, name):
            store = self.store(ref)
            try:
                stored = self.open(ref)
            except MissingModelError:
                if not self.compiling:
                    raise
                return ModelToRun(str(ref), store.location, stored=None)
            stored.require_trust(self.trust_code)
        # The program gets the version's number, so a version saved meanwhile cannot take its place.
        return ModelToRun(str(ref if self.compiling else stored), store.location, stored)

    @contextmanager
    def existing_live_store(
        self, source: Source, into: syntax.Path | None
    ) -> "Iterator[LiveStore | None]":
        """Opens the live store for reading. If none exists, it warns and yields None.

        If the table `into` exists, a missing store is an error instead, since an empty result would
        replace that table.
        """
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
        """Returns a query's column names, without reading rows. Raises if there are too many."""
        columns = self.database.query_columns(query.text)
        if len(columns) > MAX_COLUMNS:
            message = f"The query has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}."
            raise source.error(f"{message} Select fewer, or pack numbers into lists.", query.span)
        return columns

    def stage_input(
        self, source: Source, query: syntax.Query, table: syntax.Path | None, folder: Path
    ) -> Stage:
        """Stages a program's input, after checking that the result may be written to `table`."""
        if table is not None:
            self.check_target(source, query, table)
        return self.stage(query.text, folder / "input.parquet")

    def stage(self, query: str, path: Path) -> Stage:
        """Runs a query into Parquet at `path`, unless this statement has done so already."""
        if not (path in self.staged and path.exists()):
            self.emit(Started("Running the query"))
            self.staged[path] = self._stage(query, path)
        return self.staged[path]

    def _stage(self, query: str, path: Path) -> Stage:
        """Stages a query in the way that suits the database, and under --stage if that is given."""
        database = self.database
        # A compiled program's folder must hold all that the program needs.
        if self.compiling:
            return database.stage(query, path)
        if isinstance(database, ReadsFiles):
            stage = database.stage_in_place(query, path)
            if stage:
                return stage
        # Spark's own machines write the stage, and may do so as another user.
        is_shared = isinstance(database, Distributed) and not database.is_on_this_machine
        place = self.area and self.area().new_place(path.stem, is_private=not is_shared)
        if isinstance(database, Distributed):
            if place or database.is_on_this_machine:
                return database.stage_at(query, path, place or f"{path.with_suffix('')}-parts")
            if not self.staged:  # Say it only for the statement's first query.
                text = (
                    "The rows pass through this machine. Give --stage, and Spark writes them there."
                )
                self.emit(Notice(text))
        elif place:
            send_parts_to(path, place)
        return database.stage(query, path)

    def read(self, stages: list[Stage]) -> Result:
        """Returns the stages' columns side by side, as the statement's result."""
        return self.database.read_stages(stages, self.max_rows)

    def write(
        self, table: syntax.Path, stages: list[Stage], model: StoredModel | None, write: Write
    ) -> Result:
        """Writes the stages' columns side by side to a table. Returns the summary of `written()`."""
        self.emit(Started("Writing the table"))
        self.database.write_table(table.parts, stages, write)
        return written(table, stages[-1].rows, model)

    def table_columns(self, source: Source, table: syntax.Path) -> list[str] | None:
        """Returns the columns of a table that is about to be written, or None if it is new.

        It raises an error if the table cannot be written.
        """
        with at(source, table):
            return self.database.table_columns(table.parts)

    def check_target(
        self, source: Source, query: syntax.Query, table: syntax.Path
    ) -> list[str] | None:
        """Like `table_columns`, but also refuses a table that the query reads."""
        columns = self.table_columns(source, table)
        with at(source, table):
            if columns is not None and self.database.reads(query.text, table.parts):
                raise Error(
                    f"The query reads {'.'.join(table.parts)}, and the result would replace that "
                    "whole table. Write to another table."
                )
        return columns


def written(table: syntax.Path, rows: int, model: StoredModel | None) -> Result:
    """Returns a result of one row: the table, its number of rows, and any model that made them."""
    row = {"table": ".".join(table.parts), "rows": rows}
    if model:
        row |= {"model": model.name, "version": model.metadata.version}
    types = {name: "string" if isinstance(value, str) else "int64" for name, value in row.items()}
    return Result.of([row], types)


@dataclass(frozen=True)
class ModelToRun:
    """A model as a generated program names it."""

    reference: str  # Such as "ctr@3"
    store: str  # The location of its store
    stored: StoredModel | None  # None when compiling, if the model does not exist yet
