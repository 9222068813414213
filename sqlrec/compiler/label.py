"""Chooses a training's task and classes from the values of its label.

The task is binary, multiclass, regression, or retrieval, where the model learns from positive rows
alone. The model's column policy and the options can decide it. Otherwise the data does.
"""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from sqlrec.compiler.positive_class import binary_label, with_stated_positive
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Label, LabelValue, as_one, spelled
from sqlrec_runtime.spec.lists.event_options import RatingOptions
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.shared import MAX_CLASSES
from sqlrec_runtime.spec.values.label_values import class_key, class_named

_MAX_INTEGER_CLASSES = 20  # By default, a label with more distinct integers is a regression.


def derive_labels(profiler: Profiler, columns: list[str], settings: TrainSettings) -> Label:
    """Returns the label for the columns after LABEL. Several columns become its parts.

    Raises an Error if the columns do not suit the model or its options.
    """
    if not columns:
        _refuse_options_of_a_label(settings)
    policy = column_policy(settings)
    if policy.own_label is not None:
        return policy.own_label
    stated = settings.train.positive_label
    if not policy.has_only_positives or (columns and policy.purpose == "regressor"):
        labels = [_derive_label(profiler, column, settings) for column in columns]
        if len(labels) > 1 and any(label.size > 1 for label in labels):
            raise OptionError(
                "model.label_dimension", "Each of several labels is one number.", in_value=False
            )
        return as_one(with_stated_positive(labels, stated))
    # From here on, the model learns from positive rows alone. Without LABEL, all are positive.
    if not columns:
        return Label("", "retrieval")
    if (min_label := settings.group(RatingOptions).min_label) is not None:
        return _rating_label(profiler, columns[0], min_label, stated)
    # A few values are enough to see whether the label is 1 in every row.
    values = [value for value, _ in profiler.value_counts(columns[0], limit=3)]
    if values == [1] and (stated is None or class_key(stated) == "1"):
        # The negative class is the 0 of the same type, such as False or 0.0.
        return Label(columns[0], "retrieval", [type(values[0])(0), values[0]])
    if (label := _derive_label(profiler, columns[0], settings)).task != "binary":
        takes_ratings = not settings.negatives.negatives
        fix = "For ratings, set train.min_label, or" if takes_ratings else "Or"
        raise Error(
            f"{settings.model_type.name} learns from positive rows, so {columns[0]} must be binary. "
            f"{fix} leave LABEL out."
        )
    (label,) = with_stated_positive([label], stated)
    return replace(label, task="retrieval")


def _rating_label(
    profiler: Profiler, column: str, least: float, stated: LabelValue | None
) -> Label:
    """Returns a label by which the rows whose rating is at least `least` are positive."""
    option = "train.min_label"
    if stated is not None:
        raise OptionError(
            option, f"Give {option} or train.positive_label, not both.", in_value=False
        )
    profile = profiler.describe(column)
    if profile.is_list or profile.kind not in (Kind.INTEGER, Kind.FLOAT):
        message = f"{option} needs a label of numbers, and {column} is {profile.type}. Cast it."
        raise OptionError(option, message, in_value=False)
    (highest,) = profiler.query_row(
        f"SELECT max(cell)::DOUBLE FROM ({profiler.cells_sql(profile)})"
    )
    if highest is None or highest < least:
        raise OptionError(option, f"No {column} is {least:g} or more. Lower {option}.")
    return Label(column, "retrieval", at_least=least)


def _refuse_options_of_a_label(settings: TrainSettings) -> None:
    """Raises an error for any option that describes a label, in a statement that has none."""
    values = {
        "train.positive_label": settings.train.positive_label,
        "train.min_label": settings.group(RatingOptions).min_label,
        "model.label_vocabulary": settings.task.label_vocabulary,
        "model.label_dimension": settings.task.label_dimension,
    }
    for option, value in values.items():
        if value is not None:
            own_label = column_policy(settings).own_label
            fix = "Leave it out." if own_label else "Add LABEL, or leave it out."
            message = f"{option} describes a label, and this statement has none. {fix}"
            raise OptionError(option, message, in_value=False)


def _derive_label(profiler: Profiler, column: str, settings: TrainSettings) -> Label:
    label = _from_values(profiler, column, settings)
    if settings.loss is not None and label.task not in LOSSES[settings.loss].tasks:
        raise OptionError(
            "model.loss", f"{settings.loss} does not suit the {label.task} label {column}."
        )
    return label


