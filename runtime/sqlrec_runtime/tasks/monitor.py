"""TO MONITOR."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.features.distributions import (
    NULL,
    Distribution,
    sources_of,
    spare_of,
    values_of,
)
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.metrics.drift import differ, psi
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.datasets import require_rows, segments
from sqlrec_runtime.scoring.lists import pair_scores
from sqlrec_runtime.scoring.reference import Reference, spare_in, watched_predictions
from sqlrec_runtime.scoring.retrievers import Retriever, RowRetriever
from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import needed_columns
from sqlrec_runtime.spec.verb_options import MonitorOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists import open_retriever

_SHARES = dict.fromkeys(("psi", "nulls", "nulls_trained", "unseen"), pa.float64())
_SCHEMA = pa.schema({"column": pa.string(), **_SHARES, "status": pa.string()})
_LEAST_SHIFT = 0.25  # Of the mean of predictions on learned rows, in their standard deviations


@task
def monitor(program: str, *, data: str, model: str, store: str, options: Mapping[str, Any]) -> None:
    """Compare the rows of `data` with the model's training, and write output.parquet.

    With monitor.by, segments.parquet has that column's values, row for row.
    """
    job, settings = Job(program), statement_settings("MONITOR", MonitorOptions, options)
    retriever, dataset = open_retriever(store, model), Dataset(job.folder / data)
    require_rows(dataset)
    values, parts = None, [np.arange(dataset.rows)]
    if settings.by:
        values, parts = segments(dataset, settings.by, parts[0])
    watches = _watched(retriever, dataset, parts)
    rows = [
        each.report(group, settings.threshold) for group in range(len(parts)) for each in watches
    ]
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), job.folder / "output.parquet")
    if values is not None:
        repeated = values.take(np.arange(len(parts)).repeat(len(watches)))
        name = dataset.columns.bind(str(settings.by))
        pq.write_table(pa.table({name: repeated}), job.folder / "segments.parquet")
    drifted = list(dict.fromkeys(row["column"] for row in rows if row["status"] == "drift"))
    emit(Finished({"drifted": drifted, "output": str(job.folder / "output.parquet")}))


class _Watch:
    """One column's histogram in each group of rows."""

    def __init__(self, name: str, trained: Distribution | None, groups: int) -> None:
        self._name, self._trained = name, trained
        self._bins = trained or Distribution(kind="presence")
        self._counts, self._unseen = np.zeros((groups, self._bins.size)), np.full(groups, np.nan)

    def add(
        self, groups: np.ndarray, values: np.ndarray | pa.Array, spare: np.ndarray | None
    ) -> None:
        bins = self._bins.bins(values, spare)
        np.add.at(self._counts, (groups, bins), 1)
        if spare is not None:
            is_unseen = (spare <= 0) & (bins != self._bins.size + NULL)
            self._unseen = np.nan_to_num(self._unseen) + np.bincount(
                groups, is_unseen, len(self._unseen)
            )

    def report(self, group: int, threshold: float) -> dict[str, Any]:
        found, unseen = self._counts[group], self._unseen[group]
        total = max(found.sum(), 1)
        row = {"column": self._name, "nulls": found[NULL] / total, "status": "ok"}
        row["unseen"] = None if np.isnan(unseen) else unseen / total
        if self._trained is None or not any(self._trained.counts):
            return row
        trained = np.array(self._trained.counts)
        found = found if found.any() else np.eye(len(found))[NULL]  # Every list is empty.
        row |= {"psi": psi(trained, found), "nulls_trained": trained[NULL] / trained.sum()}
        if row["psi"] > threshold and differ(trained, found) and self._has_moved(group):
            row["status"] = "drift"
        return row

    def _has_moved(self, group: int) -> bool:
        return True


class _PredictionWatch(_Watch):
    def __init__(self, reference: Reference, groups: int) -> None:
        super().__init__("prediction", reference.prediction, groups)
        self._learned, self._sums = reference.learned, np.zeros(groups)
        self._may_rise = reference.may_rise

    def add(self, groups: np.ndarray, values: np.ndarray, spare: None = None) -> None:  # type: ignore[override]
        super().add(groups, values, None)
        self._sums += np.bincount(groups, np.nan_to_num(values), len(self._sums))

    def _has_moved(self, group: int) -> bool:
        if self._learned is None:
            return True
        (mean, spread), count = self._learned, self._counts[group].sum()
        fall = mean - self._sums[group] / count
        return (fall if self._may_rise else abs(fall)) > spread * max(_LEAST_SHIFT, 4 / count**0.5)


def _watched(model: Retriever, dataset: Dataset, parts: list[np.ndarray]) -> list[_Watch]:
    reference, groups = _reference(model), np.zeros(dataset.rows, np.intp)
    for number, rows in enumerate(parts):
        groups[rows] = number
    metadata = model.stored.metadata
    needed = needed_columns(metadata)
    sources = {
        k: v
        for k, v in sources_of(metadata.features).items()
        if k in needed or dataset.columns.find(k)
    }
    watches = {name: _Watch(name, reference.columns[name], len(parts)) for name in sources}
    prediction = _PredictionWatch(reference, len(parts))
    meter = Meter("Comparing", dataset.rows)
    start = 0
    if isinstance(model, RowRetriever):
        spare = spare_of(model.scorer.encoder)
    else:
        assert model.log is not None
        spare = spare_in(model.log)
    for batch in dataset.batches(sources):
        own = groups[start : start + len(batch[needed[0]])]
        for name, source in sources.items():
            source = None if reference.columns[name].kind == "presence" else source
            values, rows = values_of(name, source, batch[name])
            watches[name].add(
                own[rows], values, spare(name, values) if isinstance(source, Ids) else None
            )
        prediction.add(own, _predictions(model, batch))
        start += len(own)
        meter.advance(len(own))
    return [*watches.values(), prediction]


def _predictions(model: Retriever, columns: dict[str, pa.Array]) -> np.ndarray:
    if not isinstance(model, RowRetriever):
        return pair_scores(model, pa.table(columns))
    encoded = Encoded.of(model.scorer.encoder.encode(columns, Tally()))
    return watched_predictions(model.scorer.objective, model.scorer.outputs(encoded))


def _reference(model: Retriever) -> Reference:
    if (reference := Reference.load(model.stored)) is None:
        assert isinstance(model, RowRetriever)
        text = (
            f"{model.stored} was saved without its training distributions. Categories are compared "
            "with its counts, numbers with only 32 of their values, and predictions not at all. "
            "Train it again for a full report."
        )
        emit(Notice(text, warning=True))
        return Reference.of_earlier_version(model.stored, model.scorer)
    if reference.prediction is None:
        emit(Notice(f"{model.stored} held out too few events to compare predictions with."))
    return reference
