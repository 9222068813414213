"""Deletes users' events and logged lists from the live store, for ALTER MODEL … FORGET."""

from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.ids import id_texts, is_storable
from sqlrec_runtime.live.store import LiveStore


class LiveErasure(NamedTuple):
    """What `forget_live` found and deleted."""

    title: str  # The live store's name, for messages
    has_store: bool  # False if there is no live store at the address
    is_found: np.ndarray  # For each user, whether they had an event or a list
    events: int  # How many events were deleted


def forget_live(address: str, users: pa.Table) -> LiveErasure:
    """Erases these users' events and lists. `users` has just the id's columns."""
    # A model takes the text '7.0' for the number 7, and so a client may have sent that.
    is_number = users.num_columns == 1 and pa.types.is_integer(users[0].type)
    endings = ("", ".0", ".00") if is_number else ("",)
    spellings = [  # For each user, the texts under which the store may have them
        [text + ending for ending in endings] if is_storable(text) else []
        for text in id_texts(users)
    ]
    store = LiveStore(address)
    erased: set[str] = set()
    event_count = 0
    with closing(store.database):
        has_store = store.database.exists()
        if has_store:
            erased, event_count = store.erase(sorted(set(chain.from_iterable(spellings))))
    is_found = np.array([not erased.isdisjoint(texts) for texts in spellings], bool)
    return LiveErasure(store.database.title, has_store, is_found, event_count)
