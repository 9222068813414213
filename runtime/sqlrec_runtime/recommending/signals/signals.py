"""Signals: all that is counted from one log of events, from which the features of any pair follow.

Trees or a ranker order candidates by these features. They come from statistics of each item
(`items.py`), from the user's own history (`pairs.py`), and from links between related items
(`links.py`), which are followed from that history (`tastes.py`).
"""

import json
from dataclasses import dataclass, replace

import numpy as np

from sqlrec_runtime.kernels.products import SparseRows
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.signals.items import Fading, ItemSignals
from sqlrec_runtime.recommending.signals.links import Links
from sqlrec_runtime.recommending.signals.pairs import Columns, PairSignals
from sqlrec_runtime.recommending.signals.tastes import LinkSignals, tastes_for
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# The fields of ItemSignals that are saved as files of their own
_ITEM_ARRAYS = ("selling", "has_stopped", "is_met")


@dataclass(frozen=True)
class Signals:
    """What is counted and stored. It holds nothing about any one user, whose history is passed in."""

    items: ItemSignals
    links: Links
    # The ways to weigh a history that suit this log, such as "last" or "long"
    tastes: tuple[str, ...]

    @classmethod
    def of(cls, log: EventLog, links: Links | None = None) -> "Signals":
        return cls(ItemSignals.of(log), links or Links({}, {}), tastes_for(log.histories))

    @property
    def item_count(self) -> int:
        return len(self.items.selling)

    def of_pairs(self, histories: Histories) -> PairSignals:
        """Returns the signals that come from these users' own events and the items' statistics."""
        has_order = "all" not in self.tastes  # That taste is used only if the log has no times.
        return PairSignals(histories, self.items, has_order)

    def of_links(self, histories: Histories) -> LinkSignals:
        """Returns the signals that come from following the links from these users' histories."""
        return LinkSignals(histories, self.links, self.item_count, self.tastes)

    def at(self, histories: Histories, pairs: Candidates) -> Columns:
        """Returns every signal by name, with a value for each pair of a user and an item."""
        return self.of_pairs(histories).at(pairs) | self.of_links(histories).at(pairs)

    def with_trends(self, trends: ItemSignals) -> "Signals":
        """Returns a copy with newer statistics of the items."""
        return replace(self, items=trends)

    def with_more_items(self, is_known: np.ndarray) -> "Signals":
        items = self.items.with_more_items(is_known)
        return replace(self, items=items, links=self.links.with_more_items(is_known))

    def save(self, upload: Upload, folder: str) -> None:
        """Saves the arrays.

        A table's files are numbered, since its name may be a column's, which need not suit a file.
        """
        items = self.items
        names = {
            "items": list(items.columns),
            "kinds": items.kinds,
            "now": items.now,
            "day": items.day,
            "fadings": items.fadings,
            "links": list(self.links.tables),
            "described": list(self.links.described),
            "tastes": self.tastes,
        }
        upload.add(f"{folder}/signals.json", json.dumps(names).encode())
        add_array(upload, f"{folder}/items.npy", np.stack(list(items.columns.values())))
        for name in _ITEM_ARRAYS:
            add_array(upload, f"{folder}/{name}.npy", getattr(items, name))
        for group, tables in (("links", self.links.tables), ("described", self.links.described)):
            for number, table in enumerate(tables.values()):
                for part, values in table._asdict().items():
                    add_array(upload, f"{folder}/{group}{number}.{part}.npy", values)

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> "Signals":
        names = stored.json(f"{folder}/signals.json")

        def array(name: str) -> np.ndarray:
            return map_array(stored, f"{folder}/{name}.npy")

        def tables(group: str) -> dict[str, SparseRows]:
            return {
                name: SparseRows(*(array(f"{group}{number}.{part}") for part in SparseRows._fields))
                for number, name in enumerate(names[group])
            }

        items = ItemSignals(
            columns=dict(zip(names["items"], array("items"), strict=True)),
            kinds=names["kinds"],
            now=names["now"],
            day=names["day"],
            fadings={name: Fading(*fading) for name, fading in names.get("fadings", {}).items()},
            **{name: array(name) for name in _ITEM_ARRAYS},
        )
        return cls(items, Links(tables("links"), tables("described")), tuple(names["tastes"]))
