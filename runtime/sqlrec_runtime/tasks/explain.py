"""The task of TO EXPLAIN, which shows how much each input matters to a stored model.

For a model that scores rows there are three methods: shuffling each column (the default), each
row's SHAP contributions, and a tree model's counts of splits. A Recommender instead reports the
importance of its *signals*, the statistics of events by which it orders candidates.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.checks import require_rows_model
from sqlrec_runtime.catalog.explainers import (
    SPLIT_COUNTS,
    check_explainer,
    check_explaining_signals,
)
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import read_targets
from sqlrec_runtime.data.values import arrays_in, floats
from sqlrec_runtime.errors import Error
from sqlrec_runtime.explaining import pictures
from sqlrec_runtime.explaining.contributions import Explainer
from sqlrec_runtime.explaining.permutation import permutation_importance
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.recommending.models import HistoryModel, RowModel
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.datasets import require_rows
from sqlrec_runtime.scoring.scorer import CountsSplits, Scorer
from sqlrec_runtime.spec.events import Chart, Finished, Notice
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import ExplainOptions, SummaryOptions
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists.clauses import open_list_model

_SHUFFLED_ROWS = 20_000  # The most rows on which the columns are shuffled
_PLOTTED_ROWS = 500  # The most rows in a plot that shows each row's contributions
_ROWS_AT_A_TIME = 4096


@task
def explain(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    explainer: str | None,
    options: Mapping[str, object],
    output: str,
) -> None:
    """Writes the explanation to the Parquet file `output`, and emits its chart.

    The files are in the folder of `program`, the generated program that calls this. `explainer` is
    the explainer that the statement names, if any.
    """
    job = Job(program)
    summary = statement_settings("EXPLAIN", SummaryOptions, options)
    path = job.folder / output
    loaded = open_list_model(store, model)
    if isinstance(loaded, HistoryModel) and loaded.model.importance is not None:
        check_explaining_signals(loaded.stored.metadata, explainer, options)
        chart = _explain_signals(loaded.model.importance, path, summary)
    else:
        require_rows_model(loaded.stored.metadata, "TO EXPLAIN")
        assert isinstance(loaded, RowModel)
        dataset = Dataset(job.folder / data)
        chart = _explain_columns(loaded.stored, loaded.scorer, explainer, dataset, path, options)
    emit(chart)
    if summary.file is not None:
        pictures.save(chart, full_path(summary.file))
        emit(Notice(f"The plot is in {summary.file}."))
    emit(Finished({"output": str(path)}))


def _explain_signals(importance: dict[str, float], path: Path, summary: SummaryOptions) -> Chart:
    # This module imports Numba, which a model of rows does without.
    from sqlrec_runtime.recommending.signals.meanings import group_of, meaning_of

    emit(
        Notice("The importance is from the model's training, so the query's rows do not change it.")
    )
    names = list(importance)
    shares = np.array(list(importance.values()))
    table = pa.table(
        {
            "feature": pa.array(names, pa.string()),
            "importance": shares,
            "about": pa.array([group_of(name).value for name in names], pa.string()),
            "meaning": pa.array(list(map(meaning_of, names)), pa.string()),
        }
    )
    pq.write_table(table.sort_by([("importance", "descending")]), path)
    return _chart("Share of what the order gains", names, shares, summary)


def _chart(
    measure: str, names: list[str], importance: np.ndarray, summary: SummaryOptions
) -> Chart:
    shown = np.argsort(-importance, kind="stable")[: summary.max_display]
    shown = shown if summary.sort else np.sort(shown)
    values = importance[shown].tolist()
    return Chart(measure, [names[i] for i in shown], values, summary.plot_type, summary.alpha)


def _explain_columns(
    stored: StoredModel,
    loaded: Scorer,
    explainer: str | None,
    dataset: Dataset,
    path: Path,
    options: Mapping[str, object],
) -> Chart:
    """Explains a model of rows by the chosen method. Writes the table, and returns the chart."""
    explainer = check_explainer(explainer, stored.metadata)
    summary = statement_settings("EXPLAIN", SummaryOptions, options)
    names = loaded.encoder.columns
    shap = Explainer(loaded, load_background(stored))
    if explainer == SPLIT_COUNTS:
        assert isinstance(loaded, CountsSplits)
        splits = loaded.split_totals("weight")  # XGBoost's word for the count of splits
        gains = loaded.split_totals("total_gain") / np.maximum(splits, 1e-9)
        measure = "Splits"
        importance = splits
        _write_ranking(path, names, fscore=splits, gain=gains)
    elif explainer is None:
        label = statement_settings("EXPLAIN", ExplainOptions, options).label
        measure, importance = _shuffle_columns(loaded, dataset, label)
        _write_ranking(path, names, importance=importance)
    else:
        measure = "Mean size of the contribution"
        importance = _write_contributions(path, shap, dataset)

    chart = _chart(measure, names, importance, summary)
    if summary.plot_type != "bar":
        require_rows(dataset)
        plotted_rows = _sample(np.arange(dataset.rows), _PLOTTED_ROWS)
        columns = arrays_in(dataset.take(names, plotted_rows))
        shown = [names.index(name) for name in chart.names]
        contributions = shap.contributions(columns)[:, shown].T.tolist()
        ranks = [_ranks(columns[name]) for name in chart.names]
        chart = replace(chart, contributions=contributions, ranks=ranks)
    return chart


def _shuffle_columns(model: Scorer, dataset: Dataset, column: str | None) -> tuple[str, np.ndarray]:
    """Computes permutation importance. Returns a caption, and a value for each of the model's columns.

    `column` is the label's column, if it has another name than in training.
    """
    require_rows(dataset)
    label = model.objective.label
    labels = None
    rows = np.arange(dataset.rows)
    if column is not None and (label.is_unsupervised or label.task in ("several", "retrieval")):
        raise Error("label_col suits only a model with one label. Leave it out.")
    if label.task == "retrieval" or label.is_unsupervised:
        pass  # A row has no loss by itself, so the change in scores is measured.
    elif column is not None or all(map(dataset.columns.find, label.columns)):
        targets = read_targets(dataset, replace(label, column=column or label.column), weight=None)
        labels = targets.labels
        rows = targets.labelled()
    else:
        emit(
            Notice(
                f"The query lacks the label {label.column}, so the change in scores is measured."
            )
        )
    if len(rows) < 2:
        raise Error(
            "Shuffling a column needs at least two rows. To explain one, add USING ShapExplainer."
        )
    if len(rows) > _SHUFFLED_ROWS:
        emit(Notice(f"Measured on {_SHUFFLED_ROWS:,} of the {len(rows):,} rows, chosen at random."))
    rows = _sample(rows, _SHUFFLED_ROWS)
    columns = arrays_in(dataset.take(model.encoder.columns, rows))
    importance = permutation_importance(model, columns, None if labels is None else labels[rows])
    measure = "Change in the score" if labels is None else "Rise in the loss"
    return f"{measure} when shuffled", importance


def _write_ranking(path: Path, names: list[str], **measures: np.ndarray) -> None:
    table = pa.table({"feature": names, **measures})
    pq.write_table(table.sort_by([(name, "descending") for name in measures]), path)


def _write_contributions(path: Path, shap: Explainer, dataset: Dataset) -> np.ndarray:
    """Writes each row's SHAP contributions and base value. Returns each column's mean absolute one."""
    require_rows(dataset)
    names = shap.model.encoder.columns
    base = "base_value"
    while base in map(str.lower, names):
        base += "_"
    schema = pa.schema(dict.fromkeys([*names, base], pa.float64()))
    totals = np.zeros(len(names))
    meter = Meter("Explaining", dataset.rows)
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for batch in dataset.batches(names):
            for start in range(0, len(batch[names[0]]), _ROWS_AT_A_TIME):
                part = {name: array.slice(start, _ROWS_AT_A_TIME) for name, array in batch.items()}
                contributions = shap.contributions(part)
                writer.write_table(pa.table(list(contributions.T), schema=schema))
                totals += np.abs(contributions[:, :-1]).sum(axis=0)
                meter.advance(len(contributions))
    return totals / dataset.rows


def _sample(rows: np.ndarray, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False))


def _ranks(array: pa.Array) -> list[float | None]:
    """Where each number lies among the others, from 0 to 1. Other values have no rank."""
    kind = array.type
    is_number = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    if not is_number or pa.types.is_time(kind):
        return [None] * len(array)
    values = floats(array)
    known = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(known, values) + np.searchsorted(known, values, "right")) / 2
    return [
        None if np.isnan(v) else rank / len(known) for v, rank in zip(values, ranks, strict=True)
    ]
