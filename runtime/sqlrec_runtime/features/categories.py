"""Reads each kind of category from its columns."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import distinct_ids, reading, weighted_items
from sqlrec_runtime.features.buckets import (
    Buckets,
    CalendarBuckets,
    HashBuckets,
    IndexBuckets,
    NumberBuckets,
)
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.features.numbers import read_matrix
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import (
    AnyCategory,
    Bins,
    Calendar,
    Category,
    Crossed,
    Hashed,
    Indexed,
    Number,
)
from sqlrec_runtime.spec.options import AdmissionOptions

Columns = Mapping[str, pa.Array]
Indexer = Vocabulary | Buckets

# Control characters, so that no two combinations of ordinary ids give the same text
CROSS_MARK, CROSS_NULL = "\x1f", "\x1e"


class Items(NamedTuple):
    values: pa.Array | np.ndarray
    lengths: np.ndarray | None = None  # How many each row has, unless each has one
    weights: np.ndarray | None = None


class CrossBuckets(HashBuckets):
    def __init__(self, category: Crossed) -> None:
        super().__init__(category.buckets)
        self.parts = [new_indexer(part) for part in category.parts]


def new_indexer(
    category: AnyCategory, options: AdmissionOptions | None = None, shared: int = 1
) -> Indexer:
    match category:
        case Hashed():
            return HashBuckets(category.buckets)
        case Indexed():
            return IndexBuckets(category.buckets)
        case Calendar():
            return CalendarBuckets(category.part)
        case Bins():
            return NumberBuckets(np.array(category.boundaries), category.size)
        case Crossed():
            return CrossBuckets(category)
    return Vocabulary(options or AdmissionOptions(), shared)


def learned_bins(category: AnyCategory, indexer: Indexer) -> Iterator[tuple[Bins, NumberBuckets]]:
    """The bins whose boundaries come from the training rows."""
    if isinstance(category, Crossed) and isinstance(indexer, CrossBuckets):
        for pair in zip(category.parts, indexer.parts, strict=True):
            yield from learned_bins(*pair)
    elif isinstance(category, Bins) and isinstance(indexer, NumberBuckets) and category.count:
        yield category, indexer


def numbers_of(bins: Bins) -> Number:
    return Number(bins.column, bins.size, bins.delimiter)


def read_ids(category: Category, columns: Columns) -> pa.Array:
    """The ids themselves, for counting."""
    with reading(category.column, columns[category.column], _expected(category)):
        return _values(category, columns[category.column]).values


def read_indexes(category: AnyCategory, indexer: Indexer, columns: Columns) -> Items:
    if isinstance(category, Crossed):
        assert isinstance(indexer, CrossBuckets)
        items = _combinations(category, indexer, columns)
        return items._replace(values=indexer.index(items.values))
    with reading(category.column, columns[category.column], _expected(category)):
        items = _values(category, columns[category.column])
        return items._replace(values=indexer.index(items.values))


def _values(category: AnyCategory, array: pa.Array) -> Items:
    if not category.pooled:
        return Items(array)
    if isinstance(category, Bins):
        matrix = read_matrix(numbers_of(category), array)
        return Items(pa.array(matrix.ravel()), np.full(len(matrix), category.size))
    assert isinstance(category, Category | Hashed | Indexed)
    return Items(*weighted_items(array, category.delimiter, category.pairs))


def _combinations(category: Crossed, indexer: CrossBuckets, columns: Columns) -> Items:
    """One text for each way to take an id from each part. Their weights multiply."""
    count = len(columns[category.parts[0].column])
    texts: list[pa.Array] = []
    lengths, weights = np.ones(count, np.int64), np.ones(count)
    for part, part_indexer in zip(category.parts, indexer.parts, strict=True):
        if isinstance(part, Category):
            with reading(part.column, columns[part.column], _expected(part)):
                items = _values(part, columns[part.column])
                codes, ids = distinct_ids(items.values)
            text = ids.fill_null(CROSS_NULL).take(codes)
        else:
            items = read_indexes(part, part_indexer, columns)
            text = pa.array(items.values).cast(pa.string())
        sizes = np.ones(count, np.int64) if items.lengths is None else items.lengths
        rows = np.repeat(np.arange(count), lengths)
        earlier = np.repeat(np.arange(len(rows)), sizes[rows])
        own = runs((np.cumsum(sizes) - sizes)[rows], sizes[rows])
        texts = [*(each.take(earlier) for each in texts), text.take(own)]
        weights = weights[earlier] * (1 if items.weights is None else items.weights[own])
        lengths = lengths * sizes
    joined = pc.binary_join_element_wise(*texts, CROSS_MARK)
    return Items(joined, lengths, weights) if category.pooled else Items(joined)


def _expected(category: AnyCategory) -> str:
    if isinstance(category, Bins):
        return "numbers"
    if isinstance(category, Calendar):
        return "dates or times"
    if mark := getattr(category, "pairs", None):
        return f"lists of id{mark}weight"
    return "lists of ids" if category.pooled else "one id in each row"
