"""The steps that every training takes: search, validate, fit again on everything, and save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.store.store import StoredModel
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.search import search

Fit = TypeVar("Fit")
Metrics = dict[str, float | None]


class Fitting(ABC, Generic[Fit]):
    """A family's data, read and split, and how each step is taken on it."""

    settings: TrainSettings  # The statement's

    @abstractmethod
    def search_defaults(self) -> Mapping[str, object]:
        """The options' values in a run with no search. It fails if nothing is held out."""

    @abstractmethod
    def fit(self, settings: TrainSettings) -> Fit:
        """Fits on what is not held out."""

    @abstractmethod
    def trial(self, settings: TrainSettings, metric: str) -> tuple[float | None, Fit]:
        """As `fit`, for a search, with the model's value of the metric."""

    @abstractmethod
    def validate(self, fit: Fit) -> Metrics | None:
        """Measures and reports. None if nothing is held out."""

    @abstractmethod
    def plan_refit(self, fit: Fit, metrics: Metrics) -> Callable[[], Fit] | None:
        """What fits on everything, if that adds any data. It keeps only what it needs of `fit`."""

    def resume_refit(self, settings: TrainSettings) -> tuple[Fit, Metrics] | None:
        """The fit on everything, if an earlier attempt at this job has validated already."""
        return None

    @abstractmethod
    def save(self, fit: Fit, metrics: Metrics) -> StoredModel | None:
        """None in a process that leaves the saving to its chief."""


def fit_and_save(
    recipe: Recipe, fitting: Fitting[Fit], journal: Journal | None
) -> StoredModel | None:
    settings = fitting.settings
    fit = None
    if settings.space:
        settings, fit = search(recipe, settings, fitting.search_defaults(), fitting.trial, journal)
    refits = validation_policy(settings).refits and not recipe.is_interrupted
    if refits and (resumed := fitting.resume_refit(settings)):
        return fitting.save(*resumed)
    if fit is None:
        fit = fitting.fit(settings)
    metrics = fitting.validate(fit)
    if refits and metrics is not None and (refit := fitting.plan_refit(fit, metrics)):
        del fit  # Its tables may take most of the memory.
        fit = refit()
    return fitting.save(fit, metrics or {})
