"""Decides which class of a binary label is the positive one.

The positive class is the second of `Label.classes`. `Label.positive_by` records how it is known: an
"option" stated it, the "values" make it evident (as yes and no do), or it is a "guess".
"""

from dataclasses import replace

from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.columns import Label, LabelValue, PositiveBy, as_one, spelled
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.label_values import (
    are_numbers,
    class_key,
    class_named,
    evident_positive,
    guessed_positive,
    require_known_positive,
)


def binary_label(
    column: str, classes: list[LabelValue], counts: dict[LabelValue, int], settings: TrainSettings
) -> Label:
    """Returns a binary label with its default positive class, before train.positive_label applies."""
    label = Label(column, "binary", classes)
    if settings.task.label_vocabulary:
        return _with_positive(label, classes[1], "option")
    if (positive := evident_positive(classes)) is not None:
        return _with_positive(label, positive, "values")
    return _with_positive(label, guessed_positive(counts), "guess")


def with_stated_positive(labels: list[Label], stated: LabelValue | None) -> list[Label]:
    """Applies train.positive_label to each binary label that has that class."""
    if stated is None:
        return labels
    binary = [label for label in labels if label.task == "binary"]
    if not binary:
        message = f"train.positive_label needs a label with two classes, and {labels[0].column} is not one."
        raise OptionError("train.positive_label", message, in_value=False)
    changed = {
        label.column: _with_positive(label, positive, "option")
        for label in binary
        if (positive := class_named(label.classes, stated)) is not None
    }
    if not changed:
        classes_text = listing(
            f"{label.column} holds {' and '.join(map(spelled, label.classes))}" for label in binary
        )
        raise OptionError("train.positive_label", f"{classes_text}, not {spelled(stated)}.")
    return [changed.get(label.column, label) for label in labels]


def with_earlier_positives(label: Label, earlier: list[Label]) -> Label:
    """Keeps the positive class of the previous version's labels, `earlier`.

    A guess depends on the classes' counts, so new rows could otherwise flip it.
    """
    return as_one([_with_earlier_positive(part, earlier) for part in label.parts])


def with_updated_positive_by(label: Label, stated: LabelValue | None) -> Label:
    """Returns a warm start's label, with `positive_by` brought up to date.

    `stated` is the positive class that this statement names, if any. A model of format 1 or 2 did
    not record whether it had guessed, so that is worked out again here.
    """
    if not _is_two_classes(label):
        return label
    if stated is not None and class_named(label.classes, stated) == label.classes[1]:
        return replace(label, positive_by="option")
    is_text = isinstance(label.classes[1], str)
    if is_text and label.positive_by == "values":
        is_evident = evident_positive(label.classes) == label.classes[1]
        return label if is_evident else replace(label, positive_by="guess")
    return label


def require_known_positive_rows(label: Label, settings: TrainSettings) -> None:
    """Refuses a guessed positive class for a model that learns from the positive rows alone."""
    if column_policy(settings).has_only_positives:
        require_known_positive(label, "choose the rows to learn from", "Add")


def _with_earlier_positive(label: Label, earlier: list[Label]) -> Label:
    if label.task != "binary" or label.positive_by == "option" or are_numbers(label.classes):
        return label
    for old in earlier:
        has_same_classes = set(map(class_key, old.classes)) == set(map(class_key, label.classes))
        if old.column.lower() != label.column.lower() or not has_same_classes:
            continue
        positive = class_named(label.classes, old.classes[1])
        assert positive is not None
        reordered = _with_positive(label, positive, old.positive_by)
        return with_updated_positive_by(reordered, stated=None)
    return label


def _is_two_classes(label: Label) -> bool:
    return label.task in ("binary", "retrieval") and len(label.classes) == 2


def _with_positive(label: Label, positive: LabelValue, known_by: PositiveBy) -> Label:
    # False sorts before True, so the positive class comes last.
    classes = sorted(label.classes, key=lambda value: value == positive)
    return replace(label, classes=classes, positive_by=known_by)
