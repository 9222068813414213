"""SHOW, ALTER MODEL and DROP MODEL, which need the store alone."""

import json
from typing import Any

import pyarrow as pa

from sqlrec.compiler.options import at, model_ref
from sqlrec.database.base import Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.stages import staged
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.search import TRIALS_FILE
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.references import parse_alias
from sqlrec_runtime.store.store import MissingModelError, ModelStore, StoredModel

_VERSION_TYPES = {
    "model": pa.string(),
    "version": pa.int64(),
    "aliases": pa.string(),
    "type": pa.string(),
    "created": pa.timestamp("s", "UTC"),
}
_FEATURE_TYPES = dict.fromkeys(("column", "kind", "group"), pa.string()) | dict.fromkeys(
    ("dim", "ids", "nulls"), pa.int64()
)


def show_models(statement: syntax.ShowModels, context: Context) -> Result:
    store = context.store()
    newest = [(name, store.versions(name)[-1:]) for name in store.names()]
    rows = [row for each in newest for row in _rows(store, *each, context)]
    return _shown(statement, context, _versions(rows))


def show_versions(statement: syntax.ShowVersions, context: Context) -> Result:
    ref = model_ref(statement.source, statement.model)
    with at(statement.source, statement.model):
        store = context.store(ref)
        store.resolve(ref)
    rows = _rows(store, ref.name, store.versions(ref.name), context)
    return _shown(statement, context, _versions(rows))


def show_train(statement: syntax.ShowTrain, context: Context) -> Result:
    stored = context.open_model(statement.source, statement.model)
    row = {"Model": stored.name, "Train Statement": stored.metadata.statement}
    return _shown(statement, context, Result.of([row], dict.fromkeys(row, pa.string())), stored)


def show_features(statement: syntax.ShowFeatures, context: Context) -> Result:
    stored = context.open_model(statement.source, statement.model)
    rows = [row.model_dump() for row in stored.metadata.summary]
    return _shown(statement, context, Result.of(rows, _FEATURE_TYPES), stored)


def show_trials(statement: syntax.ShowTrials, context: Context) -> Result:
    stored = context.open_model(statement.source, statement.model)
    if TRIALS_FILE not in stored.manifest.files:
        message = f"{stored} was trained with no search. tune.trials = 20 asks for one."
        raise statement.source.error(message, statement.model.span)
    record = stored.json(TRIALS_FILE)
    trials = record["trials"]
    columns = {"trial": pa.array(range(1, len(trials) + 1))}
    columns |= {
        name: pa.array(each[name] for each in trials) for name in ("state", "seconds", "best")
    }
    columns[record["metric"]] = pa.array([each["value"] for each in trials], pa.float64())
    for name in dict.fromkeys(name for each in trials for name in each["settings"]):
        columns[name] = _array_of([each["settings"].get(name) for each in trials])
    for number, fault in enumerate((each["error"] for each in trials), 1):
        if fault:
            context.emit(Notice(f"Trial {number} failed. {fault}"))
    return _shown(statement, context, Result(pa.table(columns)), stored)


def _array_of(values: list[Any]) -> pa.Array:
    """Lists, and values of several types, are given as text."""
    kinds = {type(each) for each in values if each is not None}
    if kinds and (kinds <= {int, float} or kinds in ({str}, {bool})):
        return pa.array(values)
    return pa.array([None if each is None else json.dumps(each) for each in values], pa.string())


def _shown(
    statement: Any, context: Context, result: Result, stored: StoredModel | None = None
) -> Result:
    if statement.into is None:
        return result
    context.table_columns(statement.source, statement.into)
    verb = type(statement).__name__.removeprefix("Show").upper()
    with scratch_folder() as folder:
        stage = staged(result.arrow(), folder / "shown.parquet")
        return context.write(statement.into, [stage], stored, Write(verb=verb))


def alter_model(statement: syntax.AlterModel, context: Context) -> Result:
    ref, alias = model_ref(statement.source, statement.model), parse_alias(statement.alias.text)
    with at(statement.source, statement.model):
        store = context.store(ref)
        version, aliases = store.resolve(ref), store.aliases(ref.name)
    if not statement.drop:
        aliases.point(alias, version)
        return Result(message=f"{ref.name}@{alias} is now version {version}.")
    target = aliases.current().get(alias)
    is_its_own = target is not None and (ref.is_bare or target == version)
    if not (is_its_own and aliases.move(alias, None, expected=target)):
        raise statement.source.error(f"{ref} has no alias {alias}.", statement.alias.span)
    return Result(message=f"Dropped the alias {alias} of {ref.name}@{target}.")


def drop_model(statement: syntax.DropModel, context: Context) -> Result:
    ref = model_ref(statement.source, statement.model)
    with at(statement.source, statement.model):
        try:
            dropped = context.store(ref).drop(
                ref, statement.cascade, lambda text: context.emit(Notice(text, warning=True))
            )
        except MissingModelError:
            if not statement.if_exists:
                raise
            return Result(message=f"There is no {ref} to drop.")
    return Result(message=f"Dropped {count_of(len(dropped), 'version')} of {ref.name}.")


def _versions(rows: list[dict[str, Any]]) -> Result:
    result = Result.of(rows, _VERSION_TYPES)
    result.main_columns = len(_VERSION_TYPES)  # Models of many kinds have many metrics among them.
    return result


def _rows(
    store: ModelStore, name: str, versions: list[int], context: Context
) -> list[dict[str, Any]]:
    aliases, rows = {}, []
    try:
        aliases = store.aliases(name).current()
    except DamagedError as error:
        context.emit(Notice(str(error), warning=True))
    for version in versions:
        names = ", ".join(alias for alias, target in aliases.items() if target == version)
        row: dict[str, Any] = {"model": name, "version": version, "aliases": names}
        try:
            metadata = store.open_version(name, version).metadata
            row |= {"type": metadata.type, "created": metadata.created, **metadata.metrics}
        except MissingModelError:  # Dropped since it was listed
            continue
        except Error as error:  # One unreadable version must not hide the others.
            context.emit(Notice(str(error), warning=True))
        rows.append(row)
    return rows
