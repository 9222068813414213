"""Scores every pair of a user and an item, encoding each side only once."""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Encoded, Tally, runs
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import Items
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.columns import columns_of
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.outputs import ranked_label

_PAIRS_AT_A_TIME = 65_536


class PairScorer:
    def __init__(
        self,
        model: Scorer,
        background: pa.Table,
        users: pa.Table,
        items: pa.Table,
        label: str | None,
    ) -> None:
        self._model, self._encoder, self._tally = model, model.encoder, Tally()
        self._objective, self._output = model.objective.parts[
            ranked_label(model.objective.label, label)
        ]
        self._users, self._items = self._bound(users), self._bound(items)
        self._count = len(items)
        reads = self._encoder.reads
        self._of_users = [key for key, names in reads.items() if self._users.keys() >= set(names)]
        of_items = [key for key, names in reads.items() if self._items.keys() >= set(names)]
        self._of_both = reads.keys() - {*self._of_users, *of_items}
        self._item_parts = (
            self._encoder.parts(self._items, self._tally, of_items) if len(items) else {}
        )
        # A tower ignores the other side, which may so be anything.
        self._filler = self._encoder.parts(
            {k: background[k][:1] for k in self._encoder.columns}, Tally()
        )
        self._item_vectors = None
        user_side = columns_of(each for each in self._encoder.features if each.group == "user")
        item_side = columns_of(each for each in self._encoder.features if each.group == "item")
        if (
            isinstance(model, HasTowers)
            and self._users.keys() >= set(user_side)
            and self._items.keys() >= set(item_side)
            and len(items)
        ):
            self._item_vectors = np.ascontiguousarray(
                self._vectors(self._item_parts, len(items), "item").T
            )

    @property
    def block_pairs(self) -> int:
        return 4 * _PAIRS_AT_A_TIME if self._item_vectors is None else 2**62

    def scores(self, start: int, end: int) -> np.ndarray:
        """(these users, all items), as the model's raw outputs."""
        users = {name: array.slice(start, end - start) for name, array in self._users.items()}
        user_parts = self._encoder.parts(users, self._tally, self._of_users)
        if self._item_vectors is not None:
            return self._vectors(user_parts, end - start, "user") @ self._item_vectors
        scores = np.empty((end - start) * self._count, np.float32)
        for first in range(0, len(scores), _PAIRS_AT_A_TIME):
            pairs = np.arange(first, min(first + _PAIRS_AT_A_TIME, len(scores)))
            who, what = np.divmod(pairs, self._count)
            parts = _taken(user_parts, who) | _taken(self._item_parts, what)
            if self._of_both:  # Crosses of a user's column with an item's
                needed = {name for key in self._of_both for name in self._encoder.reads[key]}
                columns = {
                    k: users[k].take(who) if k in users else self._items[k].take(what)
                    for k in needed
                }
                parts |= self._encoder.parts(columns, Tally(), self._of_both)
            outputs = self._model.outputs(Encoded.of(self._encoder.assemble(parts, len(pairs))))
            scores[pairs] = outputs[:, self._output][:, 0]
        return scores.reshape(end - start, self._count)

    def shown(self, outputs: np.ndarray) -> np.ndarray:
        return self._objective.predictions(outputs[:, None])

    def report_unseen(self) -> None:
        report_unseen(self._encoder, self._tally)

    def _bound(self, table: pa.Table) -> dict[str, pa.Array]:
        names = ColumnNames(table.column_names)
        found = {column: names.find(column) for column in self._encoder.columns}
        return {column: table[name].combine_chunks() for column, name in found.items() if name}

    def _vectors(self, parts: Parts, count: int, side: str) -> np.ndarray:
        assert isinstance(self._model, HasTowers)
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
