"""Two checks that keep a warm start or an online training from ruining a good model.

One detects labels that have not arrived yet, as when a day has no clicks at all. The other detects
a refit (the final training on all rows) that made the model worse.
"""

from collections.abc import Callable

import numpy as np

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.data.values import arrays_in
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Label, spelled
from sqlrec_runtime.spec.events import Notice

# Labels are implausible if all classes but the commonest have under this share of the rows that the
# model expects for them.
_LEAST_SHARE = 0.01
# At least this many such rows must be expected. The chance of finding none is then 2 in a billion.
_LEAST_EXPECTED = 20
_SAMPLED_ROWS = 4096  # About how many rows each check scores
# The share by which the loss may rise. Regularization and rounding may cost a little.
_TOLERATED_RISE = 0.05


def labels_are_implausible(rows: Rows, label: Label, load: Callable[[], Scorer]) -> bool:
    """Whether nearly all rows have one class, though the model expects others. It warns if so.

    `load` returns the model as it was before these rows. It is called only if the labels are that
    uneven.
    """
    for index, part in enumerate(label.parts):
        if part.task not in ("binary", "multiclass"):
            continue
        targets = rows.targets.of_part(label, index)
        labels = targets.labels[rows.rows]
        counts = np.bincount(labels[~np.isnan(labels)].astype(int), minlength=len(part.classes))
        commonest = int(counts.argmax())
        total = int(counts.sum())
        other_count = int(counts.sum() - counts[commonest])
        if total < _LEAST_EXPECTED or other_count > _LEAST_SHARE * total:
            continue
        expected = total * (1 - _mean_chances(load(), rows, index)[commonest])
        if expected >= _LEAST_EXPECTED and other_count < _LEAST_SHARE * expected:
            where = (
                f"all but {other_count:,} training rows" if other_count else "every training row"
            )
            text = (
                f"{part.column} is {spelled(part.classes[commonest])} in {where}, where the model "
                f"expects about {expected:,.0f} of the {total:,} to be otherwise. Nothing was "
                "learned from them. Have the other outcomes not arrived yet? If the labels are "
                "right, train without USING."
            )
            emit(Notice(text, warning=True))
            return True
    return False


def refit_did_harm(rows: Rows, refitted: Scorer, base: Scorer) -> bool:
    """Whether the refitted model is clearly worse than `base` on its own training rows. It warns if so.

    No rows are held out from a refit, so no other check has seen its weights.
    """
    sampled = np.sort(rows.rows[:_SAMPLED_ROWS])
    before = _mean_loss(base, rows, sampled)
    after = _mean_loss(refitted, rows, sampled)
    did_harm = after > before + _TOLERATED_RISE * abs(before)
    if did_harm:
        text = (
            f"Training on all the new rows raised their loss from {before:.4g} to {after:.4g}, so "
            "the stored weights stay. Lower the learning rate, or set validation.refit = false."
        )
        emit(Notice(text, warning=True))
    return did_harm


def _mean_loss(scorer: Scorer, rows: Rows, sampled: np.ndarray) -> float:
    table = rows.dataset.take(scorer.encoder.columns, sampled)
    encoded = Encoded.of(scorer.encoder.encode(arrays_in(table), Tally()))
    targets = rows.targets.take(sampled)
    losses = scorer.losses(encoded, np.arange(len(sampled)), targets.labels)
    has_weights = targets.weights is not None and targets.weights.any()
    return float(np.average(losses, weights=targets.weights if has_weights else None))


def _mean_chances(scorer: Scorer, rows: Rows, index: int) -> np.ndarray:
    """The mean predicted probability of each class of the label at `index`, on a sample of rows."""
    objective, output_columns = scorer.objective.parts[index]
    step = max(1, rows.dataset.rows // _SAMPLED_ROWS)
    chances = []
    for columns in rows.dataset.batches(scorer.encoder.columns):
        sample = {
            name: array.take(np.arange(0, len(array), step)) for name, array in columns.items()
        }
        outputs = scorer.outputs(Encoded.of(scorer.encoder.encode(sample, Tally())))
        chances.append(objective.predictions(outputs[:, output_columns]))
    mean = np.concatenate(chances).mean(axis=0)
    return mean if mean.ndim else np.array([1 - mean, mean])
