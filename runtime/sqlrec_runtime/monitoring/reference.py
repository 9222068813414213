"""The reference that TO MONITOR compares new rows with, which each version stores.

It holds a `Distribution` (a histogram) of each training column, and one of the model's predictions.
A histogram of ids has a bin for each common id. Its last three bins count the other (*small*) ids,
unseen ids, and NULLs. For versions from earlier releases, what is lacking is rebuilt from their
other files.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.data.values import arrays_in, plain
from sqlrec_runtime.features.distributions import (
    COMMON_SHARE,
    NULL,
    OTHER,
    UNSEEN,
    Distribution,
    Spare,
    describe,
    presence,
    sources_of,
    spare_of,
)
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.features.small_ids import SmallIds
from sqlrec_runtime.features.turnover import Timeline, late_cut, only_time_column
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.monitoring.overlap import RowSample
from sqlrec_runtime.recommending.event_model import EventModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Feature, Ids, columns_of
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

FILE = "distributions.json"
# A sample of the training rows has about this many values: rows times columns.
_SAMPLED_CELLS = 1_000_000
_SAMPLED_ROWS = (5_000, 100_000)  # The fewest and the most rows in a sample
_SCORED_ROWS = 4096  # The most rows whose predictions make the histogram of a model of rows
_SCORED_USERS = 1000  # The most users whose held-out events make that of a model of events
_ENOUGH_HELD_OUT = 50  # With fewer held-out rows or events, their scores are not used.


class Reference(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    columns: dict[str, Distribution]
    prediction: Distribution | None = None
    # The predictions' mean and standard deviation, if they are of rows that the model has learned.
    # It is surer of those than of any new ones, and only the mean is the same for both. A model of
    # events has them here too, although its scores are of held-out events.
    learned: tuple[float, float] | None = None
    # A recommender's scores rise with its refit and with longer histories, so only a fall is drift.
    may_rise: bool = False
    # Hashes of some training rows, which show whether a model is judged on rows that it has learned
    row_sample: RowSample | None = None

    @classmethod
    def of_rows(cls, scorer: Scorer, prepared: Prepared) -> "Reference":
        """Builds the reference of a model of rows, from a sample of its training rows."""
        encoder = scorer.encoder
        held_out = prepared.validation
        part = prepared.sources[0][0]
        sampled = _sample(part, len(encoder.columns))
        attributes = columns_of(
            [feature for feature in encoder.features if feature.group in ("user", "item")]
        )
        time_column = prepared.time_column or only_time_column(part.dataset, attributes)
        time_column = time_column and part.dataset.columns.find(time_column)
        taken = part.dataset.take([*encoder.columns, *filter(None, [time_column])], sampled)
        rows = taken.select(encoder.columns)
        learned_rows = taken.filter(np.isin(sampled, part.rows))
        row_sample = None
        label = scorer.objective.label
        # A two-tower model gets no row sample: either it keeps its events, or it must store nothing
        # that tells of a user.
        if len(learned_rows) and not (label.is_unsupervised or label.task == "retrieval"):
            row_sample = RowSample.of(learned_rows, len(part.rows), encoder.columns, time_column)
        timeline = Timeline.of_rows(part, sampled, time_column)
        columns = describe(encoder.features, rows, spare_of(encoder), timeline)
        has_held_out = held_out is not None and len(held_out.rows) >= _ENOUGH_HELD_OUT
        if not has_held_out and label.task == "retrieval":
            return cls(columns=columns)
        if held_out is not None and has_held_out:
            outputs = scorer.outputs(held_out.data, held_out.rows[:_SCORED_ROWS])
        else:  # Encoded anew, since the fit may have evicted ids
            spaced_rows = rows.take(np.arange(0, len(rows), 1 + len(rows) // _SCORED_ROWS))
            outputs = scorer.outputs(Encoded.of(encoder.encode(arrays_in(spaced_rows), Tally())))
        values = watched_predictions(scorer.objective, outputs)
        finite = values[np.isfinite(values)]
        learned = None if has_held_out or not len(finite) else (finite.mean(), finite.std())
        prediction = Distribution.of(values)
        return cls(columns=columns, prediction=prediction, learned=learned, row_sample=row_sample)

    @classmethod
    def of_events(
        cls,
        features: Sequence[Feature],
        log: EventLog,
        scores: np.ndarray | None,
        keeps_users: bool,
    ) -> "Reference":
        """Builds the reference of a model of events. `scores` are those of held-out events.

        Without `keeps_users`, the users' column gets a histogram that holds no id.
        """
        events = log.histories
        chosen = np.random.default_rng(0).permutation(len(events.items))[: _SAMPLED_ROWS[1]]
        (user,) = log.columns.user
        rows = log.items.table.take(events.items[chosen])
        rows = rows.append_column(user, log.users.table[user].take(events.rows[chosen]))
        columns = describe(features, rows, spare_in(log), _timeline_of_events(log, chosen))
        if not keeps_users:
            columns[user] = presence(np.zeros(len(rows)))
        if scores is None:
            return cls(columns=columns)
        usual = float(np.nanmean(scores)), float(np.nanstd(scores))
        return cls(
            columns=columns, prediction=Distribution.of(scores), learned=usual, may_rise=True
        )

    @classmethod
    def of_earlier_version(cls, stored: StoredModel, scorer: Scorer) -> "Reference":
        """Builds a reference for a version that stored none, from its counts and typical values."""
        metadata = stored.metadata
        typical = load_background(stored)
        columns = describe(metadata.features, typical, lambda *_: None)
        vocabularies = {
            field.feature.column: vocabulary for field, vocabulary in scorer.encoder.vocabularies()
        }
        nulls = {row.column: row.nulls for row in metadata.summary}
        for column, source in sources_of(metadata.features).items():
            share = min(nulls.get(column, 0) / max(metadata.rows, 1), 0.999)
            ids = vocabularies[column].admitted if column in vocabularies else None
            if isinstance(source, Ids) and ids is not None and len(ids):
                # The remaining rows had ids too rare to be kept. The placeholder "\0" stands for
                # them.
                rest = 0 if source.pooled else metadata.rows * (1 - share) - ids.counts.sum()
                texts = pa.concat_arrays([ids.texts, pa.array(["\0"], ids.texts.type)])
                weights = np.append(ids.counts, max(rest, 0))
                distribution = Distribution.of(texts, np.append(ids.counts - 1, 0), weights)
                columns[column] = _without_id(distribution, "\0")
            elif isinstance(source, Ids) and not source.pooled:
                columns[column] = Distribution.of(plain(typical[column]))
            # The last bin, of NULLs, is set from the share that the metadata gives.
            counts = columns[column].counts[:NULL]
            if not any(counts):
                counts = [*counts[:-2], 1, 0]  # All values count as other ids.
            columns[column] = columns[column].model_copy(
                update={"counts": [*counts, sum(counts) * share / (1 - share)]}
            )
        return cls(columns=columns)

    def completed(
        self, metadata: ModelMetadata, encoder: Encoder | None, log: EventLog | None
    ) -> "Reference":
        """Returns a copy with what store format 2 lacked about small and new ids, from other files."""
        columns = dict(self.columns)
        earlier = [
            name
            for name, distribution in columns.items()
            if distribution.kind == "ids" and not distribution.as_written
        ]
        if earlier and encoder is None and log is not None and log.keeps_events:
            columns = self.of_events(metadata.features, log, scores=None, keeps_users=True).columns
        else:
            for name in earlier:
                small_ids = _small_ids_of_earlier_version(name, columns[name], metadata, encoder)
                columns[name] = columns[name].model_copy(update={"small_ids": small_ids})
        return self.model_copy(update={"columns": columns})

    def save(self, upload: Upload) -> None:
        upload.add(FILE, self.model_dump_json().encode())

    @classmethod
    def load(cls, stored: StoredModel) -> "Reference | None":
        return cls.model_validate_json(stored.read(FILE)) if FILE in stored.manifest.files else None


def watched_predictions(objective: Objective, outputs: np.ndarray) -> np.ndarray:
    """Returns the one number for each row whose drift is watched.

    It is the first label's prediction: of several classes the likeliest, and of a vector the mean.
    """
    part, output_columns = objective.parts[0]
    values = part.predictions(outputs[:, output_columns])
    if values.ndim == 1:
        return values
    return values.argmax(axis=1) * 1.0 if part.label.classes else values.mean(axis=1)


def held_out_scores(model: EventModel, held_out: HeldOut) -> np.ndarray | None:
    """Returns the model's scores for some users' held-out events, or None if there are too few."""
    scores = HeldOutLists.of(held_out.sample(_SCORED_USERS)).scores(model)
    return scores if len(scores) >= _ENOUGH_HELD_OUT else None


def spare_in(log: EventLog) -> Spare:
    """Returns a function that gives each user's or item's id its number of events in the log.

    An unknown id gets 0, and a column of neither gets None.
    """

    def spare(column: str, values: pa.Array) -> np.ndarray | None:
        if column in log.columns.user and log.keeps_events:
            ids = log.users
            counts = log.histories.lengths
        elif column in log.columns.item:
            ids = log.items
            counts = np.bincount(log.histories.items, minlength=len(log.items))
        else:
            return None
        return np.append(np.maximum(counts, 1), 0)[ids.numbers(pa.table({column: values}))]

    return spare


def _without_id(distribution: Distribution, unknown: str) -> Distribution:
    """Returns the distribution with one id's count moved to the bin of unseen ids."""
    if unknown not in distribution.ids:
        return distribution
    position = distribution.ids.index(unknown)
    counts = list(distribution.counts)
    counts[UNSEEN] += counts.pop(position)
    ids = [text for text in distribution.ids if text != unknown]
    return distribution.model_copy(update={"ids": ids, "counts": counts})