def _from_values(profiler: Profiler, column: str, settings: TrainSettings) -> Label:
    profile = profiler.describe(column)
    if (size := settings.task.label_dimension) is not None:
        return _vector_label(profile, size, settings)
    if profile.is_list or profile.kind in (Kind.MOMENT, Kind.TIME, Kind.OTHER):
        hint = " For several numbers, set model.label_dimension." if profile.is_list else ""
        raise Error(
            f"The label {column} is {profile.type}. It must be a number, text or boolean.{hint}"
        )
    counts = _merge_spellings(
        {_without_decimal(value): n for value, n in profiler.value_counts(column, MAX_CLASSES + 1)}
    )
    if not counts:
        raise Error(f"The label {column} is NULL in every row. Check the query's joins.")
    if len(counts) == 1:
        raise Error(
            f"The label {column} has only one class or value, {spelled(next(iter(counts)))}, so "
            "there is nothing to learn. Select rows of the other outcomes too."
        )
    classes = _classes(column, profile.kind, counts, settings)
    if classes is None:
        return Label(column, "regression")
    if len(classes) > 2:
        return Label(column, "multiclass", classes)
    return binary_label(column, classes, counts, settings)


def _merge_spellings(counts: dict[LabelValue, int]) -> dict[LabelValue, int]:
    """Adds up the counts of spellings of one class, such as Yes and yes, under the commonest."""
    spellings: dict[str, list[LabelValue]] = {}
    for value in counts:
        spellings.setdefault(class_key(value), []).append(value)
    return {
        max(variants, key=counts.__getitem__): sum(map(counts.__getitem__, variants))
        for variants in spellings.values()
    }


def _vector_label(profile: Profile, size: int, settings: TrainSettings) -> Label:
    """Returns a label of `size` numbers in each row, as model.label_dimension asks."""
    policy = column_policy(settings)
    if policy.purpose == "classifier" or policy.class_count:
        raise OptionError(
            "model.label_dimension", "model.label_dimension is for regression.", in_value=False
        )
    if size > 1 and not profile.is_list and profile.kind is not Kind.TEXT:
        message = f"{profile.name} is {profile.type}, not a list of {size} numbers."
        raise OptionError("model.label_dimension", message)
    return Label(profile.name, "regression", size=size)


def _without_decimal(value: Any) -> LabelValue:
    return float(value) if isinstance(value, Decimal) else value


def _classes(
    column: str, kind: Kind, counts: dict[LabelValue, int], settings: TrainSettings
) -> list[LabelValue] | None:
    """Returns the label's classes, or None if the task is a regression.

    `counts` has the number of rows with each value. The model's `purpose` is "classifier" or
    "regressor" if it is only one of these, and `class_count` is set if an option gives it.
    """
    values = list(counts)
    class_count = column_policy(settings).class_count
    purpose = column_policy(settings).purpose
    tasks = LOSSES[settings.loss].tasks if settings.loss else ("binary", "multiclass")
    if purpose == "regressor":
        if class_count is not None:
            raise Error("This model predicts a number, so it has no classes to set.")
        if kind is Kind.TEXT:
            raise Error(f"The label {column} is text, and this model predicts a number. Cast it.")
        return None
    implied = "binary" if len(values) == 2 else "multiclass"
    # A loss that does not suit such classes asks for a regression, unless something rules that out.
    if implied not in tasks and not (purpose or class_count or kind is Kind.TEXT):
        return None
    if (vocabulary := settings.task.label_vocabulary) is not None:
        classes = [_value_in_data(values, value) for value in vocabulary]
        if missing := [value for value in values if value not in classes]:
            message = f"{column} also holds {listing(map(spelled, missing))}. List every class."
            raise OptionError("model.label_vocabulary", message)
        if len(set(classes)) != (class_count or len(classes)):
            message = "model.label_vocabulary must list model.n_classes different values."
            raise OptionError("model.label_vocabulary", message)
        if len({isinstance(value, str) for value in classes}) > 1:
            raise OptionError("model.label_vocabulary", f"List values of {column}'s own type.")
        return classes
    if class_count is not None:
        if len(values) == class_count:
            return values
        if kind in (Kind.INTEGER, Kind.FLOAT) and all(
            value in range(class_count) for value in values
        ):
            return [type(values[0])(index) for index in range(class_count)]
        option = "model.n_classes" if settings.task.n_classes else "num_class"
        message = f"{option} is {class_count}, but {column} holds {listing(map(spelled, values))}."
        raise OptionError(option, message)
    has_fractions = any(isinstance(value, float) and not value.is_integer() for value in values)
    if purpose and has_fractions and len(values) > 2:
        raise Error(f"The label {column} holds fractions, not classes. Train a regressor instead.")
    if (purpose or kind is Kind.TEXT) and len(values) > MAX_CLASSES:
        raise Error(f"The label {column} has more than {MAX_CLASSES:,} classes. Is it an id?")
    # Integers count as classes if there are few, and each has two rows or more on average.
    few_integers = len(values) <= min(_MAX_INTEGER_CLASSES, sum(counts.values()) / 2)
    if purpose or len(values) == 2 or kind is Kind.TEXT or (kind is Kind.INTEGER and few_integers):
        return values
    return None


def _value_in_data(values: list[LabelValue], typed: LabelValue) -> LabelValue:
    """Returns the data's spelling of a class that the user typed, or `typed` if no row has it."""
    held = class_named(values, typed)
    return typed if held is None else held
