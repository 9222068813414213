"""Checks the context of a request for a list: the user's columns that come with the request.

Rules, such as recommend.where, and some models read columns of both the user and the items. A
context may give the user's columns, but never an item's, since a client could then switch a rule
off. A key that nothing reads is ignored, unless it looks like a typo.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.errors import RequestError, closest, listing
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.recommending.models import RowModel
from sqlrec_runtime.serving.rows import misspelt_key
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.expressions import UnknownColumnError
from sqlrec_runtime.spec.lists.rules import Rules, is_first_stage_column


class LackingContextError(RequestError):
    """A rule reads a column that only the request's context could have given."""


class ListColumns:
    """Which columns one list reads, and where each comes from. All names are in lower case.

    `readers` are the models that read the user's columns: a TwoTower, a ranker, or both.
    """

    def __init__(
        self,
        rules: Rules,
        readers: Sequence[RowModel],
        item_columns: Sequence[str],
        user_columns: Sequence[str],
        user_ids: Sequence[str],
    ) -> None:
        self._encoders = [reader.scorer.encoder for reader in readers]
        self._reader_columns: set[str] = set()
        self._item_columns = _lowered(item_columns)
        for reader in readers:
            metadata = reader.stored.metadata
            self._reader_columns |= _lowered(metadata.columns)
            self._item_columns |= _lowered(side_columns(metadata.features, "item"))
        self.read = rules.names | self._reader_columns
        self._user_columns = _lowered([*user_columns, *user_ids])
        self._user_ids = _lowered(user_ids)

    def context_columns(self, context: Mapping[str, object]) -> dict[str, pa.Array]:
        """Checks the context, and returns the columns that are read, as arrays of one value.

        Every error here quotes the request alone, so a client may see it.
        """
        if not context:
            return {}
        keys = _lowered(list(context))
        if len(keys) < len(context):
            raise RequestError("The context has two keys that differ only in case. Send one.")
        item_keys = keys & self.read & self._item_columns
        if item_keys:
            raise RequestError(
                f"The context has {listing(sorted(item_keys))}, which the items have. "
                "A context holds the user's columns alone, so leave that out."
            )
        unread = keys - self.read - self._user_columns - self._item_columns
        expected = self.read - self._item_columns - self._user_ids - {"score"}
        expected = {name for name in expected if not is_first_stage_column(name)}
        # A name that only a rule has may be a struct's field or a lambda's parameter, so it does not
        # count as missing. Running the rule will tell.
        missing = (expected & (self._user_columns | self._reader_columns)) - keys
        if unread and missing:
            raise misspelt_key("the context", sorted(unread), sorted(missing))
        columns = {
            name: array_of(name, [value])
            for name, value in context.items()
            if name.lower() in expected
        }
        if columns:
            for encoder in self._encoders:
                _check_readable(columns, encoder)
        return columns

    @contextmanager
    def explaining_unknown_columns(self, context: Mapping[str, object]) -> Iterator[None]:
        """Turns a rule's unknown column into an error that points to the context.

        DuckDB's own message would reveal the columns of the users.
        """
        try:
            yield
        except UnknownColumnError as error:
            unread = sorted(_lowered(list(context)) - self.read)
            if closest(error.column, unread):
                raise misspelt_key("the context", unread, [error.column]) from error
            raise LackingContextError(
                f"A rule reads {error.column}, which neither the items nor the user have. "
                "Give it in the context, or correct the rule."
            ) from error


def _check_readable(columns: dict[str, pa.Array], encoder: Encoder) -> None:
    """Encodes the context by itself, so that its faults are told apart from those of stored rows."""
    by_lower = {name.lower(): values for name, values in columns.items()}
    inputs = {name: by_lower[name.lower()] for name in encoder.columns if name.lower() in by_lower}
    features = [feature for feature, names in encoder.reads.items() if inputs.keys() >= set(names)]
    encoder.parts(inputs, Tally(), features)


def _lowered(names: Sequence[str]) -> set[str]:
    return {name.lower() for name in names}
