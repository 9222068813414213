"""The live store's part of ALTER MODEL … FORGET."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.ids import id_texts, is_storable
from sqlrec_runtime.live.store import LiveStore


class LiveErasure(NamedTuple):
    is_found: np.ndarray  # For each user, whether they had an event or a list
    events: int


def forget_live(address: str, users: pa.Table) -> LiveErasure:
    """Erases these users' events and lists. `users` has just the id's columns."""
    texts = id_texts(users)
    storable = sorted(set(filter(is_storable, texts)))
    store = LiveStore(address)
    with closing(store.database):
        if not storable or not store.database.exists():
            return LiveErasure(np.zeros(len(texts), bool), 0)
        erased, event_count = store.erase(storable)
    return LiveErasure(np.array([text in erased for text in texts], bool), event_count)
