"""What a search tries, and the metric by which it compares trials."""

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
    """A family subclasses this for what it does differently, and names it in its ModelType."""

    settings: TrainSettings

    @property
    def searches_the_loss(self) -> bool:
        """Then two trials' losses cannot be compared."""
        return any(
            name.startswith(("model.loss", "loss.", "objective")) for name in self.settings.space
        )

    def tuned_metric(self, label: Label) -> str:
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
        """The range. and choice. options that tune.* alone stands for.

        None if the model proposes its own trials, which tune.* then bounds.
        """
        return dict(self.settings.model_type.space)

    def defaults(self) -> dict[str, Any]:
        """As `resolved_options`, with any defaults that a library keeps to itself."""
        return resolved_options(self.settings)


def search_policy(settings: TrainSettings) -> SearchPolicy:
    return (settings.model_type.search_policy or SearchPolicy)(settings)


def implied_space(
    settings: TrainSettings, typed: Mapping[str, Any], is_warm: bool
) -> dict[str, Any]:
    """What to add to a statement that has tune.* alone: all of the space that it leaves open."""
    model = settings.model_type
    asked = [name for name in typed if name.startswith("tune.")]
    if not asked or settings.space or (space := search_policy(settings).own_space()) is None:
        return {}
    warm_start = warm_start_policy(model)
    left_open = {
        option: values
        for option, values in space.items()
        if (name := option.partition(".")[2]) not in typed
        and not warm_start.overridden(name, typed)
        and not (is_warm and warm_start.is_fixed(name, {}))
    }
    if not left_open:
        message = f"{model.name} has nothing left to search here. Add range. or choice. options."
        raise OptionError(asked[0], message, in_value=False)
    return left_open
