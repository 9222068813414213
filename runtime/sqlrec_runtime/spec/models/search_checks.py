"""Checks a search against its model before any data is read, and fills in the model's own space."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.search import Range

if TYPE_CHECKING:
    from sqlrec_runtime.spec.models.settings import TrainSettings

_OF_ONE_FIT = (
    "online_by",
    "tensorboard",
    "profile_steps",
    "save_checkpoints_steps",
    "save_checkpoints_secs",
)


def check_search(settings: "TrainSettings") -> None:
    advice = "Leave it out, and add it to the winner's statement, which SHOW TRAIN gives."
    for name in (f"train.{each}" for each in _OF_ONE_FIT if getattr(settings.train, each)):
        raise OptionError(name, f"{name} does not go with a search. {advice}", in_value=False)
    if Shape.of(settings.cluster).is_cluster:
        sizes = ("num_ps", "max_ps", "num_workers", "num_evaluator")
        name = next(f"train.{each}" for each in sizes if getattr(settings.cluster, each))
        raise OptionError(name, f"A search runs in one process, not on a cluster. {advice}", False)
    for name, each in settings.space.items():
        for why in ignored_options([name], settings.model_type).values():
            raise OptionError(each.prefix + name, f"{name} has no effect here: {why}.", False)
        # An option that takes only integers must refuse what lies between.
        is_real = isinstance(each, Range) and not each.is_whole
        between = [0.63 * each.values[0] + 0.37 * each.values[1]] if is_real else []
        for value in [*each.values, *between]:
            try:
                settings.at({name: value})
            except OptionError as error:
                raise OptionError(each.prefix + name, str(error), error.in_value) from None


def own_space(settings: "TrainSettings", typed: Mapping[str, Any], is_warm: bool) -> dict[str, Any]:
    """What to add to a statement that has tune.* alone: all of the space that it leaves open."""
    model, asked = settings.model_type, [name for name in typed if name.startswith("tune.")]
    if not asked or settings.space or (space := settings.own_space()) is None:
        return {}
    found = {
        option: values
        for option, values in space.items()
        if (name := option.partition(".")[2]) not in typed
        and not settings.overridden(name, typed)
        and not (is_warm and settings.is_fixed(name, {}))
    }
    if not found:
        message = f"{model.name} has nothing left to search here. Add range. or choice. options."
        raise OptionError(asked[0], message, in_value=False)
    return found
