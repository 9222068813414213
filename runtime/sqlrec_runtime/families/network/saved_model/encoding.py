"""Repeats features/encoder.py in TensorFlow, so that a SavedModel can turn raw columns into a
network's inputs.

Both must give the same results, which writer.py checks on each export. A field is a categorical
feature, whose indexer gives each value an index, with 0 for NULL. Values travel as `Items`: flat
tensors in which each value has its row's number. An id's loose form is the text that its spellings
have in common, and an unknown id is looked up again by that form.
"""

from typing import TypeAlias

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
_HashTable: TypeAlias = tf.lookup.experimental.MutableHashTable


class Encoding(tf.Module):
    """Holds each field's embeddings and vocabulary, under the field's position as text.

    A field's variable has its rows in the order of its indexes, without those of evicted ids.
    """

    def __init__(self, model: NetworkScorer, inputs: list[Input]) -> None:
        super().__init__()
        encoder = model.encoder
        self._encoder = encoder
        self._layout = model.layout
        self._input = {each.column: each for each in inputs}.__getitem__
        self._number = {each: number for number, each in enumerate(encoder.fields)}.__getitem__
        self.embeddings: dict[str, tf.Variable] = {}
        self.vocabularies: dict[str, _HashTable] = {}
        self.ambiguous_forms: dict[str, _HashTable] = {}
        for field in encoder.fields:
            if field.owner is None:
                self._add_field(model, field)
        spellings = [spelling for *_, spelling in encoder.hashed_columns()]
        self._place_of_spelling = spellings.index
        self.shared_forms = {
            str(place): _set_of(spelling.shared_forms.to_numpy(zero_copy_only=False))
            for place, spelling in enumerate(spellings)
            if len(spelling.shared_forms)
        }

    def _add_field(self, model: NetworkScorer, field: Field) -> None:
        """Copies a field's embeddings and its vocabulary, where it has them, into TensorFlow."""
        key = str(self._number(field))
        live = np.arange(field.indexer.size)
        table = model.layout.table_of.get(field)
        if table is not None:
            rows = model.layout.rows_of(field)
            live = np.flatnonzero(rows >= 0)
            self.embeddings[key] = tf.Variable(
                model.tables[table].take(rows[live]), trainable=False
            )
        vocabulary = field.indexer
        if not isinstance(vocabulary, Vocabulary):
            return
        ids = vocabulary.admitted.texts.take(live[vocabulary.fixed :] - vocabulary.fixed)
        texts = ids.to_numpy(zero_copy_only=False)
        self.vocabularies[key] = _table(texts, np.arange(vocabulary.fixed, len(live)))
        # A loose form leads to its id's row, unless several ids have that form.
        forms = np.array([*vocabulary.aliases], object)
        numbers = np.array([*vocabulary.aliases.values()], np.int64)
        is_clear = numbers != ABSENT
        places = np.searchsorted(live, vocabulary.fixed + numbers[is_clear])
        self.vocabularies[key].insert(tf.constant(forms[is_clear], tf.string), places)
        if not is_clear.all():
            self.ambiguous_forms[key] = _set_of(forms[~is_clear])

    def encode(self, columns: Tensors) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns each table's (batch, cells, width) embeddings, and the (batch, n) dense inputs."""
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
            scaled = tf.clip_by_value(tf.asinh(standard) * LINEAR_RANGE, -LIMIT, LIMIT)
            dense.append(tf.where(missing, 0.0, scaled))
            if scaler.flags_nulls:
                dense.append(tf.cast(tf.reduce_any(missing, axis=1, keepdims=True), tf.float32))
        for field in encoder.indicators:
            items = self._indexes(field, field.feature.category, field.indexer, columns, count)
            places = tf.stack([items.rows, items.values], axis=1)
            weights = tf.cast(items.weights, tf.float32)
            dense.append(tf.scatter_nd(places, weights, (count, field.indexer.size)))
        for layout in self._layout.tables:
            cells = []
            for field in layout.fields:
                source = field.source
                items = self._indexes(
                    source, field.feature.category, source.indexer, columns, count
                )
                if field.length:
                    items = _last(items, field.length)
                    ones = tf.ones((tf.size(items.rows), 1))
                    lengths.append(tf.math.unsorted_segment_sum(ones, items.rows, count))
                embeddings = self.embeddings[str(self._number(source))]
                cells.append(_cells(field, embeddings, items, count))
            embedded.append(tf.concat(cells, axis=1))
        numbers = tf.concat(dense + lengths, axis=1)
        return embedded, tf.ensure_shape(numbers, (None, self._layout.dense_width))

    def _items(self, columns: Tensors, source: Number | AnyCategory) -> values.Items:
        """Reads a feature's column as flat values, splitting any lists."""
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
        """Returns each id as the text that identifies it."""
        if self._encoder.id_rule == ID_RULE and items.values.dtype == tf.string:
            return values.rewritten(items.values, SPACE_REWRITES)
        return values.texts(items)

    def _hashed(self, texts: tf.Tensor, indexer: Indexer) -> tf.Tensor:
        """Returns the text that is hashed for each id: see features/hashed_spelling.py."""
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
        """Returns a category's indexes for a batch of `count` rows. `owner` holds any vocabulary."""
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
            indexes = values.calendar(items.values)[category.part]
            if category.part in ("weekday", "hour"):  # These count from 0, which is NULL's index.
                indexes += 1
        else:
            assert isinstance(category, Ids)
            indexes = self._id_indexes(owner, category, indexer, self._written(items))
        return items._replace(values=tf.where(items.is_null, tf.constant(NULL, tf.int64), indexes))

    def _id_indexes(
        self, owner: Field, category: Ids, indexer: Indexer, texts: tf.Tensor
    ) -> tf.Tensor:
        """Returns the ids' indexes: by a vocabulary, by hashing, or as the numbers that they spell."""
        if isinstance(indexer, Vocabulary):
            key = str(self._number(owner))
            forms = values.rewritten(texts, LOOSE_REWRITES)
            by_form = self.vocabularies[key].lookup(forms)
            if key in self.ambiguous_forms:
                is_ambiguous = _holds(self.ambiguous_forms[key], forms)
                by_form = tf.where(is_ambiguous, tf.constant(ABSENT, tf.int64), by_form)
            indexes = self.vocabularies[key].lookup(texts)
            indexes = tf.where(indexes < 0, by_form, indexes)
            shared = RARE + tf.strings.to_hash_bucket_fast(
                self._hashed(texts, indexer), indexer.fixed - RARE
            )
            return tf.ensure_shape(tf.where(indexes < 0, shared, indexes), [None])
        if isinstance(category, Hashed):
            return (
                tf.strings.to_hash_bucket_fast(self._hashed(texts, indexer), category.buckets) + 1
            )
        texts = values.rewritten(texts, REWRITES)
        # Any number of up to 18 digits fits into an int64.
        is_number = tf.strings.regex_full_match(texts, r"0|[1-9][0-9]{0,17}")
        last_index = indexer.size - 1  # It takes whatever is not a whole number in range.
        numbers = tf.strings.to_number(tf.where(is_number, texts, str(last_index)), tf.int64)
        return tf.minimum(numbers + 1, last_index)

    def _combinations(
        self,
        owner: Field,
        category: Crossed,
        indexer: CrossBuckets,
        columns: Tensors,
        count: tf.Tensor,
    ) -> values.Items:
        """Returns the text of each combination in a CROSS, with its row and its weight."""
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
            # Pair each combination so far with each of this part's items in the same row.
            starts = tf.searchsorted(items.rows, rows, "left", tf.int64)
            ends = tf.searchsorted(items.rows, rows, "right", tf.int64)
            pairs = tf.ragged.range(starts, ends)
            earlier = pairs.value_rowids()
            parts = [
                *(tf.gather(each, earlier) for each in parts),
                tf.gather(text, pairs.flat_values),
            ]
            rows = tf.gather(rows, earlier)
            weights = tf.gather(weights, earlier) * tf.gather(items.weights, pairs.flat_values)
        return values.Items(
            tf.strings.join(parts, CROSS_MARK), tf.zeros_like(rows, tf.bool), rows, weights
        )


