"""Turns the raw options of TO TRAIN into checked TrainSettings, and settings back into options.

A *search* trains once for each *trial*, with values from its *space*: the range.* and choice.*
options.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.models.combinations import check_combinations
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.declaration import OptionError, names_in, read_group
from sqlrec_runtime.spec.options.groups import check_names
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.optimizers import Optimizer
from sqlrec_runtime.spec.options.search import PREFIXES, Range, read_space
from sqlrec_runtime.spec.options.validation import ValidationOptions

# The train.* options that do not go with a hyperparameter search
_SINGLE_FIT_OPTIONS = (
    "online_by",
    "tensorboard",
    "profile_steps",
    "save_checkpoints_steps",
    "save_checkpoints_secs",
)


def read_settings(model_type: ModelType, values: Mapping[str, Any]) -> TrainSettings:
    """Checks the names, values and combinations of a model's options, and sorts them into groups."""
    values = model_type.with_our_names(values)
    space = read_space(values)
    values = dict(model_type.defaults) | {
        name: value for name, value in values.items() if not name.startswith(PREFIXES)
    }
    declared_groups = model_type.option_groups(values)
    known = {*names_in(declared_groups), *ignored_options(values, model_type)}
    # Options that no group declares, and that the model hands on to its constructor or library
    keywords = {
        name.removeprefix("model."): value
        for name, value in values.items()
        if model_type.takes_undeclared(name) and name not in known
    }
    known |= {f"model.{name}" for name in keywords}
    check_names((name for name in values if name not in known), declared_groups, model_type.name)
    groups = tuple((prefix, read_group(each, prefix, values)) for prefix, each in declared_groups)
    _, own_options = groups[0]
    keywords = own_options.model_dump(exclude_none=True) | keywords
    given = {name: value for name, value in values.items() if not name.startswith("tune.")}
    settings_class = model_type.settings_class or TrainSettings
    settings: TrainSettings = settings_class(model_type, groups, keywords, space, given)
    check_combinations(settings)
    if space:
        _check_search(settings)
    return settings


def settings_at(settings: TrainSettings, point: Mapping[str, Any]) -> TrainSettings:
    """A copy of the settings in which the options in `point` are changed, as for one trial."""
    changed = read_settings(settings.model_type, settings.given | dict(point))
    return replace(changed, row_time=settings.row_time)


def resolved_options(settings: TrainSettings) -> dict[str, Any]:
    """Every option that has a value, by its full name.

    Defaults are included, so that a stored model keeps its meaning when a release changes them.
    """
    values = {settings.model_type.prefix + name: value for name, value in settings.keywords.items()}
    for prefix, group in settings.groups:
        for name, value in group.model_dump(exclude_none=True).items():
            values[prefix + name] = value
        if isinstance(group, Optimizer):
            # The group under dnn_optimizer., for example, was chosen by model.dnn_optimizer.
            values[f"model.{prefix[:-1]}"] = group.name
    if any(type(group) is ValidationOptions for _, group in settings.groups):
        values["validation.refit"] = validation_policy(settings).refits
    if validation_policy(settings).asks_for_a_random_split:
        values["validation.by"] = "none"
    return values


def _check_search(settings: TrainSettings) -> None:
    """Checks a search against its model before any data is read."""
    advice = "Leave it out, and add it to the winner's statement, which SHOW TRAIN gives."
    for option in _SINGLE_FIT_OPTIONS:
        if getattr(settings.train, option):
            name = f"train.{option}"
            raise OptionError(name, f"{name} does not go with a search. {advice}", in_value=False)
    if Shape.of(settings.cluster).is_cluster:
        sizes = ("num_ps", "max_ps", "num_workers", "num_evaluator")
        name = next(f"train.{each}" for each in sizes if getattr(settings.cluster, each))
        raise OptionError(
            name, f"A search runs in one process, not on a cluster. {advice}", in_value=False
        )
    for name, searched in settings.space.items():
        typed_name = searched.prefix + name
        ignored = ignored_options([name], settings.model_type)
        if name in ignored:
            raise OptionError(
                typed_name, f"{name} has no effect here: {ignored[name]}.", in_value=False
            )
        samples = list(searched.values)
        if isinstance(searched, Range) and not searched.is_whole:
            # An option that takes only integers must refuse a range of real numbers. These uneven
            # weights make it unlikely that the sample between the ends is a whole number.
            samples.append(0.63 * searched.low + 0.37 * searched.high)
        for value in samples:
            try:
                settings_at(settings, {name: value})
            except OptionError as error:
                raise OptionError(typed_name, str(error), error.in_value) from None
