"""TO PROMOTE: is the candidate better than the alias's version, beyond the rows' own chance?"""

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
from sqlrec_runtime.spec.options.shared import GroupOptions
from sqlrec_runtime.spec.options.verbs import PromoteOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.judging.learned_rows import check_for_learned_rows
from sqlrec_runtime.tasks.lists.clauses import (
    for_measuring,
    open_list_model,
    read_clauses,
    wanted_rows,
)


class _Measures(NamedTuple):
    each: list[Reweighed]
    units: int  # The rows, users or groups that are resampled
    rows: int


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
    """Measure both models on `data`, and say whether the candidate should take the alias.

    `items`, `given` and `seen` are the files of FROM, GIVEN and EXCEPT.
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
        is_challenger = model is models[0] and current not in (None, str(model.stored))
        check_for_learned_rows(model, dataset, wanted, decides=is_challenger)
    if wanted is not None:
        measures = _of_lists(models, dataset.table().take(wanted), clauses, metric, group)
    else:
        measures = _of_rows(cast(list[RowModel], models), dataset, metric, index, group)

    with warnings.catch_warnings(action="ignore"):
        values = [measure(np.ones(measures.units)) for measure in measures.each]
    if not np.isfinite(values).all():
        raise Error(
            f"{name} cannot be computed on these rows, so nothing was promoted. Select "
            "more, of both classes."
        )
    result = {"promoted": True, "metric": name, "candidate": values[0]}
    result |= dict.fromkeys(("current", "difference", "low", "high"))
    if current is not None:
        # Both models are measured on each resample, so the interval is paired.
        low, high = interval(
            lambda counts: _gain(metric, *(measure(counts) for measure in measures.each)),
            *measures[1:],
        )
        result |= {"promoted": low > settings.min_gain, "current": values[1]}
        result |= {"difference": _gain(metric, *values), "low": low, "high": high}
    emit(Finished(result))


def _of_lists(
    models: list[ListModel], pairs: pa.Table, clauses: Clauses, metric: str, group: str | None
) -> _Measures:
    assert models[0].columns is not None
    users = [group] if group else models[0].columns.user
    by_user = []
    for model in models:
        own = for_measuring(model, models, clauses, pairs)
        by_user.append(measure_lists(model, pairs, own, [metric], users).by_user()[metric])
    return _Measures(list(map(mean_of, by_user)), len(by_user[0]), len(by_user[0]))


def _of_rows(
    models: list[RowModel], dataset: Dataset, metric: str, index: int, group: str | None
) -> _Measures:
    label = models[0].scorer.objective.label
    targets = targets_of(
        dataset, label, models[0].scorer.encoder.features, None, group, models[0].id_rule
    )
    own = targets.of_part(label, index)
    units = own.units(rows := own.labelled())
    measures = []
    for model in (each.scorer for each in models):
        if label.task == "retrieval":
            examples = examples_of(model, dataset, targets, rows)
            measures.append(
                mean_of(measure_towers(model, examples, [metric], 2**62).by_user()[metric])
            )
        else:
            objective, outputs = model.objective.parts[index]
            scored = score_rows(model, dataset, targets, rows)[0][:, outputs]
            measures.append(reweighable(metric, objective, scored, own.take(rows), units))
    return _Measures(measures, units.max() + 1, len(rows))


def _gain(metric: str, candidate: float, current: float) -> float:
    if canonical_metric(metric) == "calibration":
        return abs(current - 1) - abs(candidate - 1)
    return current - candidate if lower_is_better(metric) else candidate - current
