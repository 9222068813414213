"""What TO PREDICT writes for a model."""

from typing import Literal

from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.metadata import ModelMetadata

Output = Literal["value", "probability", "class"]


def choose_output(metadata: ModelMetadata, asked: Literal["probability", "class"] | None) -> Output:
    task = metadata.labels[0].task
    if task != "regression":
        model = find_model(metadata.type)
        classifies = task == "multiclass" or model.trees or model.purpose == "classifier"
        return asked or ("class" if classifies else "probability")
    if asked:
        message = f"{metadata.name} predicts a number, which has no {asked}. Remove predict.output."
        raise OptionError("predict.output", message)
    return "value"