def _table(texts: np.ndarray, numbers: np.ndarray) -> _HashTable:
    # A static table's keys would be saved in the graph, which has a limit of 2 GB.
    table = _HashTable(tf.string, tf.int64, ABSENT)
    table.insert(tf.constant(texts, tf.string), numbers)
    return table


def _set_of(texts: np.ndarray) -> _HashTable:
    return _table(texts, np.zeros(len(texts), np.int64))


def _holds(table: _HashTable, texts: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(table.lookup(texts), [None]) != ABSENT


def _binned(matrix: tf.Tensor, boundaries: np.ndarray) -> values.Items:
    """Returns the bin index of each number. Each column of `matrix` has a range of indexes of its own."""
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
    """Keeps the last `length` ids of each row, leaving out NULLs."""

    def only(items: values.Items, is_kept: tf.Tensor) -> values.Items:
        return values.Items(*(each[is_kept] for each in items[:4]))

    items = only(items, ~items.is_null)
    from_the_end = tf.searchsorted(items.rows, items.rows, "right") - tf.range(tf.size(items.rows))
    return only(items, from_the_end <= length)


def _cells(field: Field, table: tf.Variable, items: values.Items, count: tf.Tensor) -> tf.Tensor:
    """Returns a field's embeddings as (batch, cells, width): one pooled cell, or one for each step
    of a sequence.
    """
    weights = items.weights
    cells = items.rows * field.cells
    if field.length:
        row_starts = tf.searchsorted(items.rows, items.rows, out_type=tf.int64)
        cells += tf.range(tf.size(cells, tf.int64)) - row_starts
    elif field.combiner != "sum":
        if field.combiner == "mean":
            divisors = tf.math.unsorted_segment_sum(weights, items.rows, count)
        else:  # sqrtn
            divisors = tf.sqrt(tf.math.unsorted_segment_sum(weights**2, items.rows, count))
        weights = tf.math.divide_no_nan(weights, tf.gather(divisors, items.rows))
    vectors = tf.gather(table, items.values) * tf.cast(weights, tf.float32)[:, None]
    sums = tf.math.unsorted_segment_sum(vectors, cells, count * field.cells)
    return tf.reshape(sums, (-1, field.cells, table.shape[1]))
