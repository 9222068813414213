"""The trials of a model of rows. They share an encoding for as long as their options allow."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Family, Fitted, Training
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.recommending.measuring import measure_examples
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Categorical, Embedding, Feature
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import check_inheritance
from sqlrec_runtime.spec.options.shared import VocabularyOptions
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.search import search


def search_rows(
    recipe: Recipe,
    family: Family,
    training: Training,
    rows: Rows,
    validation: Rows | None,
    journal: Journal | None,
) -> tuple[Training, Fitted]:
    if validation is None:
        raise Error("A search needs validation rows to compare its trials on. Select more rows.")
    shared: list[tuple[Any, Prepared]] = []

    def prepared_for(own: Training) -> Prepared:
        key = _encoding_key(family, own)
        if not shared or key is None or shared[0][0] != key:
            shared[:] = [(key, family.prepare(own, [rows], validation, announce=not shared))]
        prepared = shared[0][1]
        if prepared.encoder.features == own.features:
            return prepared
        encoder = prepared.encoder.with_features(own.features, own.settings.for_column)
        summary = summarize(encoder, prepared.tally, family.embedding_dims(own, encoder))
        return prepared._replace(encoder=encoder, summary=summary)

    def fit(settings: TrainSettings, metric: str) -> tuple[float | None, tuple[Training, Fitted]]:
        features = _features(training, settings, recipe.stated_dims)
        settings.check_label(training.label)
        if training.base is not None:
            check_inheritance(training.base.metadata, settings, features, training.label)
        own = replace(training, features=features, settings=settings, started=time.monotonic())
        own = replace(own.suited_to(rows), trials=Trials())
        fitted = family.fit(replace(own, checkpoints=None), prepared_for(own))
        assert fitted.prepared.validation is not None
        names = [] if metric == "loss" else [metric]
        found = measure_examples(fitted.scorer, fitted.prepared.validation, names, quiet=True)
        return found[metric], (own, fitted)

    defaults = training.suited_to(rows).settings.defaults()
    return search(recipe, training.settings, defaults, fit, journal)[1]


def _features(
    training: Training, settings: TrainSettings, stated: Collection[str]
) -> list[Feature]:
    """As they would be derived under a trial's settings."""
    usual, dim = training.settings.embedding.dim, settings.embedding.dim
    resized = (
        replace(each, dim=dim)
        if isinstance(each, Embedding)
        and each.dim == usual
        and (each.share or each.column) not in stated
        else each
        for each in training.features
    )
    return [each for feature in resized for each in settings.adapted(feature)]


def _encoding_key(family: Family, training: Training) -> Any:
    """All that an encoding depends on. None if the fit will change it, by evicting ids."""
    options = [
        training.settings.for_column(f) for f in training.features if isinstance(f, Categorical)
    ]
    if any(each.evicts for each in options):
        return None
    return (
        [
            replace(each, dim=1) if isinstance(each, Embedding) else each
            for each in training.features
        ],
        [each.model_dump(include=set(VocabularyOptions.model_fields)) for each in options],
        family.scales_numbers(training),
    )
