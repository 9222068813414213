"""ItemIndex: the items that a list may hold, with their columns.

They are the model's own items, or the rows of a statement's FROM (items) or of a request. The
stages of a pipeline all name an item by its *place* in this index. A model has its own *numbers*
for the items that it knows, and the index translates between the two.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import UNKNOWN, IdTable, fingerprints, first_rows_of
from sqlrec_runtime.recommending.column_values import ColumnValues
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.spec.columns import Feature
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames


class ItemIndex:
    """Gives each item a place, counted from 0.

    Row p of `rows` is the first row of the item at place p. FROM may give an item further rows,
    such as one for each shop that sells it. Those come after all first rows.
    """

    def __init__(
        self,
        rows: pa.Table,
        ids: EventColumns | None,
        log: EventLog | None = None,
        numbers: np.ndarray | None = None,
        further_rows: np.ndarray | None = None,
    ) -> None:
        """`numbers` has the model's number for each place, or UNKNOWN for an item that it lacks.

        If it is None, the items are just those of `log`, and places are numbers. `ids` names the
        id's columns. Without it, each row is an item, and nothing has a number.

        `further_rows` has the item's place for each row after the first rows.
        """
        self.rows = rows
        self.column_names: list[str] = rows.column_names
        self.numbers = numbers
        self.id_rule = ids.id_rule if ids else ID_RULE
        self._ids = ids
        self._log = log
        self._further_rows = np.zeros(0, np.intp) if further_rows is None else further_rows
        self._count = len(rows) - len(self._further_rows)
        self._values: dict[str, ColumnValues] = {}

    @classmethod
    def of_log(cls, log: EventLog) -> "ItemIndex":
        return cls(log.items.table.select(log.columns.listed), log.columns, log)

    @classmethod
    def of_rows(
        cls, rows: pa.Table, ids: EventColumns | None, log: EventLog | None, in_model_order: bool
    ) -> "ItemIndex":
        """Indexes the items of these rows.

        Without `ids`, each row is an item. With them, a row whose id is NULL is left out.
        `in_model_order` sorts the items by the model's numbers, with the unknown ones last.
        """
        if ids is None:
            return cls(rows.combine_chunks(), ids=None)
        keys = fingerprints(rows, ids.item, ids.id_rule)
        first_rows, places = first_rows_of(keys)
        order = np.flatnonzero(keys[first_rows])  # The distinct ids, without NULL, whose key is 0
        numbers = np.full(len(first_rows), UNKNOWN)
        if log is not None:
            numbers[order] = log.items.numbers_of_distinct(
                rows.select(_bound(rows, ids.item)).take(first_rows[order])
            )
        if in_model_order:  # So that ties do not depend on the order of the query's rows
            is_unknown = numbers[order] < 0
            order = order[np.lexsort((keys[first_rows[order]], numbers[order], is_unknown))]
        is_further = keys != 0
        is_further[first_rows] = False
        further = np.flatnonzero(is_further)
        new_places = np.zeros(len(first_rows), np.intp)
        new_places[order] = np.arange(len(order))
        rows = rows.take(np.concatenate([first_rows[order], further])).combine_chunks()
        return cls(rows, ids, log, numbers[order], new_places[places[further]])

    def __len__(self) -> int:
        return self._count

    @property
    def has_ids(self) -> bool:
        return self._ids is not None

    @property
    def has_further_rows(self) -> bool:
        return len(self._further_rows) > 0

    @cached_property
    def id_columns(self) -> list[str]:
        """The id's columns, as `rows` spells them."""
        assert self._ids is not None
        return _bound(self.rows, self._ids.item)

    @cached_property
    def described(self) -> pa.Table:
        """`rows`, with any other columns that the model keeps of the items."""
        if self._log is None:
            return self.rows
        stored = self._log.items.table
        if self.numbers is None:
            return stored
        numbers = self.numbers[self.places_of_rows(np.arange(len(self.rows)))]
        rows = self.rows
        present = ColumnNames(rows.column_names)
        for name in stored.column_names:
            if not present.find(name):
                rows = rows.append_column(
                    name, stored[name].take(pa.array(numbers, mask=numbers < 0))
                )
        return rows.combine_chunks()

    def places(self, items: pa.Table) -> np.ndarray:
        """Returns the place of each row's item, or UNKNOWN."""
        known = None if self._log is None else self._log.items
        if self.numbers is None and known is not None:
            return known.numbers(items)
        ids, places = self._places_by_id
        return places[ids.numbers_in_partial_table(items, known)]

    def places_of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Returns the place of each item that the model knows by these numbers, or UNKNOWN."""
        if self.numbers is None:
            return numbers
        sorted_numbers, places = self._places_by_number
        positions = sorted_numbers[:-1].searchsorted(numbers)
        return np.where(sorted_numbers[positions] == numbers, places[positions], UNKNOWN)

    def places_of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns the place of each row's item, given row numbers of the index."""
        return self._place_of_each_row[rows] if self.has_further_rows else rows

    @cached_property
    def rows_of_items(self) -> Histories:
        """For each place, the numbers of all its rows."""
        return Histories.of(self._place_of_each_row, np.arange(len(self.rows)), len(self))

    def rows_differ_in(self, columns: list[str]) -> bool:
        """Whether some item's rows disagree in any of these columns."""
        if not self.has_further_rows:
            return False
        present = filter(None, map(ColumnNames(self.rows.column_names).find, columns))
        values = self.rows.select(list(dict.fromkeys(present)))
        if not values.num_columns:
            return False
        of_first_rows = values.take(self._further_rows)
        return not of_first_rows.equals(values[len(self) :])

    def values(self, column: str, features: list[Feature]) -> ColumnValues:
        """Returns the values that each row has in a column, which are read only once."""
        if column not in self._values:
            self._values[column] = ColumnValues(
                column, self.described[column], features, self.id_rule
            )
        return self._values[column]

    @cached_property
    def _place_of_each_row(self) -> np.ndarray:
        return np.concatenate([np.arange(len(self)), self._further_rows])

    @cached_property
    def _places_by_id(self) -> tuple[IdTable, np.ndarray]:
        """The ids, and the place of each.

        An extra last place is UNKNOWN, so that the index -1 finds that.
        """
        assert self._ids is not None
        ids, numbers = IdTable.of(self.rows[: len(self)], self._ids.item, id_rule=self.id_rule)
        places = np.full(len(ids) + 1, UNKNOWN)
        places[numbers] = np.arange(len(numbers))
        return ids, places

    @cached_property
    def _places_by_number(self) -> tuple[np.ndarray, np.ndarray]:
        """The model's numbers, sorted, and the place of each. Both end in an extra UNKNOWN."""
        assert self.numbers is not None
        known = np.flatnonzero(self.numbers != UNKNOWN)
        places = known[np.argsort(self.numbers[known], kind="stable")]
        return np.append(self.numbers[places], UNKNOWN), np.append(places, UNKNOWN)


def with_zero_rows(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Widens an array to more items: its rows go where the mask is true, and the others are zeros."""
    wider = np.zeros((len(is_known), *values.shape[1:]), values.dtype)
    wider[is_known] = values
    return wider


def _bound(rows: pa.Table, names: list[str]) -> list[str]:
    """Returns these column names as the table spells them."""
    return list(ColumnNames(rows.column_names).bind_all(names).values())
