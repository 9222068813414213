"""TO MONITOR."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.features.distributions import (
    NULL,
    OTHER,
    UNSEEN,
    Distribution,
    sources_of,
    spare_of,
    values_of,
)
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.small_ids import BUCKETS, SmallIds, buckets_of
from sqlrec_runtime.metrics.drift import as_draws, differ, psi, surplus, with_share
from sqlrec_runtime.monitoring.reference import Reference, spare_in, watched_predictions
from sqlrec_runtime.recommending.clauses import pair_scores
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.datasets import require_rows, segments
from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import MonitorOptions
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists.clauses import open_list_model

_SHARES = dict.fromkeys(("psi", "nulls", "nulls_trained", "unseen"), pa.float64())
_SCHEMA = pa.schema({"column": pa.string(), **_SHARES, "status": pa.string()})
_LEAST_SHIFT = 0.25  # Of the mean of predictions on learned rows, in their standard deviations
_LEAST_KNOWN_SHARE = 0.25  # Fewer rows than this cannot speak for the rest.
_LEAST_SURPLUS_SHARE = 0.2  # Of a group's small ids
# One new id with this much is no newcomer among many, but a stand-in such as 'UNKNOWN'.
_DOMINANT_SHARE = 0.1
_DOMINANT_ROWS = 50
_DOMINANT_BURSTS = 5
_UNSEEN_BUCKETS = 128  # So many that new ids of even size leave each far below that share


@task
def monitor(
    program: str, *, data: str, model: str, store: str, options: Mapping[str, object]
) -> None:
    """Compare the rows of `data` with the model's training, and write output.parquet.

    With monitor.by, segments.parquet has that column's values, row for row.
    """
    job = Job(program)
    settings = statement_settings("MONITOR", MonitorOptions, options)
    retriever = open_list_model(store, model)
    dataset = Dataset(job.folder / data)
    require_rows(dataset)
    values = None
    parts = [np.arange(dataset.rows)]
    if settings.by:
        values, parts = segments(dataset, settings.by, parts[0])
    watches = _watched(retriever, dataset, parts)
    rows = [row for group in range(len(parts)) for row in watches.report(group, settings.threshold)]
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), job.folder / "output.parquet")
    if values is not None:
        repeated = values.take(np.arange(len(parts)).repeat(len(rows) // len(parts)))
        name = dataset.columns.bind(str(settings.by))
        pq.write_table(pa.table({name: repeated}), job.folder / "segments.parquet")
    drifted = list(dict.fromkeys(row["column"] for row in rows if row["status"] == "drift"))
    emit(Finished({"drifted": drifted, "output": str(job.folder / "output.parquet")}))


class _Watch:
    """One column's histogram in each group of rows."""

    def __init__(self, name: str, trained: Distribution | None, groups: int) -> None:
        self._name = name
        self._trained = trained
        self._bins = trained or Distribution(kind="presence")
        self._counts = np.zeros((groups, self._bins.size))
        self._small_counts = np.zeros((groups, BUCKETS if self._bins.small_ids else 0))
        self._unseen_counts = np.zeros((groups, _UNSEEN_BUCKETS if self._bins.kind == "ids" else 0))
        self._unseen = np.full(groups, np.nan)  # It stays NaN if the model cannot tell.

    def add(
        self, groups: np.ndarray, values: np.ndarray | pa.Array, spare: np.ndarray | None
    ) -> np.ndarray:
        """Counts the values, and returns for each whether it is an id that the model does not know."""
        bins = self._bins.bins(values, spare)
        np.add.at(self._counts, (groups, bins), 1)
        if self._bins.small_ids and isinstance(values, pa.Array):
            is_small = bins == self._bins.size + OTHER
            np.add.at(
                self._small_counts, (groups[is_small], buckets_of(values.filter(is_small))), 1
            )
        if spare is None:
            return np.zeros(len(bins), bool)
        if self._bins.kind == "ids" and isinstance(values, pa.Array):
            is_new = bins == self._bins.size + UNSEEN
            buckets = buckets_of(values.filter(is_new), _UNSEEN_BUCKETS)
            np.add.at(self._unseen_counts, (groups[is_new], buckets), 1)
        is_unseen = (spare <= 0) & (bins != self._bins.size + NULL)
        self._unseen = np.nan_to_num(self._unseen) + np.bincount(
            groups, is_unseen, len(self._unseen)
        )
        return is_unseen

    def count(self, group: int) -> float:
        return float(self._counts[group].sum())

    def report(self, group: int, threshold: float) -> dict[str, object]:
        found = self._counts[group]
        unseen = self._unseen[group]
        total = max(found.sum(), 1)
        row = {"column": self._name, "nulls": found[NULL] / total, "status": "ok"}
        row["unseen"] = None if np.isnan(unseen) else unseen / total
        if self._trained is None or not any(self._trained.counts):
            return row
        found = found if found.any() else np.eye(len(found))[NULL]  # Every list is empty.
        dominant = self._rows_of_dominant_new_ids(group)
        found = found.copy()
        found[UNSEEN] -= dominant
        expected = _expected_counts(self._trained, found, tells_unseen=not np.isnan(unseen))
        # Those rows get a bin of their own, in which training had none.
        histograms = np.append(expected, 0), np.append(found, dominant)
        index = psi(*histograms)
        has_drifted = index > threshold and differ(*histograms)
        small_ids = self._trained.small_ids
        if small_ids and found[OTHER] and not self._only_divides(small_ids, group, threshold):
            draws = as_draws(np.array(small_ids.counts), self._small_counts[group], small_ids.burst)
            index += min(found[OTHER] / found.sum(), expected[OTHER] / expected.sum()) * psi(*draws)
            has_drifted = has_drifted or (index > threshold and differ(*draws))
        row |= {"psi": index, "nulls_trained": expected[NULL] / expected.sum()}
        if has_drifted and self._has_moved(group):
            row["status"] = "drift"
        return row

    def _rows_of_dominant_new_ids(self, group: int) -> float:
        """The rows of unseen ids that each hold far more than any id did in training."""
        trained = self._bins
        largest_share = max(trained.counts[: len(trained.ids)], default=0) / sum(trained.counts)
        least_share = max(_DOMINANT_SHARE, 2 * largest_share)
        burst = trained.small_ids.burst if trained.small_ids else 1
        least_rows = max(_DOMINANT_ROWS, _DOMINANT_BURSTS * burst if np.isfinite(burst) else 0)
        counts = self._unseen_counts[group]
        return float(counts[counts >= max(least_rows, least_share * self.count(group))].sum())

    def _only_divides(self, small_ids: SmallIds, group: int, threshold: float) -> bool:
        """Whether the other groups make up for this one's small ids, as regions do with stores."""
        if len(self._small_counts) == 1:
            return False
        trained = np.array(small_ids.counts)
        together = self._all_small_counts
        draws = as_draws(trained, together, small_ids.burst)
        if psi(*draws) > threshold and differ(*draws):
            return False
        # One day that collapses among thirty hardly moves their PSI, but it overfills its buckets.
        own = self._small_counts[group]
        own_surplus = np.minimum(own, surplus(trained, together, small_ids.burst))
        return bool(own_surplus.sum() < _LEAST_SURPLUS_SHARE * own.sum())

    @cached_property
    def _all_small_counts(self) -> np.ndarray:
        """Of all groups together, once every row is counted."""
        return self._small_counts.sum(axis=0)

    def _has_moved(self, group: int) -> bool:
        return True


