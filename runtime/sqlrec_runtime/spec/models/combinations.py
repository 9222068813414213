"""Refuses options of TO TRAIN that are valid one by one, but not together.

The *first stage* is the stored model in train.negatives_from, among whose candidates a ranker's
negative rows are drawn. A *slice* is the rows with one value of train.online_by.
"""

from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.lists.event_options import PeriodOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.optimizers import Optimizer


def check_combinations(settings: TrainSettings) -> None:
    validation = settings.validation
    _check_online(settings)
    _check_negatives(settings)
    max_servers = settings.cluster.max_ps
    if max_servers is not None and max_servers < settings.cluster.num_ps:
        message = f"The job starts with {settings.cluster.num_ps} servers. Allow at least as many."
        raise OptionError("train.max_ps", message)
    for name in ("split", "by"):
        if validation.select is not None and getattr(validation, name) is not None:
            message = f"Give validation.select or validation.{name}, not both."
            raise OptionError(f"validation.{name}", message, in_value=False)
    if settings.group(PeriodOptions).last is not None:
        if validation_policy(settings).asks_for_a_random_split:
            message = "Give validation.last or validation.by = none, not both."
            raise OptionError("validation.last", message, in_value=False)
        for name in ("split", "select"):
            if getattr(validation, name) is not None:
                message = f"Give validation.last or validation.{name}, not both."
                raise OptionError("validation.last", message, in_value=False)
    if validation.split == 0 and validation_policy(settings).is_needed:
        raise OptionError(
            "validation.split",
            "validation.split = 0 leaves no rows for early stopping or validation. "
            "Set train.epoch, and leave out train.patience and other validation options.",
        )
    if settings.train.weight and settings.task.weight_column not in (None, settings.train.weight):
        message = "Give train.weight or model.weight_column, not both."
        raise OptionError("model.weight_column", message, in_value=False)
    for prefix, group in settings.groups:
        if isinstance(group, Optimizer) and group.clipnorm and group.clipvalue:
            message = f"Give {prefix}clipnorm or {prefix}clipvalue, not both."
            raise OptionError(f"{prefix}clipnorm", message, in_value=False)
    settings.check_family_options()


def _check_negatives(settings: TrainSettings) -> None:
    """Checks train.negatives_from and train.signals, which build on a first-stage model."""
    if settings.negatives.signals and settings.negatives.negatives_from is None:
        message = (
            "train.signals needs a model that finds the candidates. "
            "Name it with train.negatives_from."
        )
        raise OptionError("train.signals", message, in_value=False)
    if settings.negatives.negatives_from is None:
        return
    if settings.negatives.negatives is None:
        message = (
            "train.negatives_from also needs the number of negatives, as in train.negatives = 20."
        )
    elif Shape.of(settings.cluster).is_cluster:
        message = "A ranker with train.negatives_from trains in one process. Leave the cluster out."
    else:
        return
    raise OptionError("train.negatives_from", message, in_value=False)


def _check_online(settings: TrainSettings) -> None:
    """Checks train.online_by, which validates on each slice before training on it."""
    if settings.train.online_by is None:
        if settings.train.save_model_every:
            message = "train.save_model_every counts slices, so it needs train.online_by."
            raise OptionError("train.save_model_every", message, in_value=False)
        return
    if not settings.trains_online:
        raise OptionError(
            "train.online_by", f"{settings.title} cannot train online.", in_value=False
        )
    shape = Shape.of(settings.cluster)
    if shape.workers > 1 and not shape.servers:
        message = "Online training runs in one process, or on parameter servers. Add train.num_ps."
        raise OptionError("train.online_by", message, in_value=False)
    options = validation_policy(settings).asked_options()
    refused = [f"validation.{name}" for name in options if name not in ("metrics", "group")]
    if settings.patience:
        refused.append("train.patience")
    if shape.evaluators:
        refused.append("train.num_evaluator")
    if refused:
        name = refused[0]
        message = f"Online, each slice is scored before it is trained on. Leave {name} out."
        raise OptionError(name, message, in_value=False)
