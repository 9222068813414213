"""Builds the one-row table of the user who asks for a list, which rules and rankers read.

The row has the user's id, their columns from the table of users (--users), and the request's
context, which holds more columns and overrides the stored ones. A guest is a visitor with no id.
"""

from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.serving.list_args import table_of_ids
from sqlrec_runtime.spec.values.names import ColumnNames

Columns = Mapping[str, pa.Array | pa.ChunkedArray]

# A guest gets one of these ids, which no real user has.
_GUEST_TEXT = "\0guest"
_GUEST_NUMBER = -(2**53)


class UserRows:
    """Builds users' rows for one model. `table` is the table of users, if there is one."""

    def __init__(self, model: ListModel, table: pa.Table | None) -> None:
        assert model.columns is not None
        self._model = model
        self._names = model.columns.user
        self._users: IdTable | None = None
        if table is not None:
            ids = ColumnNames(table.column_names).bind_all(self._names, "The table of users")
            other_columns = [name for name in table.column_names if name not in ids.values()]
            self._users = IdTable.of(table, self._names, other_columns, model.id_rule)[0]

    @property
    def columns(self) -> list[str]:
        return [] if self._users is None else self._users.table.column_names

    def id_of(self, user: object) -> pa.Table:
        """Returns a one-row table of the user's id columns. None stands for a guest."""
        return self._guest if user is None else table_of_ids(self._names, [user], "user")

    def row_of(self, user_id: pa.Table, context: Columns) -> pa.Table:
        """Returns the user's whole row: their stored columns, the context and the id."""
        if not context and self._users is None:
            return user_id
        return _merged(self._stored_columns(user_id), context, _columns_of(user_id))

    def row_without_user(self, context: Columns) -> pa.Table:
        """Returns the row for a list of similar items, which has no user.

        It has the users' columns as NULLs, so that one rule serves both kinds of list.
        """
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
        id_features = [
            feature for feature, names in encoder.reads.items() if set(names) <= set(self._names)
        ]
        # Encoding the id counts into the tally whether the model's vocabularies have it.
        tally = Tally()
        bound = ColumnNames(user_id.column_names).bind_all(self._names)
        columns = {name: user_id[spelling].combine_chunks() for name, spelling in bound.items()}
        encoder.parts(columns, tally, id_features)
        return bool(tally.values.total()) and not tally.unseen.total()

    @cached_property
    def _guest(self) -> pa.Table:
        """A guest's id, in the types of real ids: a rule may compare it, or a model read it as a number."""
        known_users = self._model.log.users if self._model.log is not None else self._users
        parts = []
        for name in self._names:
            is_number = known_users is not None and _is_number(known_users.table[name].type)
            parts.append(_GUEST_NUMBER if is_number else _GUEST_TEXT)
        return table_of_ids(self._names, [parts], "user")

    def _stored_columns(self, user_id: pa.Table) -> Columns:
        """Returns the user's row in the table of users. It is all NULL for one who is not there."""
        if self._users is None:
            return {}
        log = self._model.log
        numbers = self._users.numbers_in_partial_table(user_id, log.users if log else None)
        return _columns_of(self._users.table.take(pa.array(numbers, mask=numbers < 0)))


def _is_number(arrow_type: pa.DataType) -> bool:
    return (
        pa.types.is_integer(arrow_type)
        or pa.types.is_floating(arrow_type)
        or pa.types.is_decimal(arrow_type)
    )


def _columns_of(table: pa.Table) -> Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _merged(*sources: Columns) -> pa.Table:
    """Joins columns into a table. A later one replaces an earlier one of its name, in any case."""
    by_lower_name = {}
    for source in sources:
        for name, column in source.items():
            by_lower_name[name.lower()] = name, column
    return pa.table(dict(by_lower_name.values()))
