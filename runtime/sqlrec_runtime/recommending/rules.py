"""Applies recommend.where and recommend.score to pairs of a query and an item."""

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

_PAIRS_AT_A_TIME = 2**20
_PACED_BYTES = 2**21
_OTHER_BYTES_OF_A_PAIR = 32

Added = Mapping[str, np.ndarray]  # Scores and ranks, with a value for each pair


class PairColumns:
    """The columns that rules and a ranker can read: the user's, the item's, and the added scores.

    The rules know the items' columns under `prefix`.
    """

    def __init__(self, items: ItemIndex, users: pa.Schema, has_ranker: bool, prefix: str) -> None:
        self.items = items
        self.prefix = prefix
        self.user_schema = users
        self.added = ["score", *RETRIEVAL_COLUMNS] if has_ranker else ["score"]
        self.of_users = [name for name in users.names if name.lower() not in ("", *self.added)]
        taken = {*self.added, *(name.lower() for name in self.of_users)}
        self.of_items = {
            prefix + name: name
            for name in items.described.column_names
            if (prefix + name).lower() not in taken
        }

    def refuse_clashes(self, read: set[str]) -> None:
        """The items have the columns that the model keeps of them too, which a user's could hide."""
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
        read = {name: own for name, own in columns.of_items.items() if name.lower() in self.names}
        self._items = columns.items.described.select(read.values()).rename_columns(list(read))
        self._row_count = len(columns.items.rows)
        self._reads_only_items = len(read) == len(self.names)
        nobody = np.zeros(0, np.intp)
        added = dict.fromkeys(columns.added, nobody * 1.0) | {"retrieval_rank": nobody}
        no_pairs = self._pairs(
            columns.user_schema.empty_table(), nobody, nobody, {n: added[n] for n in columns.added}
        )
        expression.check(no_pairs, [*columns.of_users, *columns.of_items, *columns.added])

    def fixed_verdicts(self) -> np.ndarray | None:
        """Whether each row of the items passes, if that is the same for all users at all times."""
        if not (self._reads_only_items and self._expression.is_repeatable):
            return None
        rows = np.arange(self._row_count)
        return self._values(pa.table({}), rows, rows, {}) == 1

    def values(self, users: pa.Table, pairs: Candidates, added: Added) -> np.ndarray:
        """A number for each pair, where true is 1 and NULL is NaN. Its items are rows of the index."""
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
        """Each pair holds a copy of the columns that the rule reads, and those may be large."""
        if not is_paced():
            return _PAIRS_AT_A_TIME
        item_bytes = self._items.nbytes // max(self._row_count, 1)
        user_bytes = users.select(self._user_columns).nbytes
        return max(1, _PACED_BYTES // (_OTHER_BYTES_OF_A_PAIR + user_bytes + item_bytes))

    def _pairs(
        self, users: pa.Table, queries: np.ndarray, rows: np.ndarray, added: Added
    ) -> pa.Table:
        item_rows = pa.array(rows)
        user_rows = pa.array(queries)
        columns = {name: self._items[name].take(item_rows) for name in self._items.column_names}
        columns |= {name: users[name].take(user_rows) for name in self._user_columns}
        columns |= {name: values for name, values in added.items() if name in self.names}
        return pa.table(columns or {"": rows})


def quota_column(rules: Rules, items: ItemIndex, prefix: str = "") -> str | None:
    """The column of recommend.max_per, as the items spell it."""
    if rules.max_per is None:
        return None
    asked = rules.max_per[0]
    names = ColumnNames(items.described.column_names)
    if (column := names.find(asked) or names.find(asked.removeprefix(prefix))) is None:
        message = f"recommend.max_per takes a column of the items, which have no {asked[:60]}."
        raise OptionError("recommend.max_per", message + suggest(asked, names.names))
    return column
