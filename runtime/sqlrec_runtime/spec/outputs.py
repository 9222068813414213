"""Decides which columns TO PREDICT writes, and by which label TO RECOMMEND ranks items."""

from typing import Literal

from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.label_values import require_known_positive
from sqlrec_runtime.spec.values.names import ColumnNames

Output = Literal["value", "probability", "class"]


def outputs_of(
    model: ModelType,
    metadata: ModelMetadata,
    asked: Literal["probability", "class"] | None,
    column: str,
) -> dict[str, Output]:
    """Maps the name of each column that TO PREDICT writes to what that column holds.

    `asked` is predict.output, and `column` is the name in the statement. A model with several
    labels writes `<column>_<label>` for each.

    Raises an OptionError if predict.output is set for a model that has no classes.
    """
    labels = metadata.labels
    if asked and not any(label.task in ("binary", "multiclass") for label in labels):
        is_unsupervised = labels[0].is_unsupervised
        what = "has no label, and so" if is_unsupervised else "predicts a number, which has"
        message = f"{metadata.name} {what} no {asked}. Remove predict.output."
        raise OptionError("predict.output", message)

    def output_of(label: Label) -> Output:
        if label.task not in ("binary", "multiclass"):
            return "value"
        classifies = label.task == "multiclass" or model.predicts_classes
        return asked or ("class" if classifies else "probability")

    return {
        column if len(labels) == 1 else f"{column}_{label.column}": output_of(label)
        for label in labels
    }


def ranked_label(label: Label, asked: str | None) -> int:
    """The index in `label.parts` of the label that ranks items. `asked` is recommend.label.

    Raises an Error if there is no such label, or if it has no single score to rank by.
    """
    if label.is_unsupervised:
        raise Error(f"This model finds {label.task}, and has no score to rank items by.")
    columns = [part.column for part in label.parts]
    name = ColumnNames(columns).find(asked) if asked else columns[0]
    if name is None:
        hint = suggest(str(asked), filter(None, columns)) or " Leave recommend.label out."
        raise OptionError("recommend.label", f"The model has no label {asked}.{hint}")
    part = label.parts[columns.index(name)]
    if part.task == "multiclass" or part.size > 1:
        raise Error(
            f"{part.column} has no single score to rank by. Train on a binary label or a number."
        )
    require_known_positive(part, "rank items", "Train the model with")
    return columns.index(name)
