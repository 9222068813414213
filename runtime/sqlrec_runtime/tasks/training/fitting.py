"""The steps that every training but an online one takes: search, fit, validate, refit and save.

To *refit* is to train again on all data, including what was held out for validation. A `Fit` is a
subclass's own record of one fitted model. The *journal* holds the notes from which an interrupted
job resumes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.search import search

Fit = TypeVar("Fit")
Metrics = dict[str, float | None]


class Fitting(ABC, Generic[Fit]):
    """Holds a training's data, already read and split, and performs each step on it.

    There are subclasses for models of rows, for two towers, and for models of events.
    """

    settings: TrainSettings  # The statement's own settings, before any search

    @abstractmethod
    def search_defaults(self) -> Mapping[str, object]:
        """The options' values in a run without a search. Raises an Error if nothing is held out."""

    @abstractmethod
    def fit(self, settings: TrainSettings) -> Fit:
        """Fits a model on the data that is not held out."""

    @abstractmethod
    def trial(self, settings: TrainSettings, metric: str) -> tuple[float | None, Fit]:
        """Fits one trial of a search. Returns its value of `metric`, and the fit."""

    @abstractmethod
    def validate(self, fit: Fit) -> Metrics | None:
        """Measures the fit and reports the result. Returns None if nothing is held out."""

    @abstractmethod
    def plan_refit(self, fit: Fit, metrics: Metrics) -> Callable[[], Fit] | None:
        """Returns a function that refits, or None if a refit would add no data.

        The function keeps only what it needs of `fit`, so that the rest can be freed first.
        """

    def resume_refit(self, settings: TrainSettings) -> tuple[Fit, Metrics] | None:
        """Refits at once if an earlier attempt at this job has validated already. Otherwise None."""
        return None

    @abstractmethod
    def save(self, fit: Fit, metrics: Metrics) -> StoredModel | None:
        """Saves a version. Returns None in a cluster's process that leaves the saving to its chief."""


def fit_and_save(
    recipe: Recipe, fitting: Fitting[Fit], journal: Journal | None
) -> StoredModel | None:
    """Takes a training through all its steps, and returns the saved version."""
    settings = fitting.settings
    fit = None
    if settings.space:
        settings, fit = search(recipe, settings, fitting.search_defaults(), fitting.trial, journal)
    refits = validation_policy(settings).refits and not recipe.is_interrupted
    resumed = fitting.resume_refit(settings) if refits else None
    if resumed:
        return fitting.save(*resumed)
    if fit is None:
        fit = fitting.fit(settings)
    metrics = fitting.validate(fit)
    if refits and metrics is not None:
        refit = fitting.plan_refit(fit, metrics)
        if refit:
            del fit  # Its tables may take most of the memory.
            fit = refit()
    return fitting.save(fit, metrics or {})
