"""Declares the metrics' names, and checks which metrics suit a label. `metrics/` computes them.

A metric's *canonical* name is its key in METRICS. So hit_rate@10 has the canonical name hr@k.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.columns import Label, Task
from sqlrec_runtime.spec.options import refused_names
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.label_values import require_known_positive


class Metric(NamedTuple):
    tasks: tuple[Task, ...]  # The tasks that the metric suits
    spellings: str = ""  # Its other names, such as Keras's and scikit-learn's, separated by spaces
    lower_is_better: bool = False


_BINARY: tuple[Task, ...] = ("binary",)
_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
_VALUES: tuple[Task, ...] = ("binary", "regression")
_ALL: tuple[Task, ...] = ("binary", "multiclass", "regression")

METRICS = {
    "auc": Metric(_CLASSES, "roc_auc_score"),
    "pr_auc": Metric(_BINARY, "average_precision_score"),
    "logloss": Metric(
        _CLASSES,
        "BinaryCrossentropy CategoricalCrossentropy SparseCategoricalCrossentropy",
        lower_is_better=True,
    ),
    "calibration": Metric(_VALUES),
    "accuracy": Metric(
        _CLASSES, "accuracy_score BinaryAccuracy CategoricalAccuracy SparseCategoricalAccuracy"
    ),
    "balanced_accuracy": Metric(_CLASSES, "balanced_accuracy_score"),
    "top_5_accuracy": Metric(
        ("multiclass",), "TopKCategoricalAccuracy SparseTopKCategoricalAccuracy"
    ),
    "error_rate": Metric(_CLASSES, "zero_one_loss hamming_loss", lower_is_better=True),
    "precision": Metric(_CLASSES, "precision_score"),
    "recall": Metric(_CLASSES, "recall_score"),
    "f1": Metric(_CLASSES, "f1_score"),
    "jaccard": Metric(_CLASSES, "jaccard_score"),
    "kappa": Metric(_CLASSES, "cohen_kappa_score"),
    "mcc": Metric(_CLASSES, "matthews_corrcoef"),
    "hinge": Metric(_BINARY, "hinge_loss", lower_is_better=True),
    "true_positives": Metric(_BINARY),
    "true_negatives": Metric(_BINARY),
    "false_positives": Metric(_BINARY, lower_is_better=True),
    "false_negatives": Metric(_BINARY, lower_is_better=True),
    "rmse": Metric(_VALUES, "root_mean_squared_error", lower_is_better=True),
    "mse": Metric(_ALL, "mean_squared_error brier_score_loss", lower_is_better=True),
    "mae": Metric(_ALL, "mean_absolute_error", lower_is_better=True),
    "median_ae": Metric(_VALUES, "median_absolute_error", lower_is_better=True),
    "mape": Metric(("regression",), "mean_absolute_percentage_error", lower_is_better=True),
    "mape_percent": Metric(("regression",), lower_is_better=True),
    "msle": Metric(
        _VALUES, "mean_squared_log_error MeanSquaredLogarithmicError", lower_is_better=True
    ),
    "r2": Metric(_VALUES, "r2_score"),
    "explained_variance": Metric(_VALUES, "explained_variance_score"),
    "gauc": Metric(_BINARY),
    "ndcg@k": Metric((*_VALUES, "retrieval")),
    "recall@k": Metric((*_VALUES, "retrieval")),
    "hr@k": Metric(("retrieval",), "hit_rate@k hit@k"),
    "precision@k": Metric(("retrieval",)),
    "mrr@k": Metric(("retrieval",)),
    "map@k": Metric(("retrieval",)),
    "novelty@k": Metric(("retrieval",)),
    "coverage@k": Metric(("retrieval",)),
}
GROUPED = ("gauc", "ndcg@k", "recall@k")  # The metrics that compare rows within a validation.group

# What is reported for each task if the statement names no metrics
DEFAULT_METRICS: dict[Task, list[str]] = {
    "binary": ["auc", "logloss", "calibration", "accuracy"],
    "multiclass": ["accuracy", "logloss"],
    "regression": ["rmse", "mae", "r2"],
    "retrieval": ["recall@10", "ndcg@10"],
}
LIST_METRICS = ["recall@10", "ndcg@10", "hr@10", "coverage@10"]  # The default for served lists


def _folded(name: str) -> str:
    return name.lower().replace("_", "")


_SPELLINGS = {
    _folded(spelling): name
    for name, metric in METRICS.items()
    for spelling in (name, *metric.spellings.split())
}


def canonical_metric(name: str) -> str:
    """The key in METRICS for any spelling of a metric. An unknown name raises a ValueError."""
    if name.lower() == "meanabsolutepercentageerror":  # Keras's is a hundred times scikit-learn's.
        return "mape_percent"
    if name.lower().endswith("@k"):
        raise ValueError(f"k stands for a number, as in {name[:-1]}10.")
    if name.lower() == "index_recall":
        raise ValueError("index_recall is measured only when a version is saved. Take recall@10.")
    folded = re.sub(r"@[1-9][0-9]{0,8}$", "@k", _folded(name))  # A cutoff such as @10 becomes @k.
    if folded in _SPELLINGS:
        return _SPELLINGS[folded]
    if f"{folded}@k" in _SPELLINGS:
        raise ValueError(f"it needs the length of a list, as in {name}@10.")
    instead = refused_names.METRICS.get(folded)
    hint = f" {instead}" if instead else suggest(name, METRICS)
    raise ValueError(f"there is no metric {name}.{hint}")


def cutoff(name: str) -> int:
    """The k of a name such as recall@10."""
    return int(name.partition("@")[2])


def is_rank_metric(name: str) -> bool:
    """Whether the metric follows from the ranks of the wanted items alone, without whole lists."""
    return canonical_metric(name) in ("recall@k", "ndcg@k")


def is_metric(name: str) -> bool:
    try:
        return bool(canonical_metric(name))
    except ValueError:
        return False


def metrics_for(
    label: Label, asked: Sequence[str] | None, group: str | None, option: str = "validation.metrics"
) -> list[str]:
    """The names of the metrics to report: those `asked` for, once checked, or else the defaults.

    `group` is validation.group, and `option` is the option that an error blames. With several
    labels, each gets the metrics that suit it, named like auc_clicked.
    """
    if label.task != "several":
        return _metrics_of(label, asked, group, option)
    for name in asked or ():
        if not any(_suits(name, part.task) for part in label.parts):
            _metrics_of(label.parts[0], [name], group, option)  # This raises the error.
    names = []
    for part in label.parts:
        suitable = asked and [name for name in asked if _suits(name, part.task)]
        if suitable != []:  # None means that no metrics were asked for, so the defaults apply.
            part_names = _metrics_of(part, suitable, group, option)
            names += [f"{name}_{part.column}" for name in part_names]
    return names


def of_part(name: str, part: Label) -> str | None:
    """The metric in a name such as auc_clicked, or None if the name is not about this label."""
    metric = name[: -len(part.column) - 1]
    names_this_label = name.lower().endswith(f"_{part.column.lower()}")
    return metric if names_this_label and is_metric(metric) else None


def resolve_comparison_metric(
    label: Label, asked: str | None, group: str | None, option: str = "promote.metric"
) -> tuple[str, str, int]:
    """Resolves the one metric by which two models are compared.

    Returns its name as shown (auc_clicked), its name without a label (auc), and the index of its
    label. With several labels, a name that mentions none is about the first.
    """
    first = label.parts[0]
    name = asked or {"regression": "rmse", "retrieval": "recall@10"}.get(first.task, "auc")
    shown_name = name
    metric = name
    label_index = 0
    if len(label.parts) > 1:
        for index, part in enumerate(label.parts):
            if part_metric := of_part(name, part):
                metric = part_metric
                label_index = index
                break
        else:
            shown_name = f"{name}_{first.column}"
    try:
        _metrics_of(label.parts[label_index], [metric], group, option)
    except ValueError as error:
        raise OptionError(option, f"{option} cannot be {name}: {error}") from None
    return shown_name, metric, label_index


def _suits(name: str, task: Task) -> bool:
    return task in METRICS[canonical_metric(name)].tasks


def _metrics_of(
    label: Label, asked: Sequence[str] | None, group: str | None, option: str
) -> list[str]:
    """Does what `metrics_for` does, for a single label."""
    task = label.task
    for name in asked or ():
        if not _suits(name, task):
            suitable = ", ".join(each for each, metric in METRICS.items() if task in metric.tasks)
            raise OptionError(
                option, f"{name} does not suit a {task} label. Choose from: {suitable}."
            )
        if canonical_metric(name) in GROUPED and group is None and task != "retrieval":
            message = (
                f"{name} compares the rows of each user or query. Name that in validation.group."
            )
            raise OptionError(option, message)
        if is_rank_metric(name):
            require_known_positive(label, f"measure {name}", "Train the model with")
    grouped = []
    if group and task == "binary":
        grouped.append("gauc")
    if group and task in ("binary", "regression") and label.positive_by != "guess":
        grouped.append("ndcg@10")
    return list(dict.fromkeys(asked or DEFAULT_METRICS.get(task, []) + grouped))
