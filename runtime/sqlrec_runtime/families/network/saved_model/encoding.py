"""features/encoder.py again, on tensors: from raw columns to what the network takes."""

import numpy as np
import tensorflow as tf

from sqlrec_runtime.data.ids import LOOSE_REWRITES, REWRITES, SPACE_REWRITES
from sqlrec_runtime.families.network.saved_model import values
from sqlrec_runtime.families.network.saved_model.signature import Input
from sqlrec_runtime.families.network.scorer import NetworkScorer
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.hashed_spelling import HashedSpelling, hash_rewrites
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.kinds.base import NULL, Indexer
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.crossed import CROSS_MARK, CROSS_NULL, CrossBuckets
from sqlrec_runtime.features.kinds.numbers import LIMIT, LINEAR_RANGE
from sqlrec_runtime.features.kinds.vocabulary import RARE, Vocabulary
from sqlrec_runtime.spec.columns import (
    AnyCategory,
    Bins,
    Calendar,
    Category,
    Crossed,
    Hashed,
    Ids,
    Number,
)
from sqlrec_runtime.spec.values.id_rule import ID_RULE

Tensors = dict[str, tf.Tensor]


class Encoding(tf.Module):
    """Each field has a variable of its own, in the order of its indexes."""

    def __init__(self, model: NetworkScorer, inputs: list[Input]) -> None:
        super().__init__()
        encoder = model.encoder
        self._encoder = encoder
        self._layout = model.layout
        self._input = {each.column: each for each in inputs}.__getitem__
        self._number = {each: number for number, each in enumerate(encoder.fields)}.__getitem__
        self.embeddings = {}
        self.vocabularies = {}
        self.ambiguous_forms = {}
        for each in (each for each in encoder.fields if each.owner is None):
            key = str(self._number(each))
            live = np.arange(each.indexer.size)
            if (table := model.layout.table_of.get(each)) is not None:
                rows = model.layout.rows_of(each)
                live = np.flatnonzero(rows >= 0)
                self.embeddings[key] = tf.Variable(model.tables[table].take(rows[live]), False)
            if isinstance(vocabulary := each.indexer, Vocabulary):
                ids = vocabulary.admitted.texts.take(live[vocabulary.fixed :] - vocabulary.fixed)
                texts = ids.to_numpy(zero_copy_only=False)
                self.vocabularies[key] = _table(texts, np.arange(vocabulary.fixed, len(live)))
                forms = np.array([*vocabulary.aliases], object)
                numbers = np.array([*vocabulary.aliases.values()], np.int64)
                is_clear = numbers != ABSENT
                places = np.searchsorted(live, vocabulary.fixed + numbers[is_clear])
                self.vocabularies[key].insert(tf.constant(forms[is_clear], tf.string), places)
                if not is_clear.all():
                    self.ambiguous_forms[key] = _set_of(forms[~is_clear])
        spellings = [spelling for *_, spelling in encoder.hashed_columns()]
        self._place_of_spelling = spellings.index
        self.shared_forms = {
            str(place): _set_of(spelling.shared_forms.to_numpy(zero_copy_only=False))
            for place, spelling in enumerate(spellings)
            if len(spelling.shared_forms)
        }

    def encode(self, columns: Tensors) -> tuple[list[tf.Tensor], tf.Tensor]:
        encoder = self._encoder
        count = tf.shape(columns[encoder.columns[0]], tf.int64)[0]
        dense = [tf.zeros((count, 0))]
        lengths = []
        embedded = []
        for number, scaler in zip(encoder.numbers, encoder.scalers, strict=True):
            matrix = values.matrix(self._items(columns, number), count, number.size)
            standard = tf.cast(
                (matrix - scaler.center) / (scaler.spread * LINEAR_RANGE), tf.float32
            )
            missing = tf.math.is_nan(matrix)
            dense.append(
                tf.where(
                    missing, 0.0, tf.clip_by_value(tf.asinh(standard) * LINEAR_RANGE, -LIMIT, LIMIT)
                )
            )
            if scaler.flags_nulls:
                dense.append(tf.cast(tf.reduce_any(missing, 1, keepdims=True), tf.float32))
        for each in encoder.indicators:
            items = self._indexes(each, each.feature.category, each.indexer, columns, count)
            places = tf.stack([items.rows, items.values], axis=1)
            dense.append(
                tf.scatter_nd(
                    places, tf.cast(items.weights, tf.float32), (count, each.indexer.size)
                )
            )
        for layout in self._layout.tables:
            cells = []
            for each in layout.fields:
                items = self._indexes(
                    each.source, each.feature.category, each.source.indexer, columns, count
                )
                if each.length:
                    items = _last(items, each.length)
                    lengths.append(
                        tf.math.unsorted_segment_sum(
                            tf.ones((tf.size(items.rows), 1)), items.rows, count
                        )
                    )
                cells.append(
                    _cells(each, self.embeddings[str(self._number(each.source))], items, count)
                )
            embedded.append(tf.concat(cells, axis=1))
        return embedded, tf.ensure_shape(
            tf.concat(dense + lengths, 1), (None, self._layout.dense_width)
        )

    def _items(self, columns: Tensors, source: Number | AnyCategory) -> values.Items:
        name = source.column
        layout: Ids
        if isinstance(source, Ids):
            layout = source
        elif isinstance(source, Number | Bins):
            is_vector = source.size > 1 or source.delimiter is not None
            layout = Ids(name, pooled=is_vector, delimiter=source.delimiter)
        else:
            layout = Ids(name)
        return values.items_of(self._input(name), columns[name], layout)

    def _written(self, items: values.Items) -> tf.Tensor:
        """Each id as the text that identifies it."""
        if self._encoder.id_rule == ID_RULE and items.values.dtype == tf.string:
            return values.rewritten(items.values, SPACE_REWRITES)
        return values.texts(items)

    def _hashed(self, texts: tf.Tensor, indexer: Indexer) -> tf.Tensor:
        """As an id is spelled for hashing."""
        forms = values.rewritten(texts, hash_rewrites(self._encoder.id_rule))
        if isinstance(indexer.spell, HashedSpelling) and len(indexer.spell.shared_forms):
            shared_forms = self.shared_forms[str(self._place_of_spelling(indexer.spell))]
            return tf.where(_holds(shared_forms, forms), texts, forms)
        return forms

    def _indexes(
        self,
        owner: Field,
        category: AnyCategory,
        indexer: Indexer,
        columns: Tensors,
        count: tf.Tensor,
    ) -> values.Items:
        if isinstance(category, Crossed):
            assert isinstance(indexer, CrossBuckets)
            items = self._combinations(owner, category, indexer, columns, count)
            return items._replace(
                values=tf.strings.to_hash_bucket_fast(items.values, category.buckets) + 1
            )
        items = self._items(columns, category)
        if isinstance(category, Bins):
            assert isinstance(indexer, NumberBuckets)
            return _binned(values.matrix(items, count, category.size), indexer.boundaries)
        if isinstance(category, Calendar):
            indexes = values.calendar(items.values)[category.part] + int(
                category.part in ("weekday", "hour")
            )
        else:
            assert isinstance(category, Ids)
            indexes = self._id_indexes(owner, category, indexer, self._written(items))
        return items._replace(values=tf.where(items.is_null, tf.constant(NULL, tf.int64), indexes))

    def _id_indexes(
        self, owner: Field, category: Ids, indexer: Indexer, texts: tf.Tensor
    ) -> tf.Tensor:
        if isinstance(indexer, Vocabulary):
            key = str(self._number(owner))
            forms = values.rewritten(texts, LOOSE_REWRITES)
            again = self.vocabularies[key].lookup(forms)
            if key in self.ambiguous_forms:
                is_ambiguous = _holds(self.ambiguous_forms[key], forms)
                again = tf.where(is_ambiguous, tf.constant(ABSENT, tf.int64), again)
            found = self.vocabularies[key].lookup(texts)
            found = tf.where(found < 0, again, found)
            shared = RARE + tf.strings.to_hash_bucket_fast(
                self._hashed(texts, indexer), indexer.fixed - RARE
            )
            return tf.ensure_shape(tf.where(found < 0, shared, found), [None])
        if isinstance(category, Hashed):
            return (
                tf.strings.to_hash_bucket_fast(self._hashed(texts, indexer), category.buckets) + 1
            )
        texts = values.rewritten(texts, REWRITES)
        is_number = tf.strings.regex_full_match(texts, r"0|[1-9][0-9]{0,17}")
        return tf.minimum(
            tf.strings.to_number(tf.where(is_number, texts, str(indexer.size - 1)), tf.int64) + 1,
            indexer.size - 1,
        )

    def _combinations(
        self,
        owner: Field,
        category: Crossed,
        indexer: CrossBuckets,
        columns: Tensors,
        count: tf.Tensor,
    ) -> values.Items:
        rows = tf.range(count)
        weights = tf.ones([count], tf.float64)
        parts: list[tf.Tensor] = []
        for part, part_indexer in zip(category.parts, indexer.parts, strict=True):
            if isinstance(part, Category):
                items = self._items(columns, part)
                text = tf.where(
                    items.is_null, CROSS_NULL, self._hashed(self._written(items), part_indexer)
                )
            else:
                items = self._indexes(owner, part, part_indexer, columns, count)
                text = tf.strings.as_string(items.values)
            own = tf.ragged.range(
                *(tf.searchsorted(items.rows, rows, side, tf.int64) for side in ("left", "right"))
            )
            earlier = own.value_rowids()
            parts = [
                *(tf.gather(each, earlier) for each in parts),
                tf.gather(text, own.flat_values),
            ]
            rows = tf.gather(rows, earlier)
            weights = tf.gather(weights, earlier) * tf.gather(items.weights, own.flat_values)
        return values.Items(
            tf.strings.join(parts, CROSS_MARK), tf.zeros_like(rows, tf.bool), rows, weights
        )


