"""Decides which of a query's columns name the users of each version."""

import ast
from collections.abc import Sequence
from contextlib import suppress

from sqlrec_runtime.errors import Error, listing, suggest
from sqlrec_runtime.spec.lists.event_columns import ranker_ids
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames

Binding = dict[str, str]  # By a column of the model, in the model's order: the query's column


class UserColumns:
    """A model's versions may differ in their columns, so each is bound by itself."""

    def __init__(self, query_columns: Sequence[str], models: Sequence[ModelMetadata]) -> None:
        """Raises unless the query names the users of every one of `models` that has users."""
        self._query = ColumnNames(query_columns)
        # What the versions with an id FOR user call their users. That holds for the others too.
        self._ids: Binding = {}
        for model in models:
            if ids := user_id_of(model):
                self._ids |= self._bound_id(model, ids)
        if models and not self._ids:
            self._require_known_columns(models)

    def of(self, model: ModelMetadata) -> Binding:
        """Empty for a version that has no column for these users."""
        if ids := user_id_of(model):
            return self._bound_id(model, ids)
        by_own_names = {name: name for name in self._query.names}
        return _among_features(self._ids, model) or _among_features(by_own_names, model)

    def _bound_id(self, model: ModelMetadata, ids: list[str]) -> Binding:
        found = {name: self._query.find(name) for name in ids}
        if all(found.values()):
            return {name: str(match) for name, match in found.items()}
        if len(ids) == len(self._query.names) == 1:
            (given,) = self._query.names
            if not ColumnNames(_all_columns(model)).find(given):
                return {ids[0]: given}
        raise Error(
            f"{model.title} knows a user by {listing(ids)}, and the query has "
            f"{listing(self._query.names)}. Select the users' ids as {listing(ids)}."
        )

    def _require_known_columns(self, models: Sequence[ModelMetadata]) -> None:
        known = list(dict.fromkeys(name for model in models for name in model.columns))
        folded = {name.casefold() for name in known}
        for name in self._query.names:
            if name.casefold() not in folded:
                raise Error(
                    f"{models[0].name} has no id FOR user, so the query's columns say which of its "
                    f"features to erase, and it has no feature {name}.{suggest(name, known)}"
                )


def user_id_of(model: ModelMetadata) -> list[str]:
    """The columns that together tell one user from another, or none if the model does not say."""
    if model.events is not None:
        return model.events.user
    # Without a log, nothing tells the id from the other columns FOR user, such as a country.
    columns = event_columns(model)
    if columns is None and (sides := _ranker_sides(model.program)):
        with suppress(Error):
            columns = ranker_ids(model.features, sides)
    return columns.user if columns is not None and len(columns.user) == 1 else []


def _among_features(named: Binding, model: ModelMetadata) -> Binding:
    names = ColumnNames(named)
    return {each: named[name] for each in model.columns if (name := names.find(each))}


def _ranker_sides(program: str) -> dict[str, list[str]]:
    """Only its program records a ranker's columns FOR user and FOR item."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(program)):
            if isinstance(node, ast.keyword) and node.arg == "sides":
                return dict(ast.literal_eval(node.value))
    return {}


def _all_columns(model: ModelMetadata) -> list[str]:
    describing = model.events.describing if model.events else []
    return list(dict.fromkeys([*model.columns, *model.label.columns, *describing]))
