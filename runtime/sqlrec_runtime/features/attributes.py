"""Items' attributes as a sparse matrix, in which alike items have alike rows."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sqlrec_runtime.data.id_table import IdTable, fingerprints
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import floats, is_text, plain, read_matrix, reading
from sqlrec_runtime.spec.columns import Feature, Ids, Number
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames

_BINS = (4, 16)  # Near numbers share two bins, and nearly near ones share one.
_MAX_DIRECTIONS = 64

_Encode = Callable[[pa.Array], sparse.csr_array]


class _Tokens(NamedTuple):
    """The values, words or bins that some items have."""

    rows: np.ndarray
    keys: np.ndarray
    weights: np.ndarray


class AttributeSpace:
    """The known items alone decide the columns, and a value counts by how rare it is among them.

    For the words of a text, that is TF-IDF.
    """

    def __init__(self, features: Sequence[Feature], known: IdTable) -> None:
        self._encoders = []
        self._types = known.table.schema
        for feature in features:
            values = plain(known.table[feature.column])
            with reading(feature.column, values, "values like those of the training"):
                self._encoders.append((feature.column, _encoder(feature, values, known.id_rule)))
        self.known = self.rows(known.table)

    def rows(self, items: pa.Table) -> sparse.csr_array:
        """A row of length 1 or 0 for each of these items, which may lack attributes."""
        names = ColumnNames(items.column_names)
        blocks = [sparse.csr_array((len(items), 0), dtype=np.float32)]
        for column, encode in self._encoders:
            name = names.find(column)
            values = items[name] if name else pa.nulls(len(items), self._types.field(column).type)
            with reading(column, plain(values), "values like those of the training"):
                blocks.append(encode(plain(values)))
        return unit_rows(sparse.hstack(blocks, "csr", np.float32))


def shared_attributes(features: Sequence[Feature], items: IdTable) -> sparse.csr_array:
    """The items' attributes that several of them have. Others relate no two items."""
    matrix = AttributeSpace(features, items).known
    return matrix[:, np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1)]


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(lengths, 1e-12)) @ matrix)


def _encoder(feature: Feature, known: pa.Array, id_rule: int) -> _Encode:
    if isinstance(feature, Number) and feature.size > 1:
        return _directions(feature, known)
    if isinstance(feature, Number):
        return _weighed_by_rarity(_bins(known), known)
    assert isinstance(feature.category, Ids)
    return _weighed_by_rarity(_ids(feature.category, known, id_rule), known)


def _bins(known: pa.Array) -> Callable[[pa.Array], _Tokens]:
    typical = floats(known)
    typical = typical[np.isfinite(typical)]
    cuts = [np.quantile(typical if len(typical) else 0, np.arange(1, n) / n) for n in _BINS]

    def tokens_of(values: pa.Array) -> _Tokens:
        numbers = floats(values)
        rows = np.flatnonzero(np.isfinite(numbers))
        bins = [np.searchsorted(each, numbers[rows]) * len(cuts) + n for n, each in enumerate(cuts)]
        keys = np.concatenate(bins)
        return _Tokens(np.tile(rows, len(cuts)), keys, np.ones(len(keys)))

    return tokens_of


def _ids(ids: Ids, known: pa.Array, id_rule: int) -> Callable[[pa.Array], _Tokens]:
    @cache
    def known_ids() -> tuple[IdTable, np.ndarray]:
        table, _ = IdTable.of(pa.table({"id": weighted_items(known, ids).items}), ["id"])
        return table, np.append(fingerprints(table.table, ["id"]), np.uint64(0))

    def tokens_of(values: pa.Array) -> _Tokens:
        # Words are compared as they are. An id of another type or spelling gets a second try.
        may_be_respelled = values is not known and id_rule == ID_RULE and not ids.words
        if ids.words and is_text(values.type):
            values = pc.utf8_normalize(values, "NFKC")
        items, lengths, weights = weighted_items(values, ids)
        written = pa.table({"id": items})
        if may_be_respelled:
            table, known_keys = known_ids()
            keys = known_keys[table.numbers(written)]
        else:
            keys = fingerprints(written, ["id"], id_rule)
        rows = np.repeat(np.arange(len(values)), lengths)
        weights = np.ones(len(keys)) if weights is None else weights
        return _Tokens(rows[keys > 0], keys[keys > 0], weights[keys > 0])

    return tokens_of


def _weighed_by_rarity(tokens_of: Callable[[pa.Array], _Tokens], known: pa.Array) -> _Encode:
    vocabulary, frequencies = np.unique(tokens_of(known).keys, return_counts=True)
    rarities = np.log1p(len(known) / frequencies)

    def encode(values: pa.Array) -> sparse.csr_array:
        rows, keys, weights = tokens_of(values)
        places = np.searchsorted(vocabulary, keys)
        is_known = places < len(vocabulary)
        is_known[is_known] = vocabulary[places[is_known]] == keys[is_known]
        places = places[is_known]
        entries = rarities[places] * weights[is_known], (rows[is_known], places)
        return sparse.csr_array(entries, (len(values), len(vocabulary)), np.float32)

    return encode


def _directions(feature: Number, known: pa.Array) -> _Encode:
    """Centred, and along the main axes. A vector weighs as much as a value that no other item has."""
    known_vectors = read_matrix(feature, known)
    typical = known_vectors[np.isfinite(known_vectors).all(axis=1)]
    mean = typical.sum(0) / max(len(typical), 1)
    axes = np.linalg.eigh((typical - mean).T @ (typical - mean))[1][:, -_MAX_DIRECTIONS:]

    def encode(values: pa.Array) -> sparse.csr_array:
        vectors = read_matrix(feature, values)
        centred = np.where(np.isfinite(vectors).all(axis=1, keepdims=True), vectors - mean, 0)
        return unit_rows(sparse.csr_array(centred @ axes, dtype=np.float32)) * np.log1p(len(known))

    return encode
