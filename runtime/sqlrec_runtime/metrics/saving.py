"""Saves and loads a model's objective. objective.json has each label's scale and link, and the
loss.
"""

import json

from sqlrec_runtime.metrics.multitask import MultitaskObjective
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.losses import LossOptions
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


def save_objective(upload: Upload, objective: Objective) -> None:
    parts = [part for part, _ in objective.parts]
    scale_fields = ("center", "spread", "link", "shift")
    labels = [{name: getattr(part, name) for name in scale_fields} for part in parts]
    state = {"labels": labels, "loss": parts[0].loss, "arguments": parts[0].arguments}
    upload.add("objective.json", json.dumps(state).encode())


def load_objective(
    stored: StoredModel, label: Label | None = None, settings: TrainSettings | None = None
) -> Objective:
    """Returns a version's objective.

    A warm start gives its own label and settings, since it may rename a label and change the loss.
    """
    state = stored.json("objective.json")
    label = label or stored.metadata.label
    if settings is not None:
        loss = settings.loss
        arguments = settings.group(LossOptions).model_dump()
    elif "loss" in state:
        loss = state["loss"]
        arguments = state["arguments"]
    else:  # Store format 1 kept the loss only among the options.
        options = stored.metadata.options
        loss = options.get("model.loss")
        arguments = {
            name.removeprefix("loss."): value
            for name, value in options.items()
            if name.startswith("loss.")
        }
    parts = [
        Objective(part, **scale, loss=loss, arguments=arguments)
        for part, scale in zip(label.parts, state["labels"], strict=True)
    ]
    return (
        MultitaskObjective(label, objectives=tuple(parts)) if label.task == "several" else parts[0]
    )
