"""The arguments and the result of one request for a list, as Python's values.

`LoadedModel.recommend` and `.similar` fill in a `ListArgs`, and so do the HTTP handlers.
`requests.py` turns it into a `ListResult`. An item or a user is named by its id, which is a tuple
if it has several columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.live.list_log import ShownList
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.values.moments import wall_clock

if TYPE_CHECKING:
    import numpy as np

    from sqlrec_runtime.live.live import Live, LiveUser
    from sqlrec_runtime.recommending.items import ItemIndex

Items = Iterable[object] | None
Values = Mapping[str, object] | None
Listed = list[dict[str, Any]]  # A list's entries: "item", "score" and any further keys

SKIP_SHOWN = "recommend.skip_shown"


@dataclass(kw_only=True, slots=True)
class ListArgs:
    """What one list is asked for with. `LoadedModel.recommend` describes a caller's arguments."""

    k: int = 10
    user: object = None
    history: Items = None
    recent: Items = None
    item: object = None  # The item whose similar items are wanted
    exclude: Items = None
    items: Items = None
    context: Values = None
    options: Values = None
    with_columns: bool = False
    with_facts: bool = False  # Whether the result is to have `known_user` and `unknown_items`
    # An item column whose values the result is to have in `counted_values`
    counted_column: str | None = None
    live: "Live | None" = None  # The live store, with users' latest events and the log of lists
    live_user: "LiveUser | None" = None  # What that store has on this user, once it has been read
    # By "history" or "recent": each entry's kind of event, if any entry of that field named one
    kinds: dict[str, list[str | None]] = field(default_factory=dict)

    def check(self) -> None:
        """Checks the arguments, and brings them into one form.

        Iterables become lists, since they are read more than once. An entry {"item": …, "kind": …}
        becomes its item, and its kind goes to `kinds`.
        """
        check_length(self.k)
        for name in ("history", "recent", "exclude", "items"):
            ids = getattr(self, name)
            if ids is None or isinstance(ids, list):
                continue
            if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
                raise Error(f"{name} is a list of items, not {type(ids).__name__}.")
            setattr(self, name, list(ids))
        for name in ("history", "recent"):
            entries = getattr(self, name) or ()
            if dict in map(type, entries):
                events = [_item_and_kind(entry, name) for entry in entries]
                setattr(self, name, [item for item, _ in events])
                self.kinds = self.kinds | {name: [kind for _, kind in events]}

    def kinds_of(self, name: str) -> list[str | None]:
        """Returns the kind of each entry of "history" or "recent". None is the predicted kind."""
        return self.kinds.get(name) or [None] * len(getattr(self, name) or ())

    @property
    def skip_shown(self) -> object:
        """The option skip_shown as it was given, which is a length of time, or None."""
        return option_values(self.options).get(SKIP_SHOWN) if self.options else None

    @property
    def max_per(self) -> tuple[str, int] | None:
        """The option max_per as (column, limit), which is how a request over HTTP gives it."""
        return cast(tuple[str, int] | None, (self.options or {}).get("max_per"))


@dataclass(slots=True)
class ListResult:
    """One list, best item first."""

    entries: Listed
    known_user: bool = False
    unknown_items: list[object] = field(default_factory=list)  # Among the request's ids

    # The remaining fields say something of each listed item.

    # The chance that it had of its position, or None if nothing was left to chance
    propensities: Sequence[float | None] | None = None
    # Hashes of its values in the arguments' `counted_column`
    counted_values: list[frozenset[int]] | None = None
    # An index of items, and the row in it that was listed. An item may have several rows.
    rows: "tuple[ItemIndex, np.ndarray] | None" = None


def shown_list(
    metadata: ModelMetadata, request_id: str, args: ListArgs, result: ListResult
) -> ShownList:
    """Returns the record of a list for the live store's log. `metadata` is its model's."""
    entries = result.entries
    is_interleaved = bool(entries) and "arm" in entries[0]
    return ShownList(
        request_id=request_id,
        time=wall_clock(),
        user=args.user,
        is_guest=not result.known_user if args.item is None else None,
        model=metadata.name,
        version=metadata.version,
        items=[entry["item"] for entry in entries],
        scores=[entry["score"] for entry in entries],
        propensities=result.propensities or None,
        item_arms=[entry["arm"] for entry in entries] if is_interleaved else None,
    )


def _item_and_kind(entry: object, field_name: str) -> tuple[object, str | None]:
    if not isinstance(entry, dict):
        return entry, None
    if "item" not in entry or entry.keys() - {"item", "kind"}:
        raise Error(f'An entry of {field_name} is an item, or {{"item": …, "kind": …}}.')
    kind = entry.get("kind")
    kind_text = "" if kind is None else id_text(kind)
    return entry["item"], kind_text or None


def option_values(options: Values) -> dict[str, object]:
    """Returns the options under their full names, such as recommend.where for where."""
    return {
        f"recommend.{name.removeprefix('recommend.')}": value
        for name, value in (options or {}).items()
    }


def table_of_ids(names: list[str], ids: list[object], what: str) -> pa.Table:
    """Returns the ids as a table with the columns `names`. `what` names them in the error."""
    id_types = set(map(type, ids))
    if len(names) == 1 and not any(issubclass(id_type, tuple | list) for id_type in id_types):
        return pa.Table.from_arrays([array_of(names[0], ids)], names)
    rows = [id_ if isinstance(id_, tuple | list) else (id_,) for id_ in ids]
    if any(len(row) != len(names) for row in rows):
        shape = f"one {names[0]}" if len(names) == 1 else f"a tuple of ({', '.join(names)})"
        raise Error(f"The {what} must be {shape}.")
    columns = [
        array_of(name, [row[position] for row in rows]) for position, name in enumerate(names)
    ]
    return pa.Table.from_arrays(columns, names)


def check_length(k: object) -> None:
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise Error(f"k is the length of the list, a whole number from 1, not {k!r:.40}.")