def _small_ids_of_earlier_version(
    column: str, trained: Distribution, metadata: ModelMetadata, encoder: Encoder | None
) -> SmallIds | None:
    """Estimates how a column's small ids were spread, for a version that did not store that."""
    if not trained.counts[OTHER]:
        return None
    # A vocabulary's counts serve, unless they include other rows or other columns.
    if encoder and not (metadata.warm_start or metadata.options.get("train.negatives")):
        shared = [field.owner for field in encoder.fields]
        for field, vocabulary in encoder.vocabularies():
            if field.feature.column == column and field not in shared:
                ids = vocabulary.admitted
                is_small = trained.bins(ids.texts, spare=None) == trained.size + OTHER
                return SmallIds.of(ids.texts.filter(is_small), ids.counts[is_small])
    # Otherwise it is only known that none of them had the share that earns a bin.
    return SmallIds.evenly_spread(trained.counts[OTHER] / sum(trained.counts) / COMMON_SHARE)


def _sample(part: Rows, column_count: int) -> np.ndarray:
    """Returns all labelled rows if they are few, or else the first (shuffled) training rows."""
    count = int(np.clip(_SAMPLED_CELLS // column_count, *_SAMPLED_ROWS))
    rows = part.targets.labelled()
    return rows if len(rows) <= count else np.sort(part.rows[:count])


def _timeline_of_events(log: EventLog, sampled: np.ndarray) -> Timeline | None:
    """Splits the log into early and late events, to learn how fast new ids appear."""
    if log.times is None or (cut := late_cut(log.times[sampled])) is None:
        return None
    is_early = ~(log.times > cut)
    users = log.users.table.take(np.unique(log.histories.rows[is_early]))
    items = log.items.table.take(np.unique(log.histories.items[is_early]))

    def early_rows(columns: list[str]) -> Iterator[dict[str, pa.Array]]:
        tables = {name: items if name in items.column_names else users for name in columns}
        yield {name: table[name].combine_chunks() for name, table in tables.items()}

    return Timeline(log.times[sampled], cut, early_rows)
