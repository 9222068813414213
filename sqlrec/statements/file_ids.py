"""The columns that a statement takes for ids, which must come from a file as they are written."""

import pyarrow as pa

from sqlrec.compiler.columns import Request
from sqlrec.compiler.training import check_train
from sqlrec.files.names import names_amounts
from sqlrec.language import syntax
from sqlrec_runtime.data.values import is_list, is_text
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.spec.columns import Categorical, Ids
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.store import StoredModel


def id_columns(statement: syntax.Statement, models: list[StoredModel]) -> set[str]:
    """`models` are those that the statement has opened."""
    names = {name for model in models for name in _text_ids_of(model)}
    if isinstance(statement, syntax.Train):
        names |= _users_and_items(statement)
    return names


def _users_and_items(statement: syntax.Train) -> set[str]:
    checked = check_train(statement)
    names = set()
    for side in ("user", "item"):
        requests = [each for each in checked.requests if each.group == side]
        for place, request in enumerate(requests):
            if not isinstance(request.selector, syntax.Name):
                continue
            is_events_id = place == 0 and checked.settings.model_type.learns_from_events
            if is_events_id or _is_id_of_its_side(request, is_alone=len(requests) == 1):
                names.add(request.column)
    return names


def _is_id_of_its_side(request: Request, is_alone: bool) -> bool:
    if request.uses("DENSE", "BUCKET", "CROSS") or names_amounts(request.column):
        return False
    return is_alone or bool(request.functions)


def _text_ids_of(model: StoredModel) -> set[str]:
    """The columns whose ids were text in training."""
    categories = [
        each.category for each in model.metadata.features if isinstance(each, Categorical)
    ]
    parts = [part for category in categories for part in getattr(category, "parts", [category])]
    ids = {part.column for part in parts if isinstance(part, Ids)}
    fields = [field for table in _training_values(model) for field in table.schema]
    return {field.name for field in fields if field.name in ids and _holds_text(field.type)}


def _training_values(model: StoredModel) -> list[pa.Table]:
    """A model of rows keeps typical ones, and a model of events keeps its users and items."""
    if model.files("background.arrow"):
        return [load_background(model)]
    files = [*model.files("events/users.arrow"), *model.files("events/items.arrow")]
    return [map_table(model, file) for file in files]


def _holds_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or is_list(kind):
        return _holds_text(kind.value_type)
    return is_text(kind)
