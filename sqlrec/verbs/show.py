"""SHOW MODELS, VERSIONS, TRAIN, FEATURES, TRIALS and EMBEDDINGS.

These statements read only the model store. Each returns its rows, or with INTO writes a table.
"""

import json
from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at
from sqlrec.database.base import Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, Clause, Want
from sqlrec.result import Result, Row
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import StoreVerb
from sqlrec.statements.stages import staged
from sqlrec.statements.verb import DirectVerb
from sqlrec_runtime.catalog.checks import require_rows_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.search import TRIALS_FILE
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError


@dataclass(frozen=True, kw_only=True)
class Show(DirectVerb):
    """The base class of SHOW statements that have a result in memory."""

    into: syntax.Path | None = None

    def deliver(self, context: Context, result: Result, stored: StoredModel | None) -> Result:
        """Returns the result, or with INTO writes it to that table."""
        if self.into is None:
            return result
        context.table_columns(self.source, self.into)  # It raises if the table cannot be written.
        with scratch_folder() as folder:
            stage = staged(result, folder / "shown.parquet")
            return context.write(self.into, [stage], stored, Write(verb=self.word))


@dataclass(frozen=True, kw_only=True)
class _ShowOfModel(Show, StoreVerb):
    usage = "model [INTO table]"
    clauses = (INTO,)

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        return cls(model=cursor.model(), into=cursor.into())


class ShowModels(Show):
    """Lists the newest version of each model."""

    keywords = "SHOW MODELS"
    usage = "[INTO table]"
    clauses = (INTO,)

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        return cls(into=cursor.into())

    def check(self) -> list[str]:
        return []

    def run(self, context: Context) -> Result:
        store = context.store()
        newest = {name: store.versions(name)[-1:] for name in store.names()}
        return self.deliver(context, _versions_result(store, newest, context), stored=None)


class ShowVersions(_ShowOfModel):
    """Lists all versions of one model."""

    keywords = "SHOW VERSIONS"
    usage = "name [INTO table]"

    def check(self) -> list[str]:
        if not self.ref.is_bare:
            raise self.source.error("SHOW VERSIONS takes a name without @.", self.model.span)
        return []

    def run(self, context: Context) -> Result:
        ref = self.ref
        with at(self.source, self.model):
            store = context.store(ref)
            store.resolve(ref)
        result = _versions_result(store, {ref.name: store.versions(ref.name)}, context)
        return self.deliver(context, result, stored=None)


class ShowTrain(_ShowOfModel):
    """Shows the statement that trained a version."""

    keywords = "SHOW TRAIN"

    def run(self, context: Context) -> Result:
        stored = context.open_model(self.source, self.model)
        row = {"Model": stored.name, "Train Statement": stored.metadata.statement}
        return self.deliver(context, Result.of([row], dict.fromkeys(row, "string")), stored)


class ShowFeatures(_ShowOfModel):
    keywords = "SHOW FEATURES"

    def run(self, context: Context) -> Result:
        stored = context.open_model(self.source, self.model)
        rows = [row.model_dump() for row in stored.metadata.summary]
        types = dict.fromkeys(("column", "kind", "group"), "string")
        types |= dict.fromkeys(("dim", "ids", "nulls"), "int64")
        return self.deliver(context, Result.of(rows, types), stored)


class ShowTrials(_ShowOfModel):
    """Lists the trials of the search that chose a version's settings."""

    keywords = "SHOW TRIALS"

    def run(self, context: Context) -> Result:
        import pyarrow as pa

        stored = context.open_model(self.source, self.model)
        if TRIALS_FILE not in stored.manifest.files:
            message = f"{stored} was trained with no search. To search, add WITH tune.trials = 20."
            raise self.source.error(message, self.model.span)
        record = stored.json(TRIALS_FILE)
        trials = record["trials"]
        columns = {"trial": pa.array(range(1, len(trials) + 1))}
        for name in ("state", "seconds", "best"):
            columns[name] = pa.array(trial[name] for trial in trials)
        columns[record["metric"]] = pa.array([trial["value"] for trial in trials], pa.float64())
        for name in dict.fromkeys(name for trial in trials for name in trial["settings"]):
            values = [trial["settings"].get(name) for trial in trials]
            if _have_one_type(values):
                columns[name] = pa.array(values)
            else:
                texts = [None if value is None else json.dumps(value) for value in values]
                columns[name] = pa.array(texts, pa.string())
        for number, trial in enumerate(trials, 1):
            if trial["error"]:
                context.emit(Notice(f"Trial {number} failed. {trial['error']}"))
        return self.deliver(context, Result(pa.table(columns)), stored)


@dataclass(frozen=True, kw_only=True)
class ShowEmbeddings(StoreVerb):
    """Lists the ids of one column with their counts and vectors."""

    keywords = "SHOW EMBEDDINGS"
    usage = "model COLUMN name [INTO table]"
    clauses = (Clause("COLUMN", Want.NOTHING, required=True), INTO)

    column: syntax.Name
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model = cursor.model()
        cursor.expect("COLUMN")
        return cls(model=model, column=cursor.name("a column"), into=cursor.into())

    def run(self, context: Context) -> Result:
        from sqlrec.statements.embeddings import find_field, staged_embeddings  # It loads DuckDB.

        stored = context.open_model(self.source, self.model)
        with at(self.source, self.model):
            require_rows_model(stored.metadata, self.keywords)
        with at(self.source, self.column):
            field = find_field(stored, self.column.text, context.emit)
        if self.into is not None:
            context.table_columns(self.source, self.into)  # It raises if that cannot be written.
        with staged_embeddings(stored, field) as stage:
            if self.into is None:
                return context.read([stage])
            return context.write(self.into, [stage], stored, Write(verb=self.word))


def _have_one_type(values: list[object]) -> bool:
    """Whether the values are all numbers, all text or all booleans, apart from None."""
    kinds = {type(value) for value in values if value is not None}
    return bool(kinds) and (kinds <= {int, float} or kinds in ({str}, {bool}))


def _versions_result(store: ModelStore, versions: dict[str, list[int]], context: Context) -> Result:
    """Returns a row for each version in `versions`, which has their numbers by the model's name."""
    import pyarrow as pa

    rows = [row for name in versions for row in _version_rows(store, name, versions[name], context)]
    types = {"model": "string", "version": "int64", "aliases": "string", "type": "string"}
    types["created"] = pa.timestamp("s", "UTC")
    result = Result.of(rows, types)
    # The metrics follow these columns. There can be many, so a narrow screen may hide them.
    result.main_columns = len(types)
    return result


def _version_rows(store: ModelStore, name: str, versions: list[int], context: Context) -> list[Row]:
    try:
        aliases = store.aliases(name).current()
    except DamagedError as error:
        aliases = {}
        context.warn(str(error))
    rows: list[Row] = []
    for version in versions:
        names = ", ".join(alias for alias, target in aliases.items() if target == version)
        row: dict[str, object] = {"model": name, "version": version, "aliases": names}
        try:
            metadata = store.open_version(name, version).metadata
            row |= {"type": metadata.type, "created": metadata.created, **metadata.metrics}
        except MissingModelError:  # Dropped since it was listed
            continue
        except Error as error:  # One unreadable version must not hide the others.
            context.warn(str(error))
        rows.append(row)
    return rows
