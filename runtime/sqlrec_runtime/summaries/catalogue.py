"""The items that could have been shown."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.live.ids import id_texts
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.summaries.questions import Places

_STORED_ITEMS = "events/items.arrow"
_MAX_KEPT = 8


class Catalogues:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._kept: dict[tuple[str, int, int], pa.Array] = {}

    def ids_of(self, versions: Iterable[tuple[str, int]]) -> pa.Table:
        """The column item_id, as the live store spells it. A version that cannot be read adds none."""
        parts = []
        for name, version in versions:
            with suppress(Error, OSError):
                parts.append(self._of_version(name, version))
        return pa.table({"item_id": pa.chunked_array(parts, pa.string())})

    def _of_version(self, name: str, version: int) -> pa.Array:
        file = self._places.items_file
        key = name, version, 0 if file is None else file.stat().st_mtime_ns
        if key not in self._kept:
            if len(self._kept) >= _MAX_KEPT:
                self._kept.clear()
            self._kept[key] = pa.array(self._read(name, version), pa.string())
        return self._kept[key]

    def _read(self, name: str, version: int) -> list[str]:
        places = self._places
        store = open_store(places.other_stores.get(name, places.model_store))
        versions = store.versions(name)
        # The newest stands in for one that has been dropped.
        stored = store.open_version(
            name, version if version in versions else max(versions, default=0)
        )
        if (columns := event_columns(stored.metadata)) is None:
            return []
        if places.items_file is not None:
            items = pa.ipc.open_file(pa.memory_map(str(places.items_file))).read_all()
        elif stored.files(_STORED_ITEMS):
            items = map_table(stored, _STORED_ITEMS)
        else:
            return []
        ids = ColumnNames(items.column_names).bind_all(columns.item)
        return list(filter(None, id_texts(items.select(list(ids.values())))))
