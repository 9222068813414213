"""Words the note in which TO TRAIN tells the user how it understood the label."""

import re

from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.columns import Label, spelled
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.settings import TrainSettings

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def describe_label(label: Label, settings: TrainSettings) -> str:
    """Returns a sentence or two about the task and the classes, with advice where it may help."""
    if label.task == "several":
        return " ".join(describe_label(part, settings) for part in label.parts)
    if count := settings.negatives.negatives:
        source = settings.negatives.negatives_from
        how = f"among the candidates of {source}" if source else "by popularity"
        return f"Each positive row gets up to {count} negatives, drawn {how}."
    if label.task == "retrieval":
        rows = "Each row"
        if label.at_least is not None:
            rows += f" whose {label.column} is {label.at_least:g} or more"
        elif label.column:
            rows += f" whose {label.column} is {spelled(label.classes[1])}"
        return f"{rows} is {settings.model_type.describe_positive(label)}"
    if label.task == "clusters":
        return f"Each row goes into one of {label.outputs:,} clusters, numbered from 0."
    if label.task == "outliers":
        return "Each row is judged usual (1) or an outlier (-1)."
    if label.size > 1:
        return f"The label {label.column} is {label.size} numbers to predict (regression)."
    if label.task == "regression" and settings.ranks:
        return f"The label {label.column} is the relevance to rank by."
    if label.task == "regression":
        return f"The label {label.column} is a number to predict (regression)."
    if label.task == "binary":
        positive = spelled(label.classes[1])
        text = f"The label {label.column} is binary; the positive class is {positive}."
        if label.positive_by == "guess":
            text += " That is a guess: to rank items with this model, set train.positive_label."
        return text
    text = f"The label {label.column} has {len(label.classes):,} classes: "
    text += f"{listing(map(spelled, label.classes))}."
    are_numbers = all(_NUMBER.fullmatch(str(value)) for value in label.classes)
    policy = column_policy(settings)
    if are_numbers and not (policy.purpose or policy.class_count):
        text += " To predict it as a number instead, cast it to DOUBLE."
    if any(not str(value).strip() for value in label.classes):
        text += " Blank text is a class too: to skip those rows, make it NULL."
    return text
