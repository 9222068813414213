"""The task of TO PROMOTE, which decides whether a candidate version should take over an alias.

The candidate and the alias's current version are measured on the same rows. The candidate wins if
the bootstrap interval of its gain lies above promote.min_gain. If the alias has no version yet,
the candidate wins at once. The caller moves the alias.
"""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.catalog.checks import promoted_by
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.positives import targets_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.metrics.intervals import Reweighed, interval, mean_of
from sqlrec_runtime.metrics.rows import reweighable
from sqlrec_runtime.recommending.clauses import Clauses
from sqlrec_runtime.recommending.encoded_rows import measure_towers
from sqlrec_runtime.recommending.evaluation import measure_lists
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.datasets import examples_of, score_rows
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.models.list_checks import check_measuring
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.metrics import canonical_metric
from sqlrec_runtime.spec.options.search import lower_is_better
from sqlrec_runtime.spec.options.validation import GroupOptions
from sqlrec_runtime.spec.options.verbs import PromoteOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.judging.learned_rows import check_for_learned_rows
from sqlrec_runtime.tasks.lists.clauses import (
    clauses_for_measuring,
    open_list_model,
    read_clauses,
    wanted_rows,
)


class _Measures(NamedTuple):
    each: list[Reweighed]  # For each model: its metric, given how often each unit is drawn
    units: int  # The rows, users or groups that are resampled
    rows: int  # The rows that one resample measures, which limits how many resamples are drawn


@task
def promote(
    program: str,
    *,
    data: str,
    candidate: str,
    current: str | None,
    store: str,
    options: Mapping[str, Any],
    items: str | None = None,
    given: str | None = None,
    seen: str | None = None,
) -> None:
    """Measures both models on `data`, and reports whether the candidate should take the alias.

    `current` is None if the alias has no version yet. `items`, `given` and `seen` are the files of
    FROM, GIVEN and EXCEPT. All files are in the folder of `program`, the generated program that
    calls this.
    """
    job = Job(program)
    settings = statement_settings("PROMOTE", PromoteOptions, options)
    group = statement_settings("PROMOTE", GroupOptions, options).group
    dataset = Dataset(job.folder / data)
    models = [open_list_model(store, each) for each in filter(None, (candidate, current))]
    clauses = read_clauses(job, "PROMOTE", options, items, given, seen)
    asked = clauses.asked
    for model in models:
        check_measuring(model.stored.metadata, asked)
    name, metric, index = promoted_by(models[0].stored.metadata, settings.metric, group)
    wanted = None
    if all(model.columns is not None for model in models):
        wanted = wanted_rows(models, dataset.table())
    for model in models:
        # Only a candidate that would displace another version is refused for learned rows.
        is_challenger = model is models[0] and current not in (None, str(model.stored))
        check_for_learned_rows(model, dataset, wanted, decides=is_challenger)
    if wanted is not None:
        measures = _measure_by_lists(models, dataset.table().take(wanted), clauses, metric, group)
    else:
        measures = _measure_by_rows(cast(list[RowModel], models), dataset, metric, index, group)

    with warnings.catch_warnings(action="ignore"):
        values = [measure(np.ones(measures.units)) for measure in measures.each]
    if not np.isfinite(values).all():
        raise Error(
            f"{name} cannot be computed on these rows, so nothing was promoted. Select "
            "more, with different labels."
        )
    result = {"promoted": True, "metric": name, "candidate": values[0]}
    result |= dict.fromkeys(("current", "difference", "low", "high"))
    if current is not None:
        # Both models are measured on each resample, so the interval is paired.
        low, high = interval(
            lambda counts: _gain(metric, *(measure(counts) for measure in measures.each)),
            measures.units,
            measures.rows,
        )
        result |= {"promoted": low > settings.min_gain, "current": values[1]}
        result |= {"difference": _gain(metric, *values), "low": low, "high": high}
    emit(Finished(result))


def _measure_by_lists(
    models: list[ListModel], pairs: pa.Table, clauses: Clauses, metric: str, group: str | None
) -> _Measures:
    """Measures each model's lists. `pairs` are the rows of a user and an item that they wanted."""
    assert models[0].columns is not None
    users = [group] if group else models[0].columns.user
    by_user = []
    for model in models:
        model_clauses = clauses_for_measuring(model, models, clauses, pairs)
        by_user.append(
            measure_lists(model, pairs, model_clauses, [metric], users).by_user()[metric]
        )
    return _Measures(list(map(mean_of, by_user)), len(by_user[0]), len(by_user[0]))


def _measure_by_rows(
    models: list[RowModel], dataset: Dataset, metric: str, index: int, group: str | None
) -> _Measures:
    """Measures each model's predictions for the label at `index`."""
    label = models[0].scorer.objective.label
    targets = targets_of(
        dataset,
        label,
        models[0].scorer.encoder.features,
        weight=None,
        group=group,
        id_rule=models[0].id_rule,
    )
    label_targets = targets.of_part(label, index)
    rows = label_targets.labelled()
    units = label_targets.units(rows)
    measures = []
    for scorer in (model.scorer for model in models):
        if label.task == "retrieval":
            examples = examples_of(scorer, dataset, targets, rows)
            no_limit = 2**62  # On the number of scores, so that no user is left out
            by_user = measure_towers(scorer, examples, [metric], no_limit).by_user()[metric]
            measures.append(mean_of(by_user))
        else:
            objective, outputs = scorer.objective.parts[index]
            scored = score_rows(scorer, dataset, targets, rows)[0][:, outputs]
            measures.append(reweighable(metric, objective, scored, label_targets.take(rows), units))
    return _Measures(measures, units.max() + 1, len(rows))


def _gain(metric: str, candidate: float, current: float) -> float:
    """How much better the candidate's value is. Calibration is better the nearer it is to 1."""
    if canonical_metric(metric) == "calibration":
        return abs(current - 1) - abs(candidate - 1)
    return current - candidate if lower_is_better(metric) else candidate - current
