"""TO EVALUATE."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.checks import has_loss_column
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.data.positives import targets_of
from sqlrec_runtime.metrics.intervals import interval, mean_of
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.rows import measure, reweighable
from sqlrec_runtime.recommending.clauses import Clauses
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.recommending.evaluation import measure_lists
from sqlrec_runtime.recommending.metrics import ListMeasures
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.datasets import examples_of, first_rows, score_rows, segments
from sqlrec_runtime.scoring.scorer import SCORING_BATCH
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.models.list_checks import check_measuring
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.metrics import LIST_METRICS, metrics_for, promotion_metric
from sqlrec_runtime.spec.options.shared import IntervalOptions
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.judging.learned_rows import check_for_learned_rows
from sqlrec_runtime.tasks.lists.clauses import (
    for_measuring,
    open_list_model,
    open_ranker,
    read_clauses,
    wanted_rows,
)

Results = list[dict[str, Any]]


@task
def evaluate(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    label: str | None,
    options: Mapping[str, Any],
    others: Sequence[Sequence[str]] = (),
    rankers: Sequence[Sequence[str] | None] = (),
    items: str | None = None,
    given: str | None = None,
    seen: str | None = None,
) -> None:
    """Measure the model on the labelled rows of `data`, each of which counts once.

    `others` are more models, each with its store, and `rankers` those after each one's THEN.
    `items`, `given` and `seen` are the files of
    FROM, GIVEN and EXCEPT.
    """
    job = Job(program)
    settings = statement_settings("EVALUATE", IntervalOptions, options)
    ranked_by = statement_settings("EVALUATE", RecommendOptions, options).label
    names = [(model, store), *others]
    rankers = rankers or [None] * len(names)
    models = [
        open_list_model(place, name, None if ranker else ranked_by)
        for (name, place), ranker in zip(names, rankers, strict=True)
    ]
    dataset = Dataset(job.folder / data)
    shared = read_clauses(job, "EVALUATE", options, items, given, seen)
    results = []
    counts = []
    values = []
    for each, ranker in zip(models, rankers, strict=True):
        clauses = replace(shared, ranker=open_ranker(ranker, ranked_by))
        asked = clauses.asked
        metadata = each.stored.metadata
        check_measuring(metadata, asked)
        renamed = metadata.label
        if label and renamed.column:
            renamed = replace(renamed, column=label)
        measuring = _Measuring(dataset, renamed, settings)
        if each.columns is None:
            assert isinstance(each, RowModel)
            liked = None
            found = measuring.rows(each)
        else:
            liked = wanted_rows(models, dataset.table(), label)
            shows_loss = has_loss_column(metadata, settings, asked.any or bool(others))
            found = measuring.lists(each, models, clauses, liked, shows_loss)
        check_for_learned_rows(each, dataset, liked, decides=False)
        results += found
        counts.append(len(found))
        values.append(measuring.segment_values)
    if settings.segment:
        table = pa.table([pa.concat_arrays(values)], [dataset.columns.bind(settings.segment)])
        pq.write_table(table, job.folder / "segments.parquet")
    emit(Finished({"results": results} | ({"counts": counts} if others else {})))


class _Measuring:
    """Of one model. It gives a result for each segment."""

    def __init__(self, dataset: Dataset, label: Label, settings: IntervalOptions) -> None:
        self._dataset = dataset
        self._label = label
        self._settings = settings
        self.segment_values: pa.Array | None = None

    def rows(self, model: RowModel) -> Results:
        dataset = self._dataset
        settings = self._settings
        scorer = model.scorer
        names = metrics_for(self._label, settings.metrics, settings.group)
        targets = self._targets(model)
        rows, parts = self._parts(model, targets.labelled())
        if self._label.task == "retrieval":
            examples = examples_of(scorer, dataset, targets, rows)
            found = [
                measure_examples(scorer, examples._replace(rows=rows[p], others=rows), names)
                for p in parts
            ]
        else:
            outputs, losses = score_rows(scorer, dataset, targets, rows)
            found = []
            for part in parts:
                own = targets.take(rows[part])
                values = measure(
                    scorer.objective, outputs[part], own, names, losses[part], len(parts) > 1
                )
                if settings.interval:
                    ranges = {
                        n: self._range(n, scorer.objective, outputs[part], own)
                        for n in names
                        if values[n] is not None
                    }
                    values = _with_ranges(values, names, ranges)
                found.append(values)
        return [
            {"loss": each.pop("loss"), "rows": len(p), **each}
            for each, p in zip(found, parts, strict=True)
        ]

    def lists(
        self,
        model: ListModel,
        models: list[ListModel],
        clauses: Clauses,
        liked: np.ndarray,
        shows_loss: bool,
    ) -> Results:
        """`liked` are the rows that count, and `models` all that the statement measures."""
        settings = self._settings
        table = self._dataset.table()
        default_metrics = None if shows_loss else LIST_METRICS
        names = metrics_for(self._label, settings.metrics or default_metrics, None)
        rows, parts = self._parts(model, liked)
        clauses = for_measuring(model, models, clauses, table.take(rows))
        group = [settings.group] if settings.group else None
        losses = self._losses(model, rows) if shows_loss else None
        results = []
        for part in parts:
            measures = measure_lists(model, table.take(rows[part]), clauses, names, group)
            values: dict[str, Any] = measures.means()
            if settings.interval:
                values = _with_ranges(values, names, _list_ranges(measures))
            if losses is None:
                results.append({"rows": len(part), "users": measures.users, **values})
            else:
                results.append({"loss": float(losses[part].mean()), "rows": len(part), **values})
        return results

    def _losses(self, model: ListModel, rows: np.ndarray) -> np.ndarray:
        assert isinstance(model, RowModel)
        examples = examples_of(model.scorer, self._dataset, self._targets(model), rows)
        return model.scorer.losses(examples.data, rows, examples.targets.labels[rows])

    def _targets(self, model: RowModel) -> Targets:
        features = model.stored.metadata.features
        group = self._settings.group
        return targets_of(self._dataset, self._label, features, None, group, model.id_rule)

    def _parts(self, model: ListModel, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        batch_size = model.stored.metadata.options.get("train.batch_size", SCORING_BATCH)
        rows = first_rows(rows, self._settings.steps, batch_size)
        if not self._settings.segment:
            return rows, [np.arange(len(rows))]
        self.segment_values, parts = segments(self._dataset, self._settings.segment, rows)
        return rows, parts

    def _range(
        self, name: str, objective: Objective, outputs: np.ndarray, targets: Targets
    ) -> tuple[float, float] | None:
        _, metric, index = promotion_metric(self._label, name, self._settings.group)
        own = targets.of_part(self._label, index)
        rows = own.labelled()
        (part, columns) = objective.parts[index]
        units = own.units(rows)
        if units.max() == 0:
            return None
        reweighed = reweighable(metric, part, outputs[rows][:, columns], own.take(rows), units)
        return interval(reweighed, units.max() + 1, len(rows))


def _list_ranges(measures: ListMeasures) -> dict[str, tuple[float, float] | None]:
    users = measures.users
    ranges = {}
    for name, value in measures.means().items():
        if (own := measures.by_user().get(name)) is None:
            reach = 1.96 * measures.coverage_error(name)
            ranges[name] = max(value - reach, 0.0), min(value + reach, 1.0)
        elif users > 1:
            ranges[name] = interval(mean_of(own), users, users)
    return dict(ranges)


def _with_ranges(
    values: dict[str, Any], names: list[str], ranges: Mapping[str, tuple[float, float] | None]
) -> dict[str, Any]:
    found = {}
    for name, value in values.items():
        found[name] = value
        if name in names:
            found[f"{name}_low"], found[f"{name}_high"] = ranges.get(name) or (None, None)
    return found
