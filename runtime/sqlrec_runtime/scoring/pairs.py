"""Scores every pair of a user and an item, encoding each side only once."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Encoded, Tally, runs
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import Items
from sqlrec_runtime.scoring.catalogs import Catalog, Users
from sqlrec_runtime.scoring.ranking import cosines
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.event_columns import side_columns
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.outputs import ranked_label

_PAIRS_AT_A_TIME = 65_536
_BLOCK_SCORES = 2**24
_BLOCK_USERS = 16_384


class PairCatalog(Catalog):
    """`described` has the items' columns that the model reads. Users bring all the others.

    `user_vectors` is for two towers, and may correct a tower's vectors.
    """

    def __init__(
        self,
        model: Scorer,
        background: pa.Table,
        items: pa.Table,
        described: pa.Table,
        label: str | None,
        user_vectors: Callable[[Users, np.ndarray], np.ndarray] = lambda _, vectors: vectors,
    ) -> None:
        self._model, self._encoder, self._tally = model, model.encoder, Tally()
        self._objective, self._output = model.objective.parts[
            ranked_label(model.objective.label, label)
        ]
        self.items, self._items, self._count = items, self._bound(described), len(items)
        self._user_vectors = user_vectors
        self._item_parts = self._parts(self._items, self._tally) if len(items) else {}
        # A tower ignores the other side, which may so be anything.
        self._filler = self._encoder.parts(
            {k: background[k][:1] for k in self._encoder.columns}, Tally()
        )
        self.item_vectors = None
        sides = [side_columns(self._encoder.features, side) for side in ("user", "item")]
        if isinstance(model, HasTowers) and self._items.keys() == {*sides[1]} - {*sides[0]} == {
            *sides[1]
        }:
            self.item_vectors = self._vectors(self._item_parts, len(items), "item")

    @property
    def block_users(self) -> int:
        pairs = 4 * _PAIRS_AT_A_TIME if self.item_vectors is None else _BLOCK_SCORES
        return min(max(1, pairs // max(self._count, 1)), _BLOCK_USERS)

    def vectors(self, rows: pa.Table, side: str) -> np.ndarray:
        return self._vectors(self._parts(self._bound(rows), self._tally), len(rows), side)

    def similar(self, items: pa.Table) -> np.ndarray:
        assert self.item_vectors is not None
        return cosines(self.vectors(items, "item"), self.item_vectors)

    def scores(self, users: Users) -> np.ndarray:
        """The model's raw outputs."""
        if self.item_vectors is not None:
            return self._user_vectors(users, self.vectors(users.rows, "user")) @ self.item_vectors.T
        count, own = len(users.rows), self._bound(users.rows)
        user_parts = self._parts(own, self._tally)
        of_both = self._encoder.reads.keys() - user_parts.keys() - self._item_parts.keys()
        scores = np.empty(count * self._count, np.float32)
        for first in range(0, len(scores), _PAIRS_AT_A_TIME):
            pairs = np.arange(first, min(first + _PAIRS_AT_A_TIME, len(scores)))
            who, what = np.divmod(pairs, self._count)
            parts = _taken(user_parts, who) | _taken(self._item_parts, what)
            if of_both:  # Crosses of a user's column with an item's
                needed = {name for key in of_both for name in self._encoder.reads[key]}
                columns = {
                    k: own[k].take(who) if k in own else self._items[k].take(what) for k in needed
                }
                parts |= self._encoder.parts(columns, Tally(), of_both)
            outputs = self._model.outputs(Encoded.of(self._encoder.assemble(parts, len(pairs))))
            scores[pairs] = outputs[:, self._output][:, 0]
        return scores.reshape(count, self._count)

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return self._objective.predictions(scores[:, None])

    def report(self) -> None:
        report_unseen(self._encoder, self._tally)

    def _bound(self, table: pa.Table) -> dict[str, pa.Array]:
        names = ColumnNames(table.column_names)
        found = {column: names.find(column) for column in self._encoder.columns}
        return {column: table[name].combine_chunks() for column, name in found.items() if name}

    def _parts(self, columns: dict[str, pa.Array], tally: Tally) -> Parts:
        """Those that these columns settle."""
        reads = self._encoder.reads.items()
        return self._encoder.parts(
            columns, tally, [k for k, names in reads if columns.keys() >= {*names}]
        )

    def _vectors(self, parts: Parts, count: int, side: str) -> np.ndarray:
        assert isinstance(self._model, HasTowers)
        if not count:
            return self._vectors({}, 1, side)[:0]
        blocks = []
        for start in range(0, count, _PAIRS_AT_A_TIME):
            rows = np.arange(start, min(start + _PAIRS_AT_A_TIME, count))
            whole = _taken(self._filler, rows * 0) | _taken(parts, rows)
            blocks.append(
                self._model.vectors(
                    Encoded.of(self._encoder.assemble(whole, len(rows))), rows - start, side
                )
            )
        return np.concatenate(blocks)


def _taken(parts: Parts, rows: np.ndarray) -> dict[Field | int, Items]:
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
