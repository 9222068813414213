"""The row of the user who asks for a list: their id, their stored columns and the context."""

from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.serving.asking import table_of_ids
from sqlrec_runtime.spec.values.names import ColumnNames

Columns = Mapping[str, pa.Array | pa.ChunkedArray]

# Ids that no user has
_GUEST_TEXT = "\0guest"
_GUEST_NUMBER = -(2**53)


class AskingUsers:
    """`table` gives the users' columns, as --users does."""

    def __init__(self, model: ListModel, table: pa.Table | None) -> None:
        assert model.columns is not None
        self._model = model
        self._names = model.columns.user
        self._users: IdTable | None = None
        if table is not None:
            ids = ColumnNames(table.column_names).bind_all(self._names, "The table of users")
            others = [name for name in table.column_names if name not in ids.values()]
            self._users = IdTable.of(table, self._names, others, model.id_rule)[0]

    @property
    def columns(self) -> list[str]:
        return [] if self._users is None else self._users.table.column_names

    def id_of(self, user: object) -> pa.Table:
        return self._guest if user is None else table_of_ids(self._names, [user], "user")

    def row_of(self, user_id: pa.Table, context: Columns) -> pa.Table:
        if not context and self._users is None:
            return user_id
        return _merged(self._stored_columns(user_id), context, _columns_of(user_id))

    def nobody(self, context: Columns) -> pa.Table:
        """For similar items. It has a guest's columns, so that one rule serves both kinds of list."""
        nulls = {}
        if self._users is not None:
            nulls = {field.name: pa.nulls(1, field.type) for field in self._users.table.schema}
        # The nameless column gives the table its one row where there is no other.
        return _merged({"": pa.nulls(1)}, nulls, context)

    def is_known_to_the_model(self, user_id: pa.Table) -> bool:
        """Whether the version has the user's events or, if it keeps none, their id."""
        model = self._model
        if model.log is not None and model.log.keeps_events:
            return bool(model.log.histories.take(model.log.users.numbers(user_id)).lengths[0])
        if not isinstance(model, RowModel):
            return False
        encoder = model.scorer.encoder
        of_the_id = [
            each for each, names in encoder.reads.items() if set(names) <= set(self._names)
        ]
        tally = Tally()
        bound = ColumnNames(user_id.column_names).bind_all(self._names)
        columns = {name: user_id[spelling].combine_chunks() for name, spelling in bound.items()}
        encoder.parts(columns, tally, of_the_id)
        return bool(tally.values.total()) and not tally.unseen.total()

    @cached_property
    def _guest(self) -> pa.Table:
        """It has the types of real ids, since a rule may compare it, or a model read it as a number."""
        known = self._model.log.users if self._model.log is not None else self._users
        ids = [
            _GUEST_NUMBER
            if known is not None and _is_number(known.table[name].type)
            else _GUEST_TEXT
            for name in self._names
        ]
        return table_of_ids(self._names, [ids], "user")

    def _stored_columns(self, user_id: pa.Table) -> Columns:
        """The user's row of the table of users, which is NULL for one who is not there."""
        if self._users is None:
            return {}
        log = self._model.log
        numbers = self._users.numbers_beside(user_id, log.users if log else None)
        return _columns_of(self._users.table.take(pa.array(numbers, mask=numbers < 0)))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _columns_of(table: pa.Table) -> Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _merged(*sources: Columns) -> pa.Table:
    """One table, where a later source replaces a column whose name differs at most in case."""
    by_lower = {name.lower(): (name, column) for each in sources for name, column in each.items()}
    return pa.table(dict(by_lower.values()))
