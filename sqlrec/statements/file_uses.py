"""Tells the reader of text files how a statement uses each column.

A CSV file has no types. If 007 is an amount it should be read as 7, but if it is an id it must stay
"007". So a column's `Use` is taken from the statement's clauses, and from the types with which its
models were trained.
"""

import re
from contextlib import suppress

import pyarrow as pa

from sqlrec.compiler.columns import Request
from sqlrec.compiler.training import check_train
from sqlrec.files.uses import Use, Uses
from sqlrec.language import syntax
from sqlrec.statements.verb import Verb
from sqlrec_runtime.data.values import is_list, is_text
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.spec.columns import Categorical, Ids, columns_of
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.stored import StoredModel


def column_uses(statement: syntax.Statement, models: list[StoredModel]) -> Uses:
    """Returns the uses of a statement's columns. `models` are those that it has opened.

    A model reads each column as it did in training, which overrides what the statement implies.
    """
    asked = _uses_in_training(statement) if isinstance(statement, syntax.Training) else Uses()
    by_name = dict(asked.by_name)
    if isinstance(statement, Verb):
        by_name |= {name.lower(): use for name, use in statement.file_uses().items()}
    for model in models:
        by_name |= {name.lower(): use for name, use in _uses_by_model(model).items()}
    return Uses(by_name, asked.category_patterns)


def _uses_in_training(statement: syntax.Training) -> Uses:
    """Returns the uses that TO TRAIN's clauses imply. A use of None leaves the type open."""
    checked = check_train(statement)
    entries: list[tuple[syntax.Name | syntax.Star, Use | None]] = []
    for request in checked.requests:
        group_entries = [other for other in checked.requests if other.group == request.group]
        if request.parts:
            entries += [(part.selector, _use_of(part) or Use.CATEGORY) for part in request.parts]
        elif request.group == "time":
            entries.append((request.selector, Use.VALUE))
        elif request.group not in ("user", "item"):
            entries.append((request.selector, _use_of(request)))
        elif request is group_entries[0] and request.group in checked.settings.model_type.id_groups:
            entries.append((request.selector, Use.ID))
        elif len(group_entries) == 1:
            entries.append((request.selector, _use_of_whole_side(request)))
        else:
            entries.append((request.selector, _use_of(request)))

    by_name: dict[str, Use | None] = {}
    patterns = []
    for selector, use in entries:
        if isinstance(selector, syntax.Name):
            name = selector.text.lower()
            # A column that is also listed as a number, or with no function, keeps its type.
            if name not in by_name or use is Use.VALUE or by_name[name] is Use.CATEGORY:
                by_name[name] = use
        if use is Use.CATEGORY:
            patterns += _patterns_in(selector)
    for label in statement.labels:
        by_name.setdefault(label.text.lower(), None)  # No pattern takes a label.
    ordered_by = checked.settings.validation.by
    if ordered_by and by_name.get(ordered_by.lower()) is not Use.ID:
        by_name[ordered_by.lower()] = Use.VALUE
    return Uses(by_name, tuple(patterns))


def _use_of(request: Request) -> Use | None:
    if request.functions == ("DENSE",) or request.uses("BUCKET"):
        return Use.VALUE
    # The ids of these two are whole numbers, or lists of them.
    if request.uses("CATEGORY_ID", "SEQ_CATEGORY_ID") and not request.uses("SPARSE"):
        return Use.CATEGORY if request.delimiter else Use.VALUE
    return Use.CATEGORY if request.functions else None


def _use_of_whole_side(request: Request) -> Use:
    """Returns the use of a column that is the only one FOR user or FOR item."""
    use = _use_of(request)
    if use is None:
        return Use.LIKELY_ID
    return Use.ID if use is Use.CATEGORY else use


def _patterns_in(selector: syntax.Name | syntax.Star) -> list[re.Pattern[str]]:
    """Returns the regular expression that a COLUMN entry may stand for, in a list, or []."""
    if isinstance(selector, syntax.Star):
        return [re.compile(".*")]
    if selector.quoted:
        with suppress(re.error, RecursionError, OverflowError):  # Then it can only be a name.
            return [re.compile(selector.text, re.IGNORECASE)]
    return []


def _uses_by_model(model: StoredModel) -> dict[str, Use]:
    """Returns how a model reads its columns: as text for ids that were text, and else as values."""
    features = model.metadata.features
    ids = set()
    for feature in features:
        if isinstance(feature, Categorical):
            parts = getattr(feature.category, "parts", [feature.category])  # A cross has several.
            ids |= {part.column for part in parts if isinstance(part, Ids)}
    uses = dict.fromkeys(set(columns_of(features)) - ids, Use.VALUE)
    for label in model.metadata.labels:
        if not any(isinstance(value, str) for value in label.classes):
            uses[label.column] = Use.VALUE
    for table in _training_values(model):
        for field in table.schema:
            if field.name in ids:
                uses[field.name] = Use.TEXT if _holds_text(field.type) else Use.VALUE
    return uses


def _training_values(model: StoredModel) -> list[pa.Table]:
    """Returns stored tables that have the types of the training's columns.

    A model of rows stores sample rows, and a model of events stores its users and items.
    """
    if model.files("background.arrow"):
        return [load_background(model)]
    files = [*model.files("events/users.arrow"), *model.files("events/items.arrow")]
    return [map_table(model, file) for file in files]


def _holds_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or is_list(kind):
        return _holds_text(kind.value_type)
    return is_text(kind)
