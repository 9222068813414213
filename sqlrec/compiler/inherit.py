"""The features and the label of a warm start, whose statement must agree with the old model."""

import re
from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.positive_class import continued_positive
from sqlrec.language import syntax
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import (
    DEFAULT_GROUP,
    Categorical,
    Feature,
    Label,
    LabelValue,
    Number,
    as_one,
    columns_of,
)
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.lists.event_options import RatingOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.label_values import class_key
from sqlrec_runtime.store.store import StoredModel


def inherited_features(base: StoredModel, asked: list[Feature]) -> list[Feature]:
    """The model's own features, with any options that COLUMN sets anew."""
    features = list(base.metadata.features)
    for wanted in asked:
        places = [i for i, each in enumerate(features) if _declared(each) == _declared(wanted)]
        if not places:
            rows = [
                row for row in base.metadata.summary if row.column.lower() == wanted.column.lower()
            ]
            has = f"has no column {wanted.column}"
            if rows:
                has = f"has {wanted.column} as a {rows[0].kind}" + (
                    f" of dim {rows[0].dim}" if rows[0].dim else ""
                )
            raise Error(
                f"{base} {has}, and a warm start cannot change that. Leave the COLUMN entry out, "
                "or train without USING."
            )
        old = features[places[0]]
        if isinstance(old, Categorical) and isinstance(wanted, Categorical):
            features[places[0]] = replace(old, options=old.options | wanted.options)
    return features


def columns_left_out(
    base: StoredModel, binding: Binding, settings: TrainSettings, emit: Listener
) -> list[str]:
    """The selected columns that the model had left out too. Any other that it lacks is refused."""
    features = base.metadata.features
    groups: dict[str, set[str]] = {}
    for feature in features:
        for name in columns_of([feature]):
            groups.setdefault(name.lower(), set()).add(feature.group)
    left_out = []
    new = []
    for column, request in binding.features:
        is_listed = isinstance(request.selector, syntax.Name)
        if column.lower() in groups:
            is_for_a_group = (
                request.group in settings.model_type.groups and request.group != DEFAULT_GROUP
            )
            if is_listed and is_for_a_group and request.group not in groups[column.lower()]:
                raise Error(
                    f"{base} does not have {column} FOR {request.group}, and a warm start cannot "
                    "change that. Leave the COLUMN entry out, or train without USING."
                )
        elif not is_listed and _was_left_out(base, column):
            left_out.append(column)
        else:
            new.append(column)
    if new:
        raise Error(
            f"{base} has no {listing(new)}, and a warm start cannot add columns. To learn from "
            "them, train without USING. To leave them out, name them in train.ignore."
        )
    _check_weight(base, left_out, settings, emit)
    return left_out


def _check_weight(
    base: StoredModel, left_out: list[str], settings: TrainSettings, emit: Listener
) -> None:
    """The weight does not carry over, and a query that still selects it may be meant either way."""
    options = base.metadata.options
    weight = options.get("train.weight") or options.get("model.weight_column")
    if not weight or settings.weight_column:
        return
    if weight.lower() in map(str.lower, left_out):
        raise Error(
            f"{base} weighed its rows by {weight}. To go on doing so, add train.weight = {weight}. "
            "To count each row once, name it in train.ignore."
        )
    emit(
        Notice(
            f"{base} weighed its rows by {weight}, but each new row counts once. To weigh them, "
            f"select {weight} and add train.weight = {weight}."
        )
    )


def _was_left_out(base: StoredModel, column: str) -> bool:
    if (unused := base.metadata.unused_columns) is not None:
        return column.lower() in map(str.lower, unused)
    # An older model recorded none. It left out what its options name, or what no FOR group lists.
    if len({each.group for each in base.metadata.features} - {DEFAULT_GROUP}) > 1:
        return True
    name = rf"(?<!\w){re.escape(column)}(?!\w)"
    return re.search(name, base.metadata.statement, re.IGNORECASE) is not None


def inherited_label(base: StoredModel, columns: list[str], settings: TrainSettings) -> Label:
    if len(columns) != len(base.metadata.label.columns):
        names = base.metadata.label.column or "none"
        raise Error(f"The labels of {base} are: {names}. A warm start keeps them.")
    _check_classes(base, settings)
    label = base.metadata.labels[0]
    if settings.group(RatingOptions).min_label not in (None, label.at_least):
        message = f"A warm start keeps which rows {base} took as liked. Leave train.min_label out."
        raise OptionError("train.min_label", message)
    size = settings.task.label_dimension
    if size is not None and (label.task, label.size) != ("regression", size):
        message = f"A warm start keeps the label of {base}. Leave model.label_dimension out."
        raise OptionError("model.label_dimension", message)
    stated = settings.train.positive_label
    if stated is None and settings.task.label_vocabulary:
        stated = settings.task.label_vocabulary[-1]
    return as_one(
        [
            replace(continued_positive(each, stated), column=name)
            for each, name in zip(base.metadata.labels, columns or [""], strict=True)
        ]
    )


def _check_classes(base: StoredModel, settings: TrainSettings) -> None:
    """Refuses an option that asks for other classes than the model's, or for another positive one."""
    labels = base.metadata.labels
    task = settings.task
    classes = labels[0].classes
    stated = settings.train.positive_label
    vocabulary = [_folded(each) for each in task.label_vocabulary or classes]
    differs = {
        "model.n_classes": task.n_classes not in (None, len(classes)),
        "model.label_vocabulary": sorted(vocabulary) != sorted(map(_folded, classes)),
    }
    if stated is not None:
        with_that_class = [each for each in labels if _folded(stated) in map(_folded, each.classes)]
        differs["train.positive_label"] = not with_that_class or any(
            [_folded(stated)] != list(map(_folded, each.classes[1:])) for each in with_that_class
        )
    elif len(classes) == 2:  # The vocabulary's second class is the positive one.
        differs["model.label_vocabulary"] |= vocabulary[-1] != _folded(classes[1])
    for option in filter(differs.get, differs):
        message = (
            f"The classes of {base} are {classes}, and a warm start keeps them and their order. "
            f"Leave {option} out, or train without USING."
        )
        raise OptionError(option, message)


def _folded(value: LabelValue) -> str:
    return class_key(value).lower()


def _declared(feature: Feature) -> tuple[object, ...]:
    """What a statement decides about a feature. The rest follows the day's data."""
    if isinstance(feature, Number):
        return feature.column.lower(), feature.group, feature.size
    stated = [getattr(feature, name, None) for name in ("dim", "combiner", "share")]
    category = [
        getattr(feature.category, name, None) for name in ("buckets", "count", "boundaries")
    ]
    kinds = feature.type, feature.category.type, bool(getattr(feature, "length", None))
    return feature.column.lower(), feature.group, *kinds, *stated, *category
