"""How often each of a served model's items has been shown, for the option `explore`.

Exploration draws random items, and favours those that were rarely shown. The counts come from the
live store's log of lists. Without a live store, an item's count of users in training is used.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.recommending.building import exposures_in_training
from sqlrec_runtime.recommending.chances import Exposures
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.models import ListModel

if TYPE_CHECKING:
    from sqlrec_runtime.live.live import Live


class ServedExposures:
    """Caches the `Exposures` of the served `items` from one request to the next."""

    def __init__(self, model: ListModel, items: ItemIndex) -> None:
        self._model = model
        self._items = items
        self._live: Exposures | None = None

    def of(self, items: ItemIndex, live: "Live | None") -> Exposures:
        """Returns the exposures of `items`: the served ones, or just those that a request names."""
        is_served = items is self._items
        if live is None:
            return self._in_training if is_served else exposures_in_training(self._model, items)
        counts = live.exposures(self._items)
        if not is_served:
            places = self._items.places(items.rows[: len(items)])
            return Exposures(np.where(places < 0, 0, counts[places]))
        # The live counts are a new array whenever they have changed.
        exposures = self._live
        if exposures is None or exposures.counts is not counts:
            exposures = self._live = Exposures(counts)
        return exposures

    @cached_property
    def _in_training(self) -> Exposures:
        return exposures_in_training(self._model, self._items)
