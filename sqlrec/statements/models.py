"""SHOW, ALTER MODEL and DROP MODEL, which need the store alone."""

from typing import Any

import pyarrow as pa

from sqlrec.compiler.check import model_ref
from sqlrec.compiler.options import at
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.references import parse_alias
from sqlrec_runtime.store.store import MissingModelError, ModelStore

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


def show_models(_: syntax.ShowModels, context: Context) -> Result:
    store = context.store()
    newest = [(name, store.versions(name)[-1:]) for name in store.names()]
    return Result.of(
        [row for each in newest for row in _rows(store, *each, context)], _VERSION_TYPES
    )


def show_versions(statement: syntax.ShowVersions, context: Context) -> Result:
    ref = model_ref(statement.source, statement.model)
    with at(statement.source, statement.model):
        store = context.store(ref)
        store.resolve(ref)
    return Result.of(_rows(store, ref.name, store.versions(ref.name), context), _VERSION_TYPES)


def show_train(statement: syntax.ShowTrain, context: Context) -> Result:
    stored = context.open_model(statement.source, statement.model)
    row = {"Model": stored.name, "Train Statement": stored.metadata.statement}
    return Result.of([row], dict.fromkeys(row, pa.string()))


def show_features(statement: syntax.ShowFeatures, context: Context) -> Result:
    summary = context.open_model(statement.source, statement.model).metadata.summary
    return Result.of([row.model_dump() for row in summary], _FEATURE_TYPES)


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
