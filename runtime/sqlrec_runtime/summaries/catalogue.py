"""Finds the ids of all items that a model version could have listed.

The console divides by their count to give the share of the catalogue that was shown. The items are
those of the server's --items, or else those that the version was trained on.
"""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.live.ids import id_texts
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.summaries.questions import Locations

_STORED_ITEMS = "events/items.arrow"  # The file in which a version keeps its training's items
_MAX_CACHED = 8  # Versions whose ids are cached. A full cache is emptied.


class Catalogues:
    """Reads versions' item ids, and caches a few sets of them."""

    def __init__(self, locations: Locations) -> None:
        self._locations = locations
        # By the model's name, its version, and the time at which --items was last written
        self._cache: dict[tuple[str, int, int], pa.Array] = {}

    def ids_of(self, versions: Iterable[tuple[str, int]]) -> pa.Table:
        """Returns the items of these (name, version) pairs, as a table with the column item_id.

        Ids are spelled as in the live store, and may repeat. A version that cannot be read adds
        none.
        """
        parts = []
        for name, version in versions:
            with suppress(Error, OSError):
                parts.append(self._of_version(name, version))
        return pa.table({"item_id": pa.chunked_array(parts, pa.string())})

    def _of_version(self, name: str, version: int) -> pa.Array:
        file = self._locations.items_file
        items_written = 0 if file is None else file.stat().st_mtime_ns
        key = name, version, items_written
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            self._cache[key] = pa.array(self._read(name, version), pa.string())
        return self._cache[key]

    def _read(self, name: str, version: int) -> list[str]:
        locations = self._locations
        store = open_store(locations.other_stores.get(name, locations.model_store))
        versions = store.versions(name)
        if version not in versions:  # The newest stands in for one that has been dropped.
            version = max(versions, default=0)
        stored = store.open_version(name, version)
        columns = event_columns(stored.metadata)
        if columns is None:
            return []
        if locations.items_file is not None:
            items = pa.ipc.open_file(pa.memory_map(str(locations.items_file))).read_all()
        elif stored.files(_STORED_ITEMS):
            items = map_table(stored, _STORED_ITEMS)
        else:
            return []
        ids = ColumnNames(items.column_names).bind_all(columns.item)
        return list(filter(None, id_texts(items.select(list(ids.values())))))
