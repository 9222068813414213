"""For FORGET: decides which of the query's columns identify users in each version of a model.

A model that was trained with columns FOR user says what its user id is. For any other model, the
query's column names say which features to erase.
"""

import ast
from collections.abc import Sequence
from contextlib import suppress

from sqlrec_runtime.errors import Error, listing, suggest
from sqlrec_runtime.spec.lists.event_columns import ranker_ids
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames

Binding = dict[str, str]  # Maps a model's columns, in the model's order, to the query's columns


class UserColumns:
    """Binds the query's columns to each version separately, since versions may differ in theirs."""

    def __init__(self, query_columns: Sequence[str], models: Sequence[ModelMetadata]) -> None:
        """Raises unless the query names the users of every one of `models` that has users."""
        self._query = ColumnNames(query_columns)
        # The id columns of the versions that have an id FOR user. Other versions are searched for
        # features of the same names.
        self._ids: Binding = {}
        for model in models:
            if ids := user_id_of(model):
                self._ids |= self._bound_id(model, ids)
        if models and not self._ids:
            self._require_known_columns(models)

    def of(self, model: ModelMetadata) -> Binding:
        """Returns the version's binding, which is empty if it has no column for these users."""
        if ids := user_id_of(model):
            return self._bound_id(model, ids)
        by_own_names = {name: name for name in self._query.names}
        return _among_features(self._ids, model) or _among_features(by_own_names, model)

    def _bound_id(self, model: ModelMetadata, ids: list[str]) -> Binding:
        """Binds the id columns by name. A query's only column may also have an unrelated name."""
        matches = {name: self._query.find(name) for name in ids}
        if all(matches.values()):
            return {name: str(match) for name, match in matches.items()}
        if len(ids) == len(self._query.names) == 1:
            (query_column,) = self._query.names
            if not ColumnNames(_all_columns(model)).find(query_column):
                return {ids[0]: query_column}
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
    """Returns the columns that together identify a user, or [] if the model does not say."""
    if model.events is not None:
        return model.events.user
    # Without stored events, nothing tells the id from other columns FOR user, such as a country.
    # So the id is known only if there is just one such column.
    columns = event_columns(model)
    if columns is None:
        sides = _ranker_sides(model.program)
        if sides:
            with suppress(Error):
                columns = ranker_ids(model.features, sides)
    return columns.user if columns is not None and len(columns.user) == 1 else []


def _among_features(named: Binding, model: ModelMetadata) -> Binding:
    """Returns the part of a binding whose columns the model has as features."""
    names = ColumnNames(named)
    binding = {}
    for column in model.columns:
        if name := names.find(column):
            binding[column] = named[name]
    return binding


def _ranker_sides(program: str) -> dict[str, list[str]]:
    """Reads a ranker's columns FOR user and FOR item from its program, which alone records them.

    They are the argument `sides` of a training with train.negatives. Any other program gives {}.
    """
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(program)):
            if isinstance(node, ast.keyword) and node.arg == "sides":
                return dict(ast.literal_eval(node.value))
    return {}


def _all_columns(model: ModelMetadata) -> list[str]:
    describing = model.events.describing if model.events else []
    return list(dict.fromkeys([*model.columns, *model.label.columns, *describing]))
