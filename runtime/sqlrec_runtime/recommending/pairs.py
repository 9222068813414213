"""Scores pairs of a user and an item with a model of rows, encoding each side only once."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Encoded, Tally, runs
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.kinds.base import Items
from sqlrec_runtime.pacing import give_way, is_paced
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames

PAIRS_AT_A_TIME = 65_536
_PACED_PAIRS = 2048
_PACED_BYTES = 2**17


class PairScorer:
    """`items` has the items' columns that the model reads. Users bring all the others.

    `background` has a value of every column, and `label` is the one of several to score by.
    """

    def __init__(
        self, model: Scorer, background: pa.Table, items: pa.Table, label: str | None
    ) -> None:
        self._model = model
        self._encoder = model.encoder
        self._background = background
        self._objective, self._output = model.objective.parts[
            ranked_label(model.objective.label, label)
        ]
        self.item_count = len(items)
        self._items = self._bound(items)
        self._item_tally = Tally()
        self._item_parts = self._parts(self._items, self._item_tally) if len(items) else {}
        self._tally = Tally()

    @property
    def user_columns(self) -> list[str]:
        return side_columns(self._encoder.features, "user")

    @property
    def has_item_vectors(self) -> bool:
        """Whether the model has two towers, and the items bring just the columns of one."""
        of_users = set(self.user_columns)
        of_items = set(side_columns(self._encoder.features, "item"))
        is_apart = self._items.keys() == of_items and not of_users & of_items
        return isinstance(self._model, HasTowers) and is_apart

    @cached_property
    def item_vectors(self) -> np.ndarray:
        return self._vectors(self._item_parts, self.item_count, "item")

    def vectors(self, rows: pa.Table, side: str) -> np.ndarray:
        return self._vectors(self._parts(self._bound(rows), self._tally), len(rows), side)

    def scores(
        self, users: pa.Table, pairs: Candidates, added: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The model's raw output for each pair. `added` are more columns, with a value for each."""
        of_users = {k: v for k, v in self._bound(users).items() if k not in self._items}
        user_parts = self._parts(of_users, self._tally)
        # Crosses of a user's column with an item's, and the added columns
        of_both = self._encoder.reads.keys() - user_parts.keys() - self._item_parts.keys()
        needed = {name for key in of_both for name in self._encoder.reads[key]}
        queries = pairs.queries
        scores = np.empty(len(queries), np.float32)
        step = _pairs_at_a_time(of_users, len(users))
        for first in range(0, len(scores), step):
            give_way()
            part = slice(first, first + step)
            user_rows = queries[part]
            item_rows = pairs.items[part]
            columns = {k: pa.array(added[k.lower()][part]) for k in needed if k.lower() in added}
            columns |= {k: of_users[k].take(user_rows) for k in needed & of_users.keys()}
            columns |= {k: self._items[k].take(item_rows) for k in needed & self._items.keys()}
            parts = _taken(user_parts, user_rows) | _taken(self._item_parts, item_rows)
            parts |= self._encoder.parts(columns, Tally(), of_both)
            batch = self._encoder.assemble(parts, len(user_rows))
            scores[part] = self._model.outputs(Encoded.of(batch))[:, self._output][:, 0]
        return scores

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return self._objective.predictions(scores[:, None])

    def take_tally(self) -> Tally:
        """What encoding has met among the users since this was last called."""
        tally = self._tally
        self._tally = Tally()
        return tally

    def report(self, users: Tally) -> None:
        both = Tally()
        both.add(self._item_tally)
        both.add(users)
        report_unseen(self._encoder, both)

    def _bound(self, table: pa.Table) -> dict[str, pa.Array]:
        names = ColumnNames(table.column_names)
        found = {column: names.find(column) for column in self._encoder.columns}
        return {column: table[name].combine_chunks() for column, name in found.items() if name}

    def _parts(self, columns: dict[str, pa.Array], tally: Tally) -> Parts:
        """The encoded features that read no column but these."""
        reads = self._encoder.reads.items()
        return self._encoder.parts(
            columns, tally, [k for k, names in reads if columns.keys() >= {*names}]
        )

    @cached_property
    def _any_row(self) -> Parts:
        """A tower ignores the other side, so any row can stand in for that."""
        return self._parts({k: self._background[k][:1] for k in self._encoder.columns}, Tally())

    def _vectors(self, parts: Parts, count: int, side: str) -> np.ndarray:
        assert isinstance(self._model, HasTowers)
        if not count:
            return self._vectors({}, 1, side)[:0]
        blocks = []
        step = _PACED_PAIRS if is_paced() else PAIRS_AT_A_TIME
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            whole = _taken(self._any_row, rows * 0) | _taken(parts, rows)
            encoded = Encoded.of(self._encoder.assemble(whole, len(rows)))
            blocks.append(self._model.vectors(encoded, rows - start, side))
        return np.concatenate(blocks)


def _pairs_at_a_time(user_columns: dict[str, pa.Array], user_count: int) -> int:
    """Each pair holds a copy of its user's columns, which a request can make large."""
    if not is_paced():
        return PAIRS_AT_A_TIME
    user_bytes = sum(column.nbytes for column in user_columns.values()) // max(user_count, 1)
    return int(np.clip(_PACED_BYTES // max(user_bytes, 1), 1, _PACED_PAIRS))


def _taken(parts: Parts, rows: np.ndarray) -> Parts:
    def take(items: Items) -> Items:
        if items.lengths is None:
            return Items(items.values[rows])
        places = runs((np.cumsum(items.lengths) - items.lengths)[rows], items.lengths[rows])
        return Items(
            items.values[places],
            items.lengths[rows],
            None if items.weights is None else items.weights[places],
        )

    return {key: take(items) for key, items in parts.items()}
