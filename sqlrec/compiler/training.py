"""Checks that TO TRAIN's model, options and clauses fit together, before any query runs.

A warm start continues the model after USING, and inherits from it what the statement leaves out. A
cold start has no USING.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlrec.compiler.columns import Request, read_requests
from sqlrec.compiler.options import at, blamed_on, model_ref, option_values
from sqlrec.language import syntax
from sqlrec.language.splitter import may_be_query
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.reading import read_settings
from sqlrec_runtime.spec.models.search_policy import implied_space
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.store.references import ModelRef

# With train.negatives, these may follow COLUMN … FOR in any model.
_GROUPS_OF_NEGATIVES = ("user", "item", "time")


@dataclass(frozen=True)
class CheckedTrain:
    """What the check of a TO TRAIN statement has read from it."""

    settings: TrainSettings
    values: dict[str, Any]  # The options that `settings` was read from, by name
    into: ModelRef
    requests: list[Request]  # The entries of the COLUMN clauses


def check_train(statement: syntax.Training) -> CheckedTrain:
    """Reads and checks the statement's options and clauses. It needs no database and no store."""
    source = statement.source
    with at(source, statement.model_type, statement.options):
        settings, values = _read_options(statement)
    sides = _GROUPS_OF_NEGATIVES if settings.negatives.negatives else ()
    groups = list(dict.fromkeys([*settings.model_type.clause_groups, *sides]))
    requests = read_requests(source, statement.columns, groups)
    if settings.negatives.negatives:
        _check_negatives(statement, settings, requests)
    into = model_ref(source, statement.into)
    if not into.is_bare:
        message = "INTO takes a name without @: each training adds the next version."
        raise source.error(message, statement.into.span)
    checked = CheckedTrain(settings, values, into, requests)
    if statement.warm_start is None:
        check_columns_of_cold_start(statement, checked)
    elif settings.model_type.starts_warm:
        model_ref(source, statement.warm_start)
    else:
        name = settings.model_type.name
        message = f"{name} is fitted anew on all its rows each time. Leave USING out."
        raise source.error(message, statement.warm_start.span)
    _check_labels(statement, settings)
    return checked


def missing_label(statement: syntax.Training, model: ModelType) -> Error:
    message = f"{model.name} needs a label. Add LABEL and its column before INTO."
    return statement.source.error(message, statement.into.span)


def _read_options(statement: syntax.Training) -> tuple[TrainSettings, dict[str, Any]]:
    """Returns the validated settings, and the options from which they were read."""
    model = find_model(statement.model_type.text)
    inherits = statement.warm_start is not None
    values = model.with_our_names(option_values(statement.source, statement.options))
    if values.get("validation.select") == "":  # SQLFlow's way to say none
        del values["validation.select"]
    settings = _read_settings(model, values, inherits)
    if (select := settings.validation.select) is not None and not may_be_query(select):
        message = "validation.select must be a query, such as 'SELECT * FROM held_out'."
        raise OptionError("validation.select", message)
    if both := [name for name in values if name in settings.space]:
        message = f"{both[0]} is both set and searched. Remove one."
        raise OptionError(both[0], message, in_value=False)
    if space := implied_space(settings, values, inherits):
        values |= space
        settings = _read_settings(model, values, inherits)
    model.check_installed()
    if (first_stage := settings.negatives.negatives_from) is not None:
        with blamed_on("train.negatives_from"):
            ModelRef.parse(first_stage)
    return settings, values


def _read_settings(model: ModelType, values: dict[str, Any], inherits: bool) -> TrainSettings:
    """Validates the options. `inherits` is true for a warm start.

    A warm start may set arguments of an optimizer or a loss that it inherits. Those are left out
    here, and checked once the base model is known.
    """
    if inherits:
        with suppress(OptionError):
            return read_settings(model, values)
        # Matches names such as optimizer.beta_1, range.dnn_optimizer.learning_rate and loss.gamma
        argument = re.compile(r"((range|choice)\.)?\w*(optimizer|loss)\.")
        values = {name: value for name, value in values.items() if not argument.match(name)}
    return read_settings(model, values)


def _check_negatives(
    statement: syntax.Training, settings: TrainSettings, requests: list[Request]
) -> None:
    needed = {"item"} if settings.negatives.negatives_from else {"user", "item"}
    if not needed <= {request.group for request in requests}:
        message = (
            "train.negatives needs a role for each column: COLUMN … FOR user COLUMN … FOR item."
        )
        raise statement.source.error(message, statement.model_type.span)
    if len(statement.labels) > 1:
        message = "train.negatives goes with one label, or none."
        raise statement.source.error(message, statement.labels[1].span)


def check_columns_of_cold_start(statement: syntax.Training, checked: CheckedTrain) -> None:
    """Requires the label and the column groups that only a warm start may leave out."""
    settings = checked.settings
    requests = checked.requests
    if not statement.labels and column_policy(settings).needs_label:
        raise missing_label(statement, settings.model_type)
    groups = {request.group for request in requests}
    has_history = any(request.share for request in requests)
    if message := settings.model_type.column_fault(groups, has_history):
        raise statement.source.error(message, statement.model_type.span)


def _check_labels(statement: syntax.Training, settings: TrainSettings) -> None:
    source = statement.source
    labels = statement.labels
    model = settings.model_type
    if labels and column_policy(settings).own_label is not None:
        message = f"{model.name} learns without a label. Put the column in train.ignore instead."
        raise source.error(message, labels[0].span)
    if len({label.text.lower() for label in labels}) < len(labels):
        raise source.error("A label is named twice. Remove one.", labels[-1].span)
    if len(labels) > 1 and not model.takes_several_labels:
        raise source.error(f"{model.name} takes one label. MMoE takes several.", labels[1].span)
