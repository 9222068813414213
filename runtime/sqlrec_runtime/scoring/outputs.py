"""Turns a model's raw outputs into the columns that TO PREDICT and `predict` return."""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scoring.scorer import HasExtraOutput, Scorer
from sqlrec_runtime.spec.outputs import Output


def prediction_columns(
    objective: Objective, outputs: np.ndarray, kinds: dict[str, Output]
) -> dict[str, pa.Array]:
    """Returns each label's prediction, and for a class also <name>_probability.

    `kinds` has each label's column name and kind of output, in the order of the labels.
    """
    columns: dict[str, pa.Array] = {}
    for (part, output_columns), (name, kind) in zip(objective.parts, kinds.items(), strict=True):
        arrays = _arrays(part, outputs[:, output_columns], kind)
        columns.update(zip([name, f"{name}_probability"], arrays, strict=False))
    return columns


def scored_columns(
    scorer: Scorer, outputs: np.ndarray, kinds: dict[str, Output], extra: str | None
) -> dict[str, pa.Array]:
    """Returns the predictions, and then the model's extra output under the name `extra`."""
    columns = prediction_columns(scorer.objective, outputs, kinds)
    if extra is not None and isinstance(scorer, HasExtraOutput):
        columns[extra] = pa.array(scorer.extra_output(outputs), pa.float64())
    return columns


def _arrays(objective: Objective, outputs: np.ndarray, kind: Output) -> list[pa.Array]:
    """Returns one label's target column, and for a class its probability too."""
    predictions = objective.predictions(outputs)
    if objective.label.is_unsupervised:
        indexes = predictions.argmax(axis=1) if predictions.ndim > 1 else 1 * (predictions > 0)
        return [pa.array(objective.label.classes).take(indexes)]
    size = objective.label.size
    if size > 1:
        vectors = pa.FixedSizeListArray.from_arrays(predictions.ravel(), size)
        return [vectors.cast(pa.list_(pa.float64()))]
    if predictions.ndim == 1:
        indexes = (predictions >= 0.5).astype(np.int8)
        probabilities = predictions
    else:
        indexes = predictions.argmax(axis=1)
        probabilities = predictions.max(axis=1)
    if kind == "class":
        return [pa.array(objective.label.classes).take(indexes), pa.array(probabilities)]
    return [pa.array(probabilities, from_pandas=True)]  # A model that has no answer gives NaN.
