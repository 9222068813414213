"""One list at a time, asked for with Python's values."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import pyarrow as pa

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scoring.lists import Clauses, Lister
from sqlrec_runtime.scoring.retrievers import Retriever
from sqlrec_runtime.spec.event_columns import EventColumns
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import require_log
from sqlrec_runtime.spec.options import RecommendOptions

Items = Iterable[Any] | None
_GUEST = "\0guest"


def recommend(
    model: Retriever,
    user: Any,
    k: int,
    history: Items,
    exclude: Items,
    items: Items,
    context: Mapping[str, Any] | None,
    options: Mapping[str, Any] | None,
) -> list[dict[str, Any]]:
    columns = require_log(model.stored.metadata, "recommend()")
    values = {f"recommend.{k.removeprefix('recommend.')}": v for k, v in (options or {}).items()}
    repeat = statement_settings("RECOMMEND", RecommendOptions, values).repeat
    if user is None:
        user, history = (_GUEST,) * len(columns.user), () if history is None else history
    rows, given = _table(columns.user, [user], "user"), _items(columns, history, "history")
    for name, value in (context or {}).items():
        if name not in columns.user:
            rows = rows.append_column(name, array_of(name, [value]))
    if given is not None:
        # A row with no item names the user, so that an empty history still replaces theirs.
        given = given.take(pa.array([None, *range(len(given))], pa.int64()))
        for name in columns.user:
            given = given.append_column(name, rows[name].take([0] * len(given)))
    candidates, barred = _items(columns, items, "items"), _items(columns, exclude, "exclude")
    return _listed(
        Lister(model, Clauses(candidates, given, None, bool(repeat), barred), rows), columns, k
    )


def similar(
    model: Retriever, item: Any, k: int, exclude: Items, items: Items
) -> list[dict[str, Any]]:
    columns = require_log(model.stored.metadata, "similar()")
    clauses = Clauses(_items(columns, items, "items"), barred=_items(columns, exclude, "exclude"))
    return _listed(
        Lister(model, clauses, _table(columns.item, [item], "item"), similar=True), columns, k
    )


def _listed(lister: Lister, columns: EventColumns, k: int) -> list[dict[str, Any]]:
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise Error(f"k is the length of the list, a whole number from 1, not {k!r:.40}.")
    ((_, places, scores),) = lister.lists(int(k))
    is_item = places >= 0
    ids = [lister.catalog.items[name].take(places[is_item]).to_pylist() for name in columns.item]
    found = ids[0] if len(ids) == 1 else zip(*ids, strict=True)
    shown = lister.catalog.shown(scores[is_item]).tolist()
    return [{"item": item, "score": score} for item, score in zip(found, shown, strict=True)]


def _items(columns: EventColumns, items: Items, argument: str) -> pa.Table | None:
    if items is None:
        return None
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise Error(f"{argument} is a list of items, not {type(items).__name__}.")
    return _table(columns.item, list(items), f"item of {argument}")


def _table(names: list[str], ids: list[Any], what: str) -> pa.Table:
    rows = [each if isinstance(each, tuple | list) else (each,) for each in ids]
    if any(len(row) != len(names) for row in rows):
        shape = f"one {names[0]}" if len(names) == 1 else f"a tuple of ({', '.join(names)})"
        raise Error(f"The {what} must be {shape}.")
    return pa.table(
        {name: array_of(name, [row[n] for row in rows]) for n, name in enumerate(names)}
    )
