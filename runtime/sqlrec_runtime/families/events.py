"""The family of a model that learns from events (users' interactions with items), not from rows.

A family is what training and loading call. This one wraps an `EventModel` class, and checks before
each fit that there is enough memory.
"""

from dataclasses import dataclass
from typing import NoReturn

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Family
from sqlrec_runtime.memory import free_memory
from sqlrec_runtime.recommending.event_model import EventModel, FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.models import HistoryModel, ListModel
from sqlrec_runtime.spec.models.event_models import EventModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_FOLDER = "ranking"  # Where the model's files lie within a stored version
_MARGIN = 1.25  # A model's own estimate of its memory is multiplied by this.
# Options that lower the need for memory
_SIZE_OPTIONS = ("block_items", "neighbors", "dim", "rank")


@dataclass(frozen=True)
class EventFamily(Family):
    model_type: EventModelType
    model: type[EventModel]

    def has_room(self, log: EventLog, options: OptionGroup) -> bool:
        """Whether the fit would find enough free memory."""
        return self._bytes_needed(log, options) < free_memory()

    def fit(self, log: EventLog, options: OptionGroup, context: FitContext) -> EventModel:
        """Fits the model, or fails at once if the fit would run out of memory."""
        if self.has_room(log, options):
            return self.model.fit(log, options, context)
        sizes = [name for name in _SIZE_OPTIONS if hasattr(options, name)]
        advice = "Select fewer events"
        if sizes:
            advice += f", or lower {self.model_type.name}'s model.{sizes[0]}"
        if self.model_type.name != "Recommender":
            advice += ". A new Recommender takes only the models that fit"
        raise Error(
            f"{self.model_type.name} needs about {self._bytes_needed(log, options) / 1e9:,.1f} GB "
            f"for {len(log.items):,} items and {len(log.histories.items):,} events, and "
            f"{free_memory() / 1e9:,.1f} GB are free. {advice}."
        )

    def save(self, upload: Upload, model: EventModel) -> None:
        model.save(upload, _FOLDER)

    def load(self, stored: StoredModel) -> NoReturn:
        """Always raises an error, since a model of events makes lists and has no scorer of rows."""
        self.model_type.require_scorer(stored.metadata, "this")

    def load_list_model(self, stored: StoredModel, label: str | None) -> ListModel:
        return HistoryModel(stored, self.load_event_model(stored))

    def load_event_model(self, stored: StoredModel) -> EventModel:
        return self.model.load(stored, _FOLDER)

    def _bytes_needed(self, log: EventLog, options: OptionGroup) -> float:
        return _MARGIN * self.model.needs(log, options).bytes
