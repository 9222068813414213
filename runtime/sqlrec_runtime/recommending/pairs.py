"""Scores every pair of a user and an item, encoding each side only once."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Encoded, Tally, runs
from sqlrec_runtime.features.encoder import Parts
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import Items
from sqlrec_runtime.pacing import give_way, is_paced
from sqlrec_runtime.recommending.catalogs import Catalog, Users
from sqlrec_runtime.recommending.event_model import cosines
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames

_PAIRS_AT_A_TIME = 65_536
_PACED_PAIRS = 2048
_PACED_BYTES = 2**17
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
        self._item_tally = self.take_tally()
        # A tower ignores the other side, which may so be anything.
        self._filler = self._encoder.parts(
            {k: background[k][:1] for k in self._encoder.columns}, Tally()
        )
        user, item = ({*side_columns(self._encoder.features, s)} for s in ("user", "item"))
        self.tells_similar = (
            isinstance(model, HasTowers) and self._items.keys() == item - user == item
        )

    @cached_property
    def item_vectors(self) -> np.ndarray | None:
        return self._vectors(self._item_parts, self._count, "item") if self.tells_similar else None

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
        who, what = np.divmod(np.arange(len(users.rows) * self._count), self._count)
        return self.pair_scores(users.rows, who, what, {}).reshape(len(users.rows), self._count)

    def pair_scores(
        self, users: pa.Table, who: np.ndarray, what: np.ndarray, added: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The raw score of each pair (who, what). `added` are more columns, with a value for each."""
        own = {k: v for k, v in self._bound(users).items() if k not in self._items}
        user_parts = self._parts(own, self._tally)
        # Crosses of a user's column with an item's, and the added columns
        of_both = self._encoder.reads.keys() - user_parts.keys() - self._item_parts.keys()
        needed = {name for key in of_both for name in self._encoder.reads[key]}
        scores = np.empty(len(who), np.float32)
        step = _pairs_at_a_time(own, len(users))
        for first in range(0, len(scores), step):
            give_way()
            pairs = slice(first, first + step)
            parts = _taken(user_parts, who[pairs]) | _taken(self._item_parts, what[pairs])
            columns = {k: pa.array(added[k.lower()][pairs]) for k in needed if k.lower() in added}
            columns |= {k: own[k].take(who[pairs]) for k in needed & own.keys()}
            columns |= {k: self._items[k].take(what[pairs]) for k in needed & self._items.keys()}
            parts |= self._encoder.parts(columns, Tally(), of_both)
            batch = self._encoder.assemble(parts, len(scores[pairs]))
            scores[pairs] = self._model.outputs(Encoded.of(batch))[:, self._output][:, 0]
        return scores

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return self._objective.predictions(scores[:, None])

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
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

    def _vectors(self, parts: Parts, count: int, side: str) -> np.ndarray:
        assert isinstance(self._model, HasTowers)
        if not count:
            return self._vectors({}, 1, side)[:0]
        blocks = []
        step = _PACED_PAIRS if is_paced() else _PAIRS_AT_A_TIME
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            whole = _taken(self._filler, rows * 0) | _taken(parts, rows)
            blocks.append(
                self._model.vectors(
                    Encoded.of(self._encoder.assemble(whole, len(rows))), rows - start, side
                )
            )
        return np.concatenate(blocks)


def _pairs_at_a_time(user_columns: dict[str, pa.Array], user_count: int) -> int:
    """Each pair holds a copy of its user's columns, which a request can make large."""
    if not is_paced():
        return _PAIRS_AT_A_TIME
    user_bytes = sum(column.nbytes for column in user_columns.values()) // max(user_count, 1)
    return int(np.clip(_PACED_BYTES // max(user_bytes, 1), 1, _PACED_PAIRS))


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
