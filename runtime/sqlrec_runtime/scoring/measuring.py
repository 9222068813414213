"""A scorer's metrics on encoded rows."""

from typing import Any

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.scoring.item_ranks import user_metrics
from sqlrec_runtime.scoring.scorer import Scorer


def measure_examples(
    model: Scorer, examples: Examples, names: list[str], quiet: bool = False
) -> dict[str, Any]:
    # scikit-learn takes a second to import, which a run without validation need not wait for.
    from sqlrec_runtime.metrics.rows import measure

    data, rows, targets = examples.data, examples.rows, examples.targets.take(examples.rows)
    outputs = model.outputs(data, rows)
    losses = model.losses(data, rows, targets.labels, outputs)
    if model.objective.label.task != "retrieval":
        return measure(model.objective, outputs, targets, names, losses, quiet)
    found = user_metrics(model, examples, names)
    return {"loss": float(losses.mean())} | {
        name: float(each.mean()) for name, each in found.items()
    }
