"""The live store's part of ALTER MODEL … FORGET."""

from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.ids import id_texts, is_storable
from sqlrec_runtime.live.store import LiveStore


class LiveErasure(NamedTuple):
    title: str
    has_store: bool
    is_found: np.ndarray  # For each user, whether they had an event or a list
    events: int


def forget_live(address: str, users: pa.Table) -> LiveErasure:
    """Erases these users' events and lists. `users` has just the id's columns."""
    # A model takes the text '7.0' for the number 7, and so a client may have sent that.
    is_number = users.num_columns == 1 and pa.types.is_integer(users[0].type)
    endings = ("", ".0", ".00") if is_number else ("",)
    spellings = [
        [text + ending for ending in endings if is_storable(text)] for text in id_texts(users)
    ]
    store = LiveStore(address)
    erased: set[str] = set()
    event_count = 0
    with closing(store.database):
        if has_store := store.database.exists():
            erased, event_count = store.erase(sorted(set(chain.from_iterable(spellings))))
    is_found = np.array([not erased.isdisjoint(texts) for texts in spellings], bool)
    return LiveErasure(store.database.title, has_store, is_found, event_count)
