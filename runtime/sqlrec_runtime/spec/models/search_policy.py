"""Decides what a hyperparameter search tries, and by which metric it compares its trials.

A search's *space* is its range.* and choice.* options: the values to try for each option.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.reading import resolved_options
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import warm_start_policy
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.search import tuned_metric


@dataclass(frozen=True)
class SearchPolicy:
    """The default policy for searches. A family of models names its own subclass in its ModelType."""

    settings: TrainSettings

    @property
    def searches_the_loss(self) -> bool:
        """Whether the loss function is searched. If so, two trials' losses cannot be compared."""
        return any(
            name.startswith(("model.loss", "loss.", "objective")) for name in self.settings.space
        )

    def tuned_metric(self, label: Label) -> str:
        """The checked name of the metric that compares trials: tune.metric, or else its default."""
        metric = self.settings.tune.metric or self._default_tuned_metric(label)
        if metric != "loss":
            return tuned_metric(label, metric, self.settings.validation.group)
        if self.searches_the_loss:
            message = "Losses of different kinds cannot be compared. Name another in tune.metric."
            raise OptionError("tune.metric", message)
        return metric

    def _default_tuned_metric(self, label: Label) -> str:
        if label.task == "retrieval":
            return "recall@10"
        return "ndcg@10" if self.settings.ranks else "loss"

    def own_space(self) -> dict[str, Any] | None:
        """The space to search if a statement has tune.* options but no space.

        Returns None if the model proposes its own trials, which tune.* then only limits.
        """
        return dict(self.settings.model_type.space)

    def defaults(self) -> dict[str, Any]:
        """Every option's value without a search, including defaults that only a library knows."""
        return resolved_options(self.settings)


def search_policy(settings: TrainSettings) -> SearchPolicy:
    return (settings.model_type.search_policy or SearchPolicy)(settings)


def implied_space(
    settings: TrainSettings, typed: Mapping[str, Any], is_warm: bool
) -> dict[str, Any]:
    """The range.* and choice.* options to add to a statement that has tune.* but no space.

    They are the model's default space, without the options that the statement sets itself
    (`typed`), and without those that a warm start cannot change.

    Raises an OptionError if the statement leaves no option open to search.
    """
    model = settings.model_type
    tune_options = [name for name in typed if name.startswith("tune.")]
    if not tune_options or settings.space:
        return {}
    default_space = search_policy(settings).own_space()
    if default_space is None:
        return {}
    warm_start = warm_start_policy(model)
    left_open = {}
    for option, values in default_space.items():
        name = option.partition(".")[2]
        if name in typed or warm_start.overridden(name, typed):
            continue
        if is_warm and warm_start.is_fixed(name, {}):
            continue
        left_open[option] = values
    if not left_open:
        message = f"{model.name} has nothing left to search here. Add range. or choice. options."
        raise OptionError(tune_options[0], message, in_value=False)
    return left_open
