"""Chooses the task and the classes from the label's values."""

import re
from decimal import Decimal
from typing import Any

from sqlrec.compiler.profile import Kind, Profiler
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Label, LabelValue
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.options import MAX_CLASSES
from sqlrec_runtime.spec.settings import TrainSettings

_MAX_INTEGER_CLASSES = 20
_POSITIVE = re.compile(r"1|t(rue)?|y(es)?|pos(itive)?|click(ed)?|liked?|buy|bought")
_NEGATIVE = re.compile(r"0|-1|f(alse)?|neg(ative)?|skip(ped)?|n|none|(no|not|non)([ _-].*)?")


def derive_label(profiler: Profiler, column: str, settings: TrainSettings) -> Label:
    profile = profiler.describe(column)
    if profile.is_list or profile.kind in (Kind.MOMENT, Kind.TIME, Kind.OTHER):
        raise Error(f"The label {column} is {profile.type}. It must be a number, text or boolean.")
    counts = {_plain(value): n for value, n in profiler.value_counts(column, MAX_CLASSES + 1)}
    if not counts:
        raise Error(f"The label {column} is NULL in every row. Check the query's joins.")
    if len(counts) == 1:
        raise Error(
            f"The label {column} has only one class or value, {spelled(next(iter(counts)))}, so "
            "there is nothing to learn. Select rows of the other outcomes too."
        )
    classes = _classes(column, profile.kind, counts, settings)
    if classes is None or len(classes) > 2:
        if settings.train.positive_label is not None:
            message = f"train.positive_label needs a label with two values, and {column} has more."
            raise OptionError("train.positive_label", message, in_value=False)
        return Label(column, "multiclass", classes) if classes else Label(column, "regression")
    positive = _positive(column, classes, counts, settings)
    return Label(column, "binary", sorted(classes, key=lambda value: value == positive))


def describe_label(label: Label) -> str:
    if label.task == "regression":
        return f"The label {label.column} is a number to predict (regression)."
    if label.task == "binary":
        positive = spelled(label.classes[1])
        return f"The label {label.column} is binary; the positive class is {positive}."
    text = f"The label {label.column} has {len(label.classes):,} classes: "
    text += f"{listing(map(spelled, label.classes))}."
    if isinstance(label.classes[0], int):
        text += " To predict it as a number instead, cast it to DOUBLE."
    return text


def spelled(value: LabelValue) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _plain(value: Any) -> LabelValue:
    return float(value) if isinstance(value, Decimal) else value


def _classes(
    column: str, kind: Kind, counts: dict[LabelValue, int], settings: TrainSettings
) -> list[LabelValue] | None:
    """None means regression."""
    values, asked = list(counts), settings.task.n_classes
    if (vocabulary := settings.task.label_vocabulary) is not None:
        classes = [_among(values, value, absent=value) for value in vocabulary]
        if missing := [value for value in values if value not in classes]:
            message = f"{column} also holds {listing(map(spelled, missing))}. List every class."
            raise OptionError("model.label_vocabulary", message)
        if len(set(classes)) != (asked or len(classes)):
            message = "model.label_vocabulary must list model.n_classes different values."
            raise OptionError("model.label_vocabulary", message)
        if len({isinstance(value, str) for value in classes}) > 1:
            raise OptionError("model.label_vocabulary", f"List values of {column}'s own type.")
        return classes
    if asked is not None:
        if len(values) == asked:
            return values
        if kind in (Kind.INTEGER, Kind.FLOAT) and all(value in range(asked) for value in values):
            return [type(values[0])(index) for index in range(asked)]
        message = f"model.n_classes is {asked}, but {column} holds {listing(map(spelled, values))}."
        raise OptionError("model.n_classes", message)
    if kind is Kind.TEXT and len(values) > MAX_CLASSES:
        raise Error(f"The label {column} has more than {MAX_CLASSES:,} classes. Is it an id?")
    few_integers = len(values) <= min(_MAX_INTEGER_CLASSES, sum(counts.values()) / 2)
    if len(values) == 2 or kind is Kind.TEXT or (kind is Kind.INTEGER and few_integers):
        return values
    return None


def _positive(
    column: str, classes: list[LabelValue], counts: dict[LabelValue, int], settings: TrainSettings
) -> LabelValue:
    if (asked := settings.train.positive_label) is not None:
        if (positive := _among(classes, asked, absent=asked)) not in classes:
            message = f"{column} holds {' and '.join(map(spelled, classes))}, not {spelled(asked)}."
            raise OptionError("train.positive_label", message)
        return positive
    if settings.task.label_vocabulary or not isinstance(classes[0], str):
        return classes[1]

    def rank(value: LabelValue) -> tuple[int, int]:
        word = str(value).strip().lower()
        return bool(_POSITIVE.fullmatch(word)) - bool(_NEGATIVE.fullmatch(word)), -counts[value]

    # Words that say neither way leave it to the rarer class, as a click or a sale is.
    return max(reversed(classes), key=rank)


def _among(values: list[LabelValue], typed: LabelValue, absent: LabelValue) -> LabelValue:
    """The label's own value for one that was typed in an option, where 1 may mean '1' or true."""
    if typed in values:
        return values[values.index(typed)]
    return next((v for v in values if spelled(v).strip("'") == spelled(typed).strip("'")), absent)
