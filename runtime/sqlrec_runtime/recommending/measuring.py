"""A scorer's metrics on encoded rows."""

from typing import Any

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.recommending.item_ranks import list_metrics, user_metrics
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.options.metrics import is_of_ranks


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
    by_user = user_metrics(model, examples, list(filter(is_of_ranks, names)))
    found = {name: float(each.mean()) for name, each in by_user.items()}
    if others := [name for name in names if name not in found]:
        found |= list_metrics(model, examples, others)
    return {"loss": float(losses.mean())} | {name: found[name] for name in names}