def _expected_counts(trained: Distribution, found: np.ndarray, tells_unseen: bool) -> np.ndarray:
    """Training's counts, with as many new ids as `found` has, as far as that many are ordinary."""
    counts = np.array(trained.counts)
    if trained.kind != "ids" or not (counts[:NULL].any() and found[:NULL].any()):
        return counts
    place = len(counts) + (UNSEEN if tells_unseen else OTHER)
    trained_share = counts[place] / counts[:NULL].sum()
    if tells_unseen:
        least = 0.0
        most = max(trained_share, trained.usual_new_share)
    else:  # New ids fall among the others.
        least = trained_share
        most = trained_share + (1 - trained_share) * trained.usual_new_share
    share = float(np.clip(found[place] / found[:NULL].sum(), least, most))
    return np.append(with_share(counts[:NULL], place, share), counts[NULL])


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


class _Watches(NamedTuple):
    columns: list[_Watch]
    prediction: _PredictionWatch
    known_prediction: _PredictionWatch  # Of the rows that have no unseen id

    def report(self, group: int, threshold: float) -> list[dict[str, object]]:
        rows = [each.report(group, threshold) for each in self.columns]
        prediction = self.prediction.report(group, threshold)
        has_known_rows = self.known_prediction.count(
            group
        ) >= _LEAST_KNOWN_SHARE * self.prediction.count(group)
        is_alone = prediction["status"] == "drift" and all(row["status"] == "ok" for row in rows)
        # New ids score unlike known ones. While their share is ordinary, that is no drift.
        if is_alone and has_known_rows:
            prediction = self.known_prediction.report(group, threshold)
        return [*rows, prediction]


def _watched(model: ListModel, dataset: Dataset, parts: list[np.ndarray]) -> _Watches:
    reference = _reference(model)
    groups = np.zeros(dataset.rows, np.intp)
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
    known_prediction = _PredictionWatch(reference, len(parts))
    meter = Meter("Comparing", dataset.rows)
    start = 0
    if isinstance(model, RowModel):
        spare = spare_of(model.scorer.encoder)
    else:
        assert model.log is not None
        spare = spare_in(model.log)
    for batch in dataset.batches(sources):
        own = groups[start : start + len(batch[needed[0]])]
        is_known = np.ones(len(own), bool)
        for name, source in sources.items():
            source = None if reference.columns[name].kind == "presence" else source
            values, rows = values_of(name, source, batch[name])
            is_unseen = watches[name].add(
                own[rows], values, spare(name, values) if isinstance(source, Ids) else None
            )
            is_known[rows[is_unseen]] = False
        predictions = _predictions(model, batch)
        prediction.add(own, predictions)
        known_prediction.add(own[is_known], predictions[is_known])
        start += len(own)
        meter.advance(len(own))
    return _Watches(list(watches.values()), prediction, known_prediction)


def _predictions(model: ListModel, columns: dict[str, pa.Array]) -> np.ndarray:
    if not isinstance(model, RowModel):
        return pair_scores(model, pa.table(columns))
    encoded = Encoded.of(model.scorer.encoder.encode(columns, Tally()))
    return watched_predictions(model.scorer.objective, model.scorer.outputs(encoded))


def _reference(model: ListModel) -> Reference:
    if (reference := Reference.load(model.stored)) is None:
        assert isinstance(model, RowModel)
        text = (
            f"{model.stored} was saved without its training distributions. Categories are compared "
            "with its counts, numbers with only 32 of their values, and predictions not at all. "
            "Train it again for a full report."
        )
        emit(Notice(text, warning=True))
        return Reference.of_earlier_version(model.stored, model.scorer)
    if reference.prediction is None:
        emit(Notice(f"{model.stored} held out too few events to compare predictions with."))
    encoder = model.scorer.encoder if isinstance(model, RowModel) else None
    return reference.completed(model.stored.metadata, encoder, model.log)
