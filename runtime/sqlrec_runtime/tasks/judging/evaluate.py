"""The task of TO EVALUATE, which measures stored models on the query's rows.

A model that scores rows is measured by its predictions. A model that recommends is measured by its
lists, in which the query's rows are the items that each user wanted. A *segment* is the rows with
one value of validation.segment, and a *part* is the indexes of one segment's rows.
"""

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
from sqlrec_runtime.spec.options.metrics import LIST_METRICS, metrics_for, resolve_comparison_metric
from sqlrec_runtime.spec.options.validation import IntervalOptions
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.judging.learned_rows import check_for_learned_rows
from sqlrec_runtime.tasks.lists.clauses import (
    clauses_for_measuring,
    open_list_model,
    open_ranker,
    read_clauses,
    wanted_rows,
)

Results = list[dict[str, Any]]

_NORMAL_95 = 1.96  # The standard errors on each side of a 95% interval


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
    """Measures the model on the labelled rows of `data`. Row weights are not used.

    All files are in the folder of `program`, the generated program that calls this. `others` are
    further models, each as (name, store). `rankers` has for each model the one after its THEN, or
    None. `items`, `given` and `seen` are the files of FROM, GIVEN and EXCEPT. `label` is the
    label's column, if it has another name than in training.
    """
    job = Job(program)
    settings = statement_settings("EVALUATE", IntervalOptions, options)
    ranked_by = statement_settings("EVALUATE", RecommendOptions, options).label
    names = [(model, store), *others]
    rankers = rankers or [None] * len(names)
    # Where a model has a ranker, the label to rank by is one of the ranker's.
    models = [
        open_list_model(location, name, None if ranker else ranked_by)
        for (name, location), ranker in zip(names, rankers, strict=True)
    ]
    dataset = Dataset(job.folder / data)
    shared_clauses = read_clauses(job, "EVALUATE", options, items, given, seen)
    results = []
    counts = []
    segment_values = []
    for loaded, ranker in zip(models, rankers, strict=True):
        clauses = replace(shared_clauses, ranker=open_ranker(ranker, ranked_by))
        asked = clauses.asked
        metadata = loaded.stored.metadata
        check_measuring(metadata, asked)
        query_label = metadata.label
        if label and query_label.column:
            query_label = replace(query_label, column=label)
        measuring = _Evaluation(dataset, query_label, settings)
        if loaded.columns is None:
            assert isinstance(loaded, RowModel)
            liked = None
            model_results = measuring.rows(loaded)
        else:
            liked = wanted_rows(models, dataset.table(), label)
            shows_loss = has_loss_column(metadata, settings, asked.any or bool(others))
            model_results = measuring.lists(loaded, models, clauses, liked, shows_loss)
        check_for_learned_rows(loaded, dataset, liked, decides=False)
        results += model_results
        counts.append(len(model_results))
        segment_values.append(measuring.segment_values)
    if settings.segment:
        table = pa.table(
            [pa.concat_arrays(segment_values)], [dataset.columns.bind(settings.segment)]
        )
        pq.write_table(table, job.folder / "segments.parquet")
    outcome: dict[str, Any] = {"results": results}
    if others:
        outcome["counts"] = counts  # How many of the results belong to each model
    emit(Finished(outcome))


