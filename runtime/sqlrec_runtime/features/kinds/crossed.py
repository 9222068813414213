"""The CROSS feature: hashes each combination of several columns' values into a bucket.

Each crossed column is called a part, and has an indexer of its own. The parts' values are joined
into one text, which is hashed. If parts are lists, a row has every combination of their items.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import distinct_ids, spelled_ids
from sqlrec_runtime.data.values import reading
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.features.hashed_spelling import HashedSpelling
from sqlrec_runtime.features.kinds.base import Columns, Indexer, Items, SpellingOf
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.hashed import HashBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Category, Crossed, Ids, SimpleCategory

# The separator between parts, and the text for NULL. They are control characters, so that no two
# combinations of ordinary ids give the same text.
CROSS_MARK = "\x1f"
CROSS_NULL = "\x1e"


class CrossBuckets(HashBuckets):
    title = "cross"

    def __init__(self, count: int, parts: list[Indexer]) -> None:
        super().__init__(count)
        self.parts = parts
        self.spell = spelled_ids  # Its parts have spelled their ids already.
        for part in parts:
            if isinstance(part, Vocabulary):
                part.spell = HashedSpelling()

    def use_old_rule(self, category: Crossed, spelling_of: SpellingOf) -> None:
        for part, indexer in zip(category.parts, self.parts, strict=True):
            indexer.use_old_rule(part, spelling_of)
            if isinstance(part, Category):
                indexer.spell = spelling_of(part)

    def use_trained_types(self, types: Mapping[str, pa.DataType]) -> None:
        for part in self.parts:
            part.use_trained_types(types)

    def hashed_columns(self, category: Crossed) -> Iterator[tuple[Ids, Indexer, HashedSpelling]]:
        for part, indexer in zip(category.parts, self.parts, strict=True):
            yield from indexer.hashed_columns(part)

    def read(self, category: Crossed, columns: Columns) -> Items:
        """Returns an index for each way to take one id from each part. Their weights multiply."""
        count = len(columns[category.parts[0].column])
        texts: list[pa.Array] = []
        lengths = np.ones(count, np.int64)
        weights = np.ones(count)
        for part, indexer in zip(category.parts, self.parts, strict=True):
            items = self._texts(part, indexer, columns)
            sizes = np.ones(count, np.int64) if items.lengths is None else items.lengths
            # Pair each combination so far with each of this part's items in the same row.
            rows = np.repeat(np.arange(count), lengths)
            combinations = np.repeat(np.arange(len(rows)), sizes[rows])
            item_places = runs((np.cumsum(sizes) - sizes)[rows], sizes[rows])
            texts = [*(text.take(combinations) for text in texts), items.values.take(item_places)]
            weights = weights[combinations] * (
                1 if items.weights is None else items.weights[item_places]
            )
            lengths = lengths * sizes
        indexes = self.index(pc.binary_join_element_wise(*texts, CROSS_MARK))
        return Items(indexes, lengths, weights) if category.pooled else Items(indexes)

    def _texts(self, part: SimpleCategory, indexer: Indexer, columns: Columns) -> Items:
        """Returns one part's values as text: an id as itself, and any other value as its index."""
        if not isinstance(part, Category):
            items = indexer.read(part, columns)
            return items._replace(values=pa.array(items.values).cast(pa.string()))
        with reading(part.column, columns[part.column], indexer.expected(part)):
            items = indexer.values(part, columns[part.column])
            codes, ids = distinct_ids(items.values, indexer.spell)
        return items._replace(values=ids.fill_null(CROSS_NULL).take(codes))


def learned_bins(indexer: Indexer) -> list[NumberBuckets]:
    """Returns the bins that learn their boundaries: the indexer itself, or parts of a cross."""
    parts = indexer.parts if isinstance(indexer, CrossBuckets) else [indexer]
    return [part for part in parts if isinstance(part, NumberBuckets) and part.is_learned]
