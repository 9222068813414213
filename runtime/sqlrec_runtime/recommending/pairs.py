"""Scores pairs of a user and an item with a model that was trained on rows: a ranker or two towers.

Encoding a row for each pair would repeat most of the work. So the items' features are encoded once,
and the users' once for each batch. These encoded "parts" are then gathered for the pairs. Only
features that read columns of both the user and the item are encoded for each pair.
"""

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

PAIRS_AT_A_TIME = 65_536  # The pairs that are scored in one step
# In a server, where a long request must often give way to others, the steps are smaller. A step then
# has at most this many pairs, and copies about this many bytes of the users' columns.
_PACED_PAIRS = 2048
_PACED_BYTES = 2**17


class PairScorer:
    """Scores users against a fixed table of items.

    `items` has the items' columns that the model reads, and users bring all the others.
    `background` has some value of every column. If the model has several labels, `label` is the one
    to score by.
    """

    def __init__(
        self, model: Scorer, background: pa.Table, items: pa.Table, label: str | None
    ) -> None:
        self._model = model
        self._encoder = model.encoder
        self._background = background
        label_number = ranked_label(model.objective.label, label)
        self._objective, self._output = model.objective.parts[label_number]
        self.item_count = len(items)
        self._items = self._bound(items)
        # A tally counts the NULLs and unknown values that encoding meets.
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
        """Returns the tower's vector for each row. `side` is "user" or "item"."""
        return self._vectors(self._parts(self._bound(rows), self._tally), len(rows), side)

    def scores(
        self, users: pa.Table, pairs: Candidates, added: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Returns the model's raw output for each pair.

        `added` has more columns, with a value for each pair.
        """
        of_users = {
            name: values for name, values in self._bound(users).items() if name not in self._items
        }
        user_parts = self._parts(of_users, self._tally)
        # The features that cross a user's column with an item's, or read an added column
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
            columns = {}
            for name in needed:
                if name in self._items:
                    columns[name] = self._items[name].take(item_rows)
                elif name in of_users:
                    columns[name] = of_users[name].take(user_rows)
                elif name.lower() in added:
                    columns[name] = pa.array(added[name.lower()][part])
            parts = _taken(user_parts, user_rows) | _taken(self._item_parts, item_rows)
            parts |= self._encoder.parts(columns, Tally(), of_both)
            batch = self._encoder.assemble(parts, len(user_rows))
            scores[part] = self._model.outputs(Encoded.of(batch))[:, self._output][:, 0]
        return scores

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Turns raw outputs into predictions, such as probabilities."""
        return self._objective.predictions(scores[:, None])

    def take_tally(self) -> Tally:
        """Returns the users' NULLs and unknown values since the last call, and resets the count."""
        tally = self._tally
        self._tally = Tally()
        return tally

    def report(self, users: Tally) -> None:
        """Warns of the unknown values among the items, and in this tally of the users."""
        both = Tally()
        both.add(self._item_tally)
        both.add(users)
        report_unseen(self._encoder, both)

    def _bound(self, table: pa.Table) -> dict[str, pa.Array]:
        """Returns the table's columns that the model reads, under the model's spelling of their names."""
        names = ColumnNames(table.column_names)
        spellings = {column: names.find(column) for column in self._encoder.columns}
        return {column: table[name].combine_chunks() for column, name in spellings.items() if name}

    def _parts(self, columns: dict[str, pa.Array], tally: Tally) -> Parts:
        """Encodes the features that read no columns but these."""
        reads = self._encoder.reads
        features = [key for key, names in reads.items() if columns.keys() >= set(names)]
        return self._encoder.parts(columns, tally, features)

    @cached_property
    def _any_row(self) -> Parts:
        """One encoded row with every feature. It fills in for the features that a tower ignores."""
        return self._parts(
            {name: self._background[name][:1] for name in self._encoder.columns}, Tally()
        )

    def _vectors(self, parts: Parts, count: int, side: str) -> np.ndarray:
        assert isinstance(self._model, HasTowers)
        if not count:
            return self._vectors({}, count=1, side=side)[:0]  # An empty array of the right width
        blocks = []
        step = _PACED_PAIRS if is_paced() else PAIRS_AT_A_TIME
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            whole = _taken(self._any_row, rows * 0) | _taken(parts, rows)
            encoded = Encoded.of(self._encoder.assemble(whole, len(rows)))
            blocks.append(self._model.vectors(encoded, rows - start, side))
        return np.concatenate(blocks)


def _pairs_at_a_time(user_columns: dict[str, pa.Array], user_count: int) -> int:
    """Returns the size of a step.

    Each pair copies its user's columns, which a request can make large.
    """
    if not is_paced():
        return PAIRS_AT_A_TIME
    user_bytes = sum(column.nbytes for column in user_columns.values()) // max(user_count, 1)
    return int(np.clip(_PACED_BYTES // max(user_bytes, 1), 1, _PACED_PAIRS))


def _taken(parts: Parts, rows: np.ndarray) -> Parts:
    """Returns these rows of each encoded feature."""

    def take(items: Items) -> Items:
        if items.lengths is None:
            return Items(items.values[rows])
        positions = runs((np.cumsum(items.lengths) - items.lengths)[rows], items.lengths[rows])
        return Items(
            items.values[positions],
            items.lengths[rows],
            None if items.weights is None else items.weights[positions],
        )

    return {key: take(items) for key, items in parts.items()}