class _Evaluation:
    """Measures one model. `rows` and `lists` return a result for each segment."""

    def __init__(self, dataset: Dataset, label: Label, settings: IntervalOptions) -> None:
        self._dataset = dataset
        self._label = label
        self._settings = settings
        self.segment_values: pa.Array | None = None

    def rows(self, model: RowModel) -> Results:
        """Measures a model by its predictions for the labelled rows."""
        dataset = self._dataset
        settings = self._settings
        scorer = model.scorer
        names = metrics_for(self._label, settings.metrics, settings.group)
        targets = self._targets(model)
        rows, parts = self._segments(model, targets.labelled())
        if self._label.task == "retrieval":
            examples = examples_of(scorer, dataset, targets, rows)
            measured = [
                measure_examples(scorer, examples._replace(rows=rows[part], others=rows), names)
                for part in parts
            ]
        else:
            outputs, losses = score_rows(scorer, dataset, targets, rows)
            measured = []
            for part in parts:
                part_targets = targets.take(rows[part])
                values = measure(
                    scorer.objective,
                    outputs[part],
                    part_targets,
                    names,
                    losses[part],
                    quiet=len(parts) > 1,  # A small segment often has an undefined metric.
                )
                if settings.interval:
                    intervals = {
                        name: self._interval(name, scorer.objective, outputs[part], part_targets)
                        for name in names
                        if values[name] is not None
                    }
                    values = _with_intervals(values, names, intervals)
                measured.append(values)
        return [
            {"loss": metrics.pop("loss"), "rows": len(part), **metrics}
            for metrics, part in zip(measured, parts, strict=True)
        ]

    def lists(
        self,
        model: ListModel,
        models: list[ListModel],
        clauses: Clauses,
        liked: np.ndarray,
        shows_loss: bool,
    ) -> Results:
        """Measures a model by its lists.

        `liked` has the numbers of the rows that count as wanted. `models` are all that the
        statement measures, since one may borrow another's events.
        """
        settings = self._settings
        table = self._dataset.table()
        default_metrics = None if shows_loss else LIST_METRICS
        names = metrics_for(self._label, settings.metrics or default_metrics, group=None)
        rows, parts = self._segments(model, liked)
        clauses = clauses_for_measuring(model, models, clauses, table.take(rows))
        group = [settings.group] if settings.group else None
        losses = self._losses(model, rows) if shows_loss else None
        results = []
        for part in parts:
            measures = measure_lists(model, table.take(rows[part]), clauses, names, group)
            values: dict[str, Any] = measures.means()
            if settings.interval:
                values = _with_intervals(values, names, _list_intervals(measures))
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
        return targets_of(
            self._dataset, self._label, features, weight=None, group=group, id_rule=model.id_rule
        )

    def _segments(self, model: ListModel, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the rows within validation.steps, and each segment's indexes into them."""
        batch_size = model.stored.metadata.options.get("train.batch_size", SCORING_BATCH)
        rows = first_rows(rows, self._settings.steps, batch_size)
        if not self._settings.segment:
            return rows, [np.arange(len(rows))]
        self.segment_values, parts = segments(self._dataset, self._settings.segment, rows)
        return rows, parts

    def _interval(
        self, name: str, objective: Objective, outputs: np.ndarray, targets: Targets
    ) -> tuple[float, float] | None:
        """A metric's 95% bootstrap interval, or None if there is only one row or group to draw."""
        _, metric, index = resolve_comparison_metric(self._label, name, self._settings.group)
        label_targets = targets.of_part(self._label, index)
        rows = label_targets.labelled()
        label_objective, columns = objective.parts[index]
        units = label_targets.units(rows)
        if units.max() == 0:
            return None
        reweighed = reweighable(
            metric, label_objective, outputs[rows][:, columns], label_targets.take(rows), units
        )
        return interval(reweighed, units.max() + 1, len(rows))


def _list_intervals(measures: ListMeasures) -> dict[str, tuple[float, float] | None]:
    """The 95% interval of each list metric."""
    users = measures.users
    intervals: dict[str, tuple[float, float] | None] = {}
    for name, value in measures.means().items():
        by_user = measures.by_user().get(name)
        if by_user is None:  # Coverage is not a mean over users.
            margin = _NORMAL_95 * measures.coverage_error(name)
            intervals[name] = max(value - margin, 0.0), min(value + margin, 1.0)
        elif users > 1:
            intervals[name] = interval(mean_of(by_user), users, users)
    return intervals


def _with_intervals(
    values: dict[str, Any], names: list[str], intervals: Mapping[str, tuple[float, float] | None]
) -> dict[str, Any]:
    """The values, with <name>_low and <name>_high after each metric in `names`."""
    row = {}
    for name, value in values.items():
        row[name] = value
        if name in names:
            row[f"{name}_low"], row[f"{name}_high"] = intervals.get(name) or (None, None)
    return row
