"""Takes the features and the label of a warm start from the model that it continues.

A warm start is TO TRAIN … USING, and `base` is the stored version after USING. Its weights fit only
its own features and classes, so a statement that asks for others is refused.
"""

import re
from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.positive_class import with_updated_positive_by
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
from sqlrec_runtime.store.stored import StoredModel


def inherited_features(base: StoredModel, asked: list[Feature]) -> list[Feature]:
    """Returns the base's features, with any options that this statement's COLUMN sets anew.

    `asked` are the features that COLUMN describes. Each must match one of the base's.

    Raises an Error if COLUMN describes a feature otherwise than the base model has it.
    """
    features = list(base.metadata.features)
    for requested in asked:
        properties = _stated_properties(requested)
        matches = [
            i for i, feature in enumerate(features) if _stated_properties(feature) == properties
        ]
        if not matches:
            raise Error(
                f"{base} {_how_base_has(base, requested.column)}, and a warm start cannot change "
                "that. Leave the COLUMN entry out, or train without USING."
            )
        old = features[matches[0]]
        if isinstance(old, Categorical) and isinstance(requested, Categorical):
            features[matches[0]] = replace(old, options=old.options | requested.options)
    return features


def _how_base_has(base: StoredModel, column: str) -> str:
    """Words how the base reads a column, as a part of an error message."""
    for row in base.metadata.summary:
        if row.column.lower() == column.lower():
            dim = f" of dim {row.dim}" if row.dim else ""
            return f"has {column} as a {row.kind}{dim}"
    return f"has no column {column}"


def columns_left_out(
    base: StoredModel, binding: Binding, settings: TrainSettings, emit: Listener
) -> list[str]:
    """Returns the selected columns that the base had left out too.

    A new column is refused, and so is one that is listed FOR another group than in the base.
    """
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
    """Tells the user if the base had weighted rows and this statement names no weight.

    train.weight does not carry over. A query that still selects the weight's column may be meant
    either way, so that is an error.
    """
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
    """Whether the base's query had this column, and the base did not learn from it."""
    if (unused := base.metadata.unused_columns) is not None:
        return column.lower() in map(str.lower, unused)
    # An older model recorded none. It left out what its options name, or what no FOR group lists.
    if len({feature.group for feature in base.metadata.features} - {DEFAULT_GROUP}) > 1:
        return True
    name = rf"(?<!\w){re.escape(column)}(?!\w)"
    return re.search(name, base.metadata.statement, re.IGNORECASE) is not None


def inherited_label(base: StoredModel, columns: list[str], settings: TrainSettings) -> Label:
    """Returns the base's label under the names `columns`. Refuses options that would change it."""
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
            replace(with_updated_positive_by(part, stated), column=name)
            for part, name in zip(base.metadata.labels, columns or [""], strict=True)
        ]
    )


def _check_classes(base: StoredModel, settings: TrainSettings) -> None:
    """Refuses an option that asks for other classes than the model's, or for another positive one."""
    labels = base.metadata.labels
    task = settings.task
    classes = labels[0].classes
    stated = settings.train.positive_label
    vocabulary = [_class_key_in_lower_case(value) for value in task.label_vocabulary or classes]
    differs = {
        "model.n_classes": task.n_classes not in (None, len(classes)),
        "model.label_vocabulary": sorted(vocabulary)
        != sorted(map(_class_key_in_lower_case, classes)),
    }
    if stated is not None:
        with_that_class = [
            label
            for label in labels
            if _class_key_in_lower_case(stated) in map(_class_key_in_lower_case, label.classes)
        ]
        differs["train.positive_label"] = not with_that_class or any(
            [_class_key_in_lower_case(stated)]
            != list(map(_class_key_in_lower_case, label.classes[1:]))
            for label in with_that_class
        )
    elif len(classes) == 2:  # The vocabulary's second class is the positive one.
        differs["model.label_vocabulary"] |= vocabulary[-1] != _class_key_in_lower_case(classes[1])
    conflicts = [option for option, is_different in differs.items() if is_different]
    if conflicts:
        message = (
            f"The classes of {base} are {classes}, and a warm start keeps them and their order. "
            f"Leave {conflicts[0]} out, or train without USING."
        )
        raise OptionError(conflicts[0], message)


def _class_key_in_lower_case(value: LabelValue) -> str:
    return class_key(value).lower()


def _stated_properties(feature: Feature) -> tuple[object, ...]:
    """Returns the properties of a feature that a statement decides, for comparing features.

    The other properties are derived from the data, so they may differ from day to day.
    """
    if isinstance(feature, Number):
        return feature.column.lower(), feature.group, feature.size
    stated = [getattr(feature, name, None) for name in ("dim", "combiner", "share")]
    category = [
        getattr(feature.category, name, None) for name in ("buckets", "count", "boundaries")
    ]
    kinds = feature.type, feature.category.type, bool(getattr(feature, "length", None))
    return feature.column.lower(), feature.group, *kinds, *stated, *category
