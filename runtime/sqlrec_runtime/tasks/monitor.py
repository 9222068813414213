"""The task of TO MONITOR, which checks whether new rows have drifted from a model's training.

A stored model has a *reference*: a histogram of each column and of its predictions. This task
counts the new rows into the same bins, and compares the two by the population stability index
(PSI). With monitor.by, each *group* of rows is compared separately.

OTHER, UNSEEN and NULL are -3, -2 and -1, the indexes of a histogram's last three bins. OTHER holds
the *small ids*, which are too rare for a bin each, and are compared in hashed buckets instead.
UNSEEN holds the ids that the model does not know. A *burst* is how many rows of one id usually come
together. A *presence* histogram tells only NULL from other values.
"""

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

# The output's numeric columns
_SHARES = dict.fromkeys(("psi", "nulls", "nulls_trained", "unseen"), pa.float64())
_SCHEMA = pa.schema({"column": pa.string(), **_SHARES, "status": pa.string()})
# How far the mean prediction must move to count as drift, in standard deviations
_MIN_MEAN_SHIFT = 0.25
# The rows without unseen ids stand for all rows only if they are at least this share.
_LEAST_KNOWN_SHARE = 0.25
# The share of a group's small ids that must be in excess to count as drift
_LEAST_SURPLUS_SHARE = 0.2
# One unseen id with this share of the rows is no ordinary newcomer, but a placeholder such as
# 'UNKNOWN'. It must also have this many rows and bursts.
_DOMINANT_SHARE = 0.1
_DOMINANT_ROWS = 50
_DOMINANT_BURSTS = 5
# Unseen ids are hashed into this many buckets: enough that ordinary ones fill none to that share.
_UNSEEN_BUCKETS = 128


