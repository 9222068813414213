"""Reads a statement's options into checked settings, and gives them back as options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.models.combinations import check_combinations
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import OptionError, names_in, read_group
from sqlrec_runtime.spec.options.groups import check_names
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.optimizers import Optimizer
from sqlrec_runtime.spec.options.search import PREFIXES, Range, read_space

_OF_ONE_FIT = (
    "online_by",
    "tensorboard",
    "profile_steps",
    "save_checkpoints_steps",
    "save_checkpoints_secs",
)


def read_settings(model_type: ModelType, values: Mapping[str, Any]) -> TrainSettings:
    values = model_type.with_our_names(values)
    space = read_space(values)
    values = dict(model_type.defaults) | {
        name: value for name, value in values.items() if not name.startswith(PREFIXES)
    }
    declared_groups = model_type.option_groups(values)
    known = {*names_in(declared_groups), *ignored_options(values, model_type)}
    keywords = {
        name.removeprefix("model."): value
        for name, value in values.items()
        if model_type.takes_undeclared(name) and name not in known
    }
    known |= {f"model.{name}" for name in keywords}
    check_names((name for name in values if name not in known), declared_groups, model_type.name)
    groups = tuple((prefix, read_group(each, prefix, values)) for prefix, each in declared_groups)
    keywords = groups[0][1].model_dump(exclude_none=True) | keywords
    given = {name: value for name, value in values.items() if not name.startswith("tune.")}
    settings_class = model_type.settings_class or TrainSettings
    settings: TrainSettings = settings_class(model_type, groups, keywords, space, given)
    check_combinations(settings)
    if space:
        _check_search(settings)
    return settings


def settings_at(settings: TrainSettings, point: Mapping[str, Any]) -> TrainSettings:
    """The settings with these options changed, as for one trial."""
    changed = read_settings(settings.model_type, settings.given | dict(point))
    return replace(changed, row_time=settings.row_time)


def resolved_options(settings: TrainSettings) -> dict[str, Any]:
    """Every option that has a value, defaults included, since defaults may change."""
    values = {settings.model_type.prefix + name: value for name, value in settings.keywords.items()}
    for prefix, group in settings.groups:
        values |= {prefix + k: v for k, v in group.model_dump(exclude_none=True).items()}
        if isinstance(group, Optimizer):
            values[f"model.{prefix[:-1]}"] = group.name
    if any(type(group) is declared.ValidationOptions for _, group in settings.groups):
        values["validation.refit"] = validation_policy(settings).refits
    if validation_policy(settings).asks_for_a_random_split:
        values["validation.by"] = "none"
    return values


def _check_search(settings: TrainSettings) -> None:
    """Checks a search against its model before any data is read."""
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
                settings_at(settings, {name: value})
            except OptionError as error:
                raise OptionError(each.prefix + name, str(error), error.in_value) from None
