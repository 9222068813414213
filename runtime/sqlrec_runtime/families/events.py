"""What the families that learn from events share: memory is checked, then one ranking is fitted."""

from pkgutil import resolve_name
from typing import Any

from sqlrec_runtime.errors import Error
from sqlrec_runtime.memory import free_memory
from sqlrec_runtime.recommending.event_model import EventModel, FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.spec.models.event_models import EventModelType

FOLDER = "ranking"
_MARGIN = 1.25


def ranking_of(model: EventModelType) -> type[EventModel]:
    return resolve_name(model.ranking)


def has_room(model: EventModelType, log: EventLog, options: Any) -> bool:
    return _MARGIN * ranking_of(model).needs(log, options).bytes < free_memory()


def fit_ranking(
    model: EventModelType, log: EventLog, options: Any, context: FitContext
) -> EventModel:
    if not has_room(model, log, options):
        needed = _MARGIN * ranking_of(model).needs(log, options).bytes
        sizes = [
            f"model.{n}" for n in ("block_items", "neighbors", "dim", "rank") if hasattr(options, n)
        ]
        advice = f"Lower {sizes[0]}, use" if sizes else "Use"
        raise Error(
            f"{model.name} needs about {needed / 1e9:,.1f} GB for {len(log.items):,} items and "
            f"{len(log.histories.items):,} events, and {free_memory() / 1e9:,.1f} GB are free. "
            f"{advice} Recommender, which takes the models that fit, or select fewer events."
        )
    return ranking_of(model).fit(log, options, context)