@task
def monitor(
    program: str, *, data: str, model: str, store: str, options: Mapping[str, object]
) -> None:
    """Compares the rows of `data` with the model's training, and writes output.parquet.

    With monitor.by, segments.parquet has that column's value for each row of the output. All files
    are in the folder of `program`, the generated program that calls this.
    """
    job = Job(program)
    settings = statement_settings("MONITOR", MonitorOptions, options)
    loaded = open_list_model(store, model)
    dataset = Dataset(job.folder / data)
    require_rows(dataset)
    values = None
    groups = [np.arange(dataset.rows)]
    if settings.by:
        values, groups = segments(dataset, settings.by, groups[0])
    histograms = _count_rows(loaded, dataset, groups)
    rows = []
    for group in range(len(groups)):
        rows += histograms.report(group, settings.threshold)
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), job.folder / "output.parquet")
    if values is not None:
        repeated = values.take(np.arange(len(groups)).repeat(len(rows) // len(groups)))
        name = dataset.columns.bind(str(settings.by))
        pq.write_table(pa.table({name: repeated}), job.folder / "segments.parquet")
    drifted = list(dict.fromkeys(row["column"] for row in rows if row["status"] == "drift"))
    emit(Finished({"drifted": drifted, "output": str(job.folder / "output.parquet")}))


class _ColumnHistogram:
    """Counts one column's values in each group of rows, and compares them with training's."""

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
        """Counts the values, and returns for each whether it is an id that the model does not know.

        `groups` has each value's group. `spare` is 0 or less for an unseen id, and is None if the
        model cannot tell which ids it knows.
        """
        bins = self._bins.bins(values, spare)
        np.add.at(self._counts, (groups, bins), 1)
        if self._bins.small_ids and isinstance(values, pa.Array):
            is_small = bins == self._bins.size + OTHER
            buckets = buckets_of(values.filter(is_small))
            np.add.at(self._small_counts, (groups[is_small], buckets), 1)
        if spare is None:
            return np.zeros(len(bins), bool)
        if self._bins.kind == "ids" and isinstance(values, pa.Array):
            is_new = bins == self._bins.size + UNSEEN
            buckets = buckets_of(values.filter(is_new), _UNSEEN_BUCKETS)
            np.add.at(self._unseen_counts, (groups[is_new], buckets), 1)
        is_unseen = (spare <= 0) & (bins != self._bins.size + NULL)
        unseen_by_group = np.bincount(groups, is_unseen, len(self._unseen))
        self._unseen = np.nan_to_num(self._unseen) + unseen_by_group
        return is_unseen

    def count(self, group: int) -> float:
        return float(self._counts[group].sum())

    def report(self, group: int, threshold: float) -> dict[str, object]:
        """The output's row for this column in one group.

        Drift needs both a PSI above `threshold` and a difference that is larger than chance.
        """
        observed = self._counts[group]
        unseen = self._unseen[group]
        total = max(observed.sum(), 1)
        row = {"column": self._name, "nulls": observed[NULL] / total, "status": "ok"}
        row["unseen"] = None if np.isnan(unseen) else unseen / total
        if self._trained is None or not any(self._trained.counts):
            return row
        if not observed.any():  # Every list is empty, which counts as NULL.
            observed = np.eye(len(observed))[NULL]
        dominant = self._rows_of_dominant_new_ids(group)
        observed = observed.copy()
        observed[UNSEEN] -= dominant
        expected = _expected_counts(self._trained, observed, tells_unseen=not np.isnan(unseen))
        # The rows of dominant new ids get a bin of their own, in which training had none.
        histograms = np.append(expected, 0), np.append(observed, dominant)
        drift_psi = psi(*histograms)
        has_drifted = drift_psi > threshold and differ(*histograms)
        small_ids = self._trained.small_ids
        if (
            small_ids
            and observed[OTHER]
            and not self._is_offset_by_other_groups(small_ids, group, threshold)
        ):
            draws = as_draws(np.array(small_ids.counts), self._small_counts[group], small_ids.burst)
            small_share = min(observed[OTHER] / observed.sum(), expected[OTHER] / expected.sum())
            drift_psi += small_share * psi(*draws)
            has_drifted = has_drifted or (drift_psi > threshold and differ(*draws))
        row |= {"psi": drift_psi, "nulls_trained": expected[NULL] / expected.sum()}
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

    def _is_offset_by_other_groups(self, small_ids: SmallIds, group: int, threshold: float) -> bool:
        """Whether this group's small ids differ from training's only because the groups divide them.

        For example, each region has its own stores, while all regions together look like training.
        """
        if len(self._small_counts) == 1:
            return False
        trained = np.array(small_ids.counts)
        together = self._all_small_counts
        draws = as_draws(trained, together, small_ids.burst)
        if psi(*draws) > threshold and differ(*draws):
            return False
        # One day that collapses among thirty hardly moves their PSI, but it overfills its buckets.
        group_counts = self._small_counts[group]
        group_surplus = np.minimum(group_counts, surplus(trained, together, small_ids.burst))
        return bool(group_surplus.sum() < _LEAST_SURPLUS_SHARE * group_counts.sum())

    @cached_property
    def _all_small_counts(self) -> np.ndarray:
        """The small ids' buckets, summed over all groups. Read it only once every row is counted."""
        return self._small_counts.sum(axis=0)

    def _has_moved(self, group: int) -> bool:
        """Whether the mean has moved enough for drift. Only predictions have this condition."""
        return True


def _expected_counts(trained: Distribution, observed: np.ndarray, tells_unseen: bool) -> np.ndarray:
    """Training's counts, adjusted to the observed share of new ids as far as that share is usual.

    `tells_unseen` says whether the model can tell which ids it has not seen.
    """
    counts = np.array(trained.counts)
    if trained.kind != "ids" or not (counts[:NULL].any() and observed[:NULL].any()):
        return counts
    new_ids_bin = len(counts) + (UNSEEN if tells_unseen else OTHER)
    trained_share = counts[new_ids_bin] / counts[:NULL].sum()
    if tells_unseen:
        least = 0.0
        most = max(trained_share, trained.usual_new_share)
    else:  # New ids fall among the others.
        least = trained_share
        most = trained_share + (1 - trained_share) * trained.usual_new_share
    share = float(np.clip(observed[new_ids_bin] / observed[:NULL].sum(), least, most))
    return np.append(with_share(counts[:NULL], new_ids_bin, share), counts[NULL])


class _PredictionHistogram(_ColumnHistogram):
    """The histogram of the model's predictions, which also tracks their mean."""

    def __init__(self, reference: Reference, groups: int) -> None:
        super().__init__("prediction", reference.prediction, groups)
        self._learned = reference.learned
        self._sums = np.zeros(groups)
        self._may_rise = reference.may_rise  # If so, only a fall of the mean is drift.

    def add(self, groups: np.ndarray, values: np.ndarray, spare: None = None) -> None:  # type: ignore[override]
        """Counts the predictions, and adds them to their groups' sums.

        Unlike a column's `add`, it returns nothing.
        """
        super().add(groups, values, spare=None)
        self._sums += np.bincount(groups, np.nan_to_num(values), len(self._sums))

    def _has_moved(self, group: int) -> bool:
        """Whether the mean prediction has moved from the reference's. True if that has no mean.

        A model is surer of learned rows than of new ones, so only their means are comparable. A
        model of events stores a mean too. A model of rows whose reference is of held-out rows
        stores none, and then the histograms alone decide.
        """
        if self._learned is None:
            return True
        mean, spread = self._learned
        count = self._counts[group].sum()
        fall = mean - self._sums[group] / count
        shift = fall if self._may_rise else abs(fall)
        four_standard_errors = 4 / count**0.5
        return shift > spread * max(_MIN_MEAN_SHIFT, four_standard_errors)


class _Histograms(NamedTuple):
    columns: list[_ColumnHistogram]
    prediction: _PredictionHistogram
    known_prediction: _PredictionHistogram  # Of the rows that have no unseen id

    def report(self, group: int, threshold: float) -> list[dict[str, object]]:
        rows = [each.report(group, threshold) for each in self.columns]
        prediction = self.prediction.report(group, threshold)
        known_count = self.known_prediction.count(group)
        has_known_rows = known_count >= _LEAST_KNOWN_SHARE * self.prediction.count(group)
        are_columns_ok = all(row["status"] == "ok" for row in rows)
        only_prediction_drifts = prediction["status"] == "drift" and are_columns_ok
        # New ids score unlike known ones. While their share is ordinary, that is no drift.
        if only_prediction_drifts and has_known_rows:
            prediction = self.known_prediction.report(group, threshold)
        return [*rows, prediction]


def _count_rows(model: ListModel, dataset: Dataset, parts: list[np.ndarray]) -> _Histograms:
    """Counts and scores every row. `parts` has the row numbers of each group."""
    reference = _reference(model)
    groups = np.zeros(dataset.rows, np.intp)
    for number, rows in enumerate(parts):
        groups[rows] = number
    metadata = model.stored.metadata
    needed = needed_columns(metadata)
    sources = {
        name: source
        for name, source in sources_of(metadata.features).items()
        if name in needed or dataset.columns.find(name)
    }
    histograms = {
        name: _ColumnHistogram(name, reference.columns[name], len(parts)) for name in sources
    }
    prediction = _PredictionHistogram(reference, len(parts))
    known_prediction = _PredictionHistogram(reference, len(parts))
    meter = Meter("Comparing", dataset.rows)
    start = 0
    if isinstance(model, RowModel):
        spare = spare_of(model.scorer.encoder)
    else:
        assert model.log is not None
        spare = spare_in(model.log)
    for batch in dataset.batches(sources):
        batch_groups = groups[start : start + len(batch[needed[0]])]
        is_known = np.ones(len(batch_groups), bool)
        for name, source in sources.items():
            source = None if reference.columns[name].kind == "presence" else source
            values, rows = values_of(name, source, batch[name])
            spare_counts = spare(name, values) if isinstance(source, Ids) else None
            is_unseen = histograms[name].add(batch_groups[rows], values, spare_counts)
            is_known[rows[is_unseen]] = False
        predictions = _predictions(model, batch)
        prediction.add(batch_groups, predictions)
        known_prediction.add(batch_groups[is_known], predictions[is_known])
        start += len(batch_groups)
        meter.advance(len(batch_groups))
    return _Histograms(list(histograms.values()), prediction, known_prediction)


def _predictions(model: ListModel, columns: dict[str, pa.Array]) -> np.ndarray:
    if not isinstance(model, RowModel):
        return pair_scores(model, pa.table(columns))
    encoded = Encoded.of(model.scorer.encoder.encode(columns, Tally()))
    return watched_predictions(model.scorer.objective, model.scorer.outputs(encoded))


def _reference(model: ListModel) -> Reference:
    """Loads the model's reference, or approximates one for a version that was saved without."""
    reference = Reference.load(model.stored)
    if reference is None:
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
