"""Applies the SQL expressions of recommend.where and recommend.score to pairs of a query and an item.

A query is one asker of a list, usually a user. An expression may read the query's columns, the
item's, and the scores that the pipeline adds. Items are rows of the ItemIndex.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import RequestError, listing, suggest
from sqlrec_runtime.pacing import give_way, is_paced
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.spec.lists.expressions import Expression
from sqlrec_runtime.spec.lists.rules import RETRIEVAL_COLUMNS, Rules
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.names import ColumnNames

_PAIRS_AT_A_TIME = 2**20  # The pairs for which an expression is evaluated in one step
_PACED_BYTES = 2**21  # The bytes of a step in a server, where a long request must often give way
_OTHER_BYTES_OF_A_PAIR = 32  # What a pair takes beside its columns, such as its score

Added = Mapping[str, np.ndarray]  # Scores and ranks, with a value for each pair


class PairColumns:
    """The names of the columns that rules and a ranker can read: the user's, the item's, and added
    scores.

    The rules know the items' columns under `prefix`.
    """

    def __init__(self, items: ItemIndex, users: pa.Schema, has_ranker: bool, prefix: str) -> None:
        self.items = items
        self.prefix = prefix
        self.user_schema = users
        self.added = ["score", *RETRIEVAL_COLUMNS] if has_ranker else ["score"]
        self.of_users = [name for name in users.names if name.lower() not in ("", *self.added)]
        taken = {*self.added, *(name.lower() for name in self.of_users)}
        # From the name that a rule uses to the item's own
        self.of_items = {
            prefix + name: name
            for name in items.described.column_names
            if (prefix + name).lower() not in taken
        }

    def refuse_clashes(self, read: set[str]) -> None:
        """Raises an error if a column that is `read` exists for both the users and the items.

        The items also have the columns that the model keeps of them, which a user's would silently
        hide.
        """
        of_items = {(self.prefix + name).lower() for name in self.items.described.column_names}
        if both := [name for name in self.of_users if name.lower() in read & of_items]:
            raise RequestError(
                f"Both the users and the items have {listing(both)}, which a rule or the ranker "
                "reads. Rename it for the users, or leave it out."
            )


class PairRule:
    """An expression, bound to the columns that it reads and checked against their types."""

    def __init__(self, expression: Expression, columns: PairColumns) -> None:
        self.names = expression.names
        self._expression = expression
        self._user_columns = [name for name in columns.of_users if name.lower() in self.names]
        item_columns = {
            name: column for name, column in columns.of_items.items() if name.lower() in self.names
        }
        items = columns.items.described.select(item_columns.values())
        self._items = items.rename_columns(list(item_columns))
        self._row_count = len(columns.items.rows)
        self._reads_only_items = len(item_columns) == len(self.names)
        # The expression is checked on a table that has the right types and no rows.
        no_rows = np.zeros(0, np.intp)
        added = {
            name: no_rows if name == "retrieval_rank" else np.zeros(0) for name in columns.added
        }
        no_pairs = self._pairs(columns.user_schema.empty_table(), no_rows, no_rows, added)
        expression.check(no_pairs, [*columns.of_users, *columns.of_items, *columns.added])

    def fixed_verdicts(self) -> np.ndarray | None:
        """Returns whether each row of the items passes, or None if that depends on more than the item."""
        if not (self._reads_only_items and self._expression.is_repeatable):
            return None
        rows = np.arange(self._row_count)
        return self._values(pa.table({}), rows, rows, {}) == 1

    def values(self, users: pa.Table, pairs: Candidates, added: Added) -> np.ndarray:
        """Returns the expression's value for each pair, where true is 1 and NULL is NaN."""
        return self._values(users, pairs.queries, pairs.items, added)

    def _values(
        self, users: pa.Table, queries: np.ndarray, rows: np.ndarray, added: Added
    ) -> np.ndarray:
        values = np.empty(len(rows))
        step = self._pairs_at_a_time(users)
        for start in range(0, len(rows), step):
            give_way()
            part = slice(start, start + step)
            scores = {name: column[part] for name, column in added.items()}
            pairs = self._pairs(users, queries[part], rows[part], scores)
            values[part] = self._expression.values(pairs).cast(pa.float64()).to_numpy()
        return values

    def _pairs_at_a_time(self, users: pa.Table) -> int:
        """Returns the size of a step.

        Each pair copies the columns that the rule reads, which may be large.
        """
        if not is_paced():
            return _PAIRS_AT_A_TIME
        item_bytes = self._items.nbytes // max(self._row_count, 1)
        user_bytes = users.select(self._user_columns).nbytes
        return max(1, _PACED_BYTES // (_OTHER_BYTES_OF_A_PAIR + user_bytes + item_bytes))

    def _pairs(
        self, users: pa.Table, queries: np.ndarray, rows: np.ndarray, added: Added
    ) -> pa.Table:
        """Builds the table that the expression reads, with a row for each pair."""
        item_rows = pa.array(rows)
        user_rows = pa.array(queries)
        columns = {name: self._items[name].take(item_rows) for name in self._items.column_names}
        columns |= {name: users[name].take(user_rows) for name in self._user_columns}
        columns |= {name: values for name, values in added.items() if name in self.names}
        return pa.table(columns or {"": rows})  # A table needs some column to have rows.


def quota_column(rules: Rules, items: ItemIndex, prefix: str = "") -> str | None:
    """Returns the column of recommend.max_per as the items spell it, or None without that option.

    Raises an OptionError if the option names a column that the items lack.
    """
    if rules.max_per is None:
        return None
    asked = rules.max_per[0]
    names = ColumnNames(items.described.column_names)
    column = names.find(asked) or names.find(asked.removeprefix(prefix))
    if column is None:
        message = f"recommend.max_per takes a column of the items, which have no {asked[:60]}."
        raise OptionError("recommend.max_per", message + suggest(asked, names.names))
    return column
