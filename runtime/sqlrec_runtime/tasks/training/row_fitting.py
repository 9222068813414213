"""The steps of training (see fitting.py) for a model that learns from labelled rows.

The *family* is the model's implementation, which encodes rows (`prepare`) and fits. The *base* is
the stored version that a warm start begins from. To *refit* is to train again with the validation
rows included. The *journal* holds the notes from which an interrupted job resumes. In a cluster,
only the *chief* process measures and saves.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sqlrec_runtime.catalog.loading import load_scorer
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.split import Rows, Split, split_rows
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.recommending.indexing import INDEX_RECALL
from sqlrec_runtime.recommending.models import TOWER_INDEX
from sqlrec_runtime.recommending.vector_index import VectorIndex
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.datasets import first_rows, segments
from sqlrec_runtime.spec.columns import Categorical, Embedding, Feature
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metadata import Baselines
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.reading import settings_at
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.models.warm_start import check_inheritance, warm_start_policy
from sqlrec_runtime.spec.options.shared import VocabularyOptions
from sqlrec_runtime.store.arrays import add_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.tasks.training.baseline import compare_with_linear
from sqlrec_runtime.tasks.training.fitting import Fitting, Metrics
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.plausibility import refit_did_harm
from sqlrec_runtime.tasks.training.recipe import Recipe

_SHOWN_SEGMENTS = 50  # The most values of validation.segment whose metrics are reported


class RowFit(NamedTuple):
    """A fitted model, with the settings and features that it was fitted with."""

    training: Training
    fitted: Fitted


class RowFitting(Fitting[RowFit]):
    def __init__(
        self,
        recipe: Recipe,
        family: RowFamily,
        training: Training,
        everything: list[Rows],
        journal: Journal | None,
    ) -> None:
        """`everything` has the rows of the query, and then any of validation.select."""
        self._recipe = recipe
        self._family = family
        self._everything = everything
        self._journal = journal
        # The last trial's encoded rows, under their `_encoding_key`
        self._encoding: tuple[object, Prepared] | None = None
        settings = training.settings
        base = training.base
        self._rows, validation, is_by_time = self._split(settings)
        if not is_by_time:  # The default refit is only for a split by time.
            settings = replace(settings, row_time=None)
        held_out_count = len(validation.rows) if validation else 0
        warm_start = warm_start_policy(settings.model_type)
        if base and warm_start.updates_once(settings, base.metadata.options, held_out_count):
            emit(
                Notice(
                    "The validation rows are too few to tell when to stop, so this is one epoch."
                )
            )
            settings = settings_at(settings, {"train.epoch": 1})
        self.settings = settings
        self._training = replace(training, settings=settings)
        if training.label.task == "retrieval" and validation is not None:
            emit(Notice("While it trains, the validation loss that is shown is 1 - recall@10."))
        if validation is not None and not settings.model_type.why_ignored("validation.steps"):
            batch_size = self._training.suited_to(self._rows).settings.train.batch_size or 1
            measured_rows = first_rows(validation.rows, settings.validation.steps, batch_size)
            validation = validation._replace(rows=measured_rows)
        self._validation = validation

    def search_defaults(self) -> Mapping[str, object]:
        if self._validation is None:
            raise Error(
                "A search needs validation rows to compare its trials on. Select more rows."
            )
        return search_policy(self._training.suited_to(self._rows).settings).defaults()

    def fit(self, settings: TrainSettings) -> RowFit:
        training = self._training_with(settings)
        prepared = self._family.prepare(training, [self._rows], self._validation)
        fitted = self._family.fit(training, prepared)
        self._recipe.trials = fitted.trials
        return RowFit(training, fitted)

    def trial(self, settings: TrainSettings, metric: str) -> tuple[float | None, RowFit]:
        training = replace(self._training_with(settings), started=time.monotonic())
        column_policy(settings).check_label(training.label)
        if training.base is not None:
            check_inheritance(training.base.metadata, settings, training.features, training.label)
        prepared = self._shared_encoding(training)
        fitted = self._family.fit(replace(training, checkpoints=None), prepared)
        assert fitted.prepared.validation is not None
        names = [] if metric == "loss" else [metric]
        metrics = self._measure(fitted, fitted.prepared.validation, names, quiet=True)
        return metrics[metric], RowFit(training, fitted)

    def validate(self, fit: RowFit) -> Metrics | None:
        training, fitted = fit
        self._encoding = None  # The trials are over.
        held_out = fitted.prepared.validation
        source = fitted.prepared.sources[1]  # The validation rows before they were encoded
        if held_out is None or source is None:
            return None
        if not training.team.is_chief:
            return {}  # Not None, so that this process takes part in a refit too.
        names = validation_policy(training.settings).metric_names(training.label)
        metrics = self._measure(fitted, held_out, names) | fitted.metrics
        self._recipe.baselines = self._compare_with_baseline(fit, metrics)
        if column := training.settings.validation.segment:
            self._report_segments(fitted, names, source.dataset, column)
        return metrics

    def plan_refit(self, fit: RowFit, metrics: Metrics) -> Callable[[], RowFit] | None:
        if self._journal is not None:
            self._journal.note("baselines", self._recipe.baselines)
            self._journal.note("validated", [metrics, fit.fitted.refit_schedule])
        emit(Notice("Training again, on the validation rows too."))
        return partial(self._refit, fit.training, fit.fitted.refit_schedule)

    def resume_refit(self, settings: TrainSettings) -> tuple[RowFit, Metrics] | None:
        if self._journal is None:
            return None
        noted = self._journal.recall("validated")
        if not noted:
            return None
        metrics, refit_schedule = noted
        self._recipe.baselines = self._journal.recall("baselines") or {}
        return self._refit(self._training_with(settings), refit_schedule), metrics

    def save(self, fit: RowFit, metrics: Metrics) -> StoredModel | None:
        training, fitted = fit
        if not training.team.is_chief:
            return None
        recipe = self._recipe
        settings = training.settings
        base = training.base
        was_refitted = validation_policy(settings).refits and not recipe.is_interrupted
        # A retrieval's loss depends on the items that compete, so two models' losses do not compare.
        can_compare = was_refitted and training.label.task != "retrieval"
        query_rows = self._everything[0]
        if base and can_compare and refit_did_harm(query_rows, fitted.scorer, load_scorer(base)):
            return recipe.save_unchanged(base, settings)
        if settings.negatives.negatives and not settings.negatives.negatives_from:
            # TO MONITOR will be given real rows, and no drawn ones.
            fitted = replace(fitted, prepared=fitted.prepared.only_positives())
        recipe.features = training.features
        recipe.keep_events(query_rows.dataset, settings)
        index = self._index_of(fit)
        if index is not None:
            metrics = metrics | {INDEX_RECALL: index.recall}

        def write(upload: Upload) -> None:
            self._family.save(upload, fitted, base)
            if index is not None:
                index.save(upload, TOWER_INDEX)
                add_array(upload, f"{TOWER_INDEX}/vectors.npy", index.vectors)

        return recipe.save(
            write,
            settings,
            base,
            summary=fitted.prepared.summary,
            metrics=metrics,
            rows=fitted.rows,
            steps=fitted.steps + (base.metadata.steps if base else 0),
            slices=base.metadata.slices if base else {},
        )

    def _index_of(self, fit: RowFit) -> VectorIndex | None:
        """The search index of the items' vectors. Only the subclass for two towers has one."""
        return None

    def _split(self, settings: TrainSettings) -> Split:
        return split_rows(self._everything, self._recipe.label, settings, self._recipe.date_order)

    def _measure(
        self, fitted: Fitted, held_out: Examples, names: list[str], quiet: bool = False
    ) -> Metrics:
        return measure_examples(fitted.scorer, held_out, names, quiet)

    def _compare_with_baseline(self, fit: RowFit, metrics: Metrics) -> Baselines:
        return compare_with_linear(fit.training, fit.fitted, metrics)

    def _report_segments(
        self, fitted: Fitted, names: list[str], dataset: Dataset, column: str
    ) -> None:
        """Emits the metrics for each value of `column`, which is validation.segment."""
        held_out = fitted.prepared.validation
        assert held_out is not None
        values, parts = segments(dataset, column, held_out.rows)
        for value, part in zip(values[:_SHOWN_SEGMENTS].to_pylist(), parts, strict=False):
            segment = held_out._replace(rows=held_out.rows[part])
            metrics = self._measure(fitted, segment, names, quiet=True)
            figures = [f"{name} {each:.4g}" for name, each in metrics.items() if each is not None]
            emit(Notice(f"{column} = {value}: {len(part):,} rows, {', '.join(figures)}"))
        if len(parts) > _SHOWN_SEGMENTS:
            emit(Notice(f"TO EVALUATE gives all {len(parts):,} segments."))

    def _training_with(self, settings: TrainSettings) -> Training:
        """The training under these settings, which in a search are a trial's."""
        training = self._training
        if self.settings.space:
            features = _trial_features(training, settings, self._recipe.stated_dims)
            training = replace(training, features=features, settings=settings)
        return training.suited_to(self._rows)

    def _refit(self, training: Training, refit_schedule: Any) -> RowFit:
        """Fits on all rows. `refit_schedule` is the family's record of how long to train."""
        prepared = self._family.prepare(training, self._everything, validation=None, announce=False)
        return RowFit(training, self._family.fit(training, prepared, refit_schedule))

    def _shared_encoding(self, training: Training) -> Prepared:
        """Encodes the rows for a trial, or reuses the last trial's encoding if the options allow."""
        key = _encoding_key(self._family, training)
        if self._encoding is None or key is None or self._encoding[0] != key:
            is_first = self._encoding is None
            prepared = self._family.prepare(
                training, [self._rows], self._validation, announce=is_first
            )
            self._encoding = key, prepared
        prepared = self._encoding[1]
        if prepared.encoder.features == training.features:
            return prepared
        encoder = prepared.encoder.with_features(training.features, training.settings.for_column)
        summary = summarize(encoder, prepared.tally, self._family.embedding_dims(training, encoder))
        return prepared._replace(encoder=encoder, summary=summary)


def _trial_features(
    training: Training, settings: TrainSettings, stated: Collection[str]
) -> list[Feature]:
    """The features under a trial's settings.

    Embeddings get the trial's embedding.dim, except for the columns whose width was `stated`.
    """
    usual_dim = training.settings.embedding.dim
    features = []
    for feature in training.features:
        if (
            isinstance(feature, Embedding)
            and feature.dim == usual_dim
            and (feature.share or feature.column) not in stated
        ):
            feature = replace(feature, dim=settings.embedding.dim)
        features += column_policy(settings).adapted(feature)
    return features


def _encoding_key(family: RowFamily, training: Training) -> object:
    """A value that is equal for two trials if they can share encoded rows.

    It is None if the fit will change the encoding, by evicting ids.
    """
    options = [
        training.settings.for_column(f) for f in training.features if isinstance(f, Categorical)
    ]
    if any(each.evicts for each in options):
        return None
    # An embedding's width does not affect the encoded rows.
    features = [
        replace(feature, dim=1) if isinstance(feature, Embedding) else feature
        for feature in training.features
    ]
    vocabularies = [
        each.model_dump(include=set(VocabularyOptions.model_fields)) for each in options
    ]
    return features, vocabularies, family.scales_numbers(training)