def _table(texts: np.ndarray, numbers: np.ndarray) -> tf.lookup.experimental.MutableHashTable:
    # A static table's keys would be saved in the graph, which has a limit of 2 GB.
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, ABSENT)
    table.insert(tf.constant(texts, tf.string), numbers)
    return table


def _set_of(texts: np.ndarray) -> tf.lookup.experimental.MutableHashTable:
    return _table(texts, np.zeros(len(texts), np.int64))


def _holds(table: tf.lookup.experimental.MutableHashTable, texts: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(table.lookup(texts), [None]) != ABSENT


def _binned(matrix: tf.Tensor, boundaries: np.ndarray) -> values.Items:
    numbers = tf.reshape(matrix, [-1])
    size = matrix.shape[1]
    places = tf.range(tf.size(numbers, tf.int64))
    is_null = tf.math.is_nan(numbers)
    buckets = tf.searchsorted(
        tf.constant(np.append(-np.inf, boundaries)), numbers, "right", tf.int64
    )
    indexes = tf.where(
        is_null, tf.constant(NULL, tf.int64), buckets + places % size * (len(boundaries) + 1)
    )
    return values.Items(indexes, is_null, places // size, tf.ones_like(numbers))


def _last(items: values.Items, length: int) -> values.Items:
    def only(items: values.Items, kept: tf.Tensor) -> values.Items:
        return values.Items(*(each[kept] for each in items[:4]))

    items = only(items, ~items.is_null)
    after = tf.searchsorted(items.rows, items.rows, "right") - tf.range(tf.size(items.rows))
    return only(items, after <= length)


def _cells(each: Field, table: tf.Variable, items: values.Items, count: tf.Tensor) -> tf.Tensor:
    """(batch, the field's cells, width)"""
    weights = items.weights
    cells = items.rows * each.cells
    if each.length:
        cells += tf.range(tf.size(cells, tf.int64)) - tf.searchsorted(
            items.rows, items.rows, out_type=tf.int64
        )
    elif each.combiner != "sum":
        totals = tf.math.unsorted_segment_sum(
            weights if each.combiner == "mean" else weights**2, items.rows, count
        )
        weights = tf.math.divide_no_nan(
            weights, tf.gather(totals if each.combiner == "mean" else tf.sqrt(totals), items.rows)
        )
    vectors = tf.gather(table, items.values) * tf.cast(weights, tf.float32)[:, None]
    return tf.reshape(
        tf.math.unsorted_segment_sum(vectors, cells, count * each.cells),
        (-1, each.cells, table.shape[1]),
    )
