"""Encodes items' attributes as a sparse matrix, in which similar items have similar rows.

Models that learn from events use the matrix to relate items by their content. A token is one id,
word or numeric bin that an item has, and each token of the training's items is a column. An
attribute that is a vector gets a column for each of its principal axes instead.
"""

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

# A number gets a coarse and a fine bin, so close numbers share both, and less close ones only one.
_BINS = (4, 16)
_MAX_DIRECTIONS = 64  # A vector keeps at most this many principal axes.

_Encode = Callable[[pa.Array], sparse.csr_array]


class _Tokens(NamedTuple):
    """The tokens of some items, as parallel arrays: each token's item row, key and weight."""

    rows: np.ndarray
    keys: np.ndarray
    weights: np.ndarray


class AttributeSpace:
    """Maps items to rows of the attribute matrix. `known` holds the rows of the training's items.

    Only the training's items decide the columns, and a token weighs more the rarer it is among
    them. For the words of a text, that is TF-IDF.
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
        """Returns a unit-length row for each item, or zeros if it has no known attribute."""
        names = ColumnNames(items.column_names)
        blocks = [sparse.csr_array((len(items), 0), dtype=np.float32)]
        for column, encode in self._encoders:
            name = names.find(column)
            values = items[name] if name else pa.nulls(len(items), self._types.field(column).type)
            with reading(column, plain(values), "values like those of the training"):
                blocks.append(encode(plain(values)))
        return unit_rows(sparse.hstack(blocks, "csr", np.float32))


def shared_attributes(features: Sequence[Feature], items: IdTable) -> sparse.csr_array:
    """Returns the attribute matrix without the columns that only one item has.

    Such a column cannot relate two items.
    """
    matrix = AttributeSpace(features, items).known
    return matrix[:, np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1)]


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scales each row to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(lengths, 1e-12)) @ matrix)


def _encoder(feature: Feature, known: pa.Array, id_rule: int) -> _Encode:
    """Returns the function that turns one attribute's values into its block of columns."""
    if isinstance(feature, Number) and feature.size > 1:
        return _vector_encoder(feature, known)
    if isinstance(feature, Number):
        return _token_encoder(_bin_tokenizer(known), known)
    assert isinstance(feature.category, Ids)
    return _token_encoder(_id_tokenizer(feature.category, known, id_rule), known)


def _bin_tokenizer(known: pa.Array) -> Callable[[pa.Array], _Tokens]:
    """Returns a function that gives each finite number one quantile bin for each of `_BINS`."""
    finite = floats(known)
    finite = finite[np.isfinite(finite)]
    cuts = [np.quantile(finite if len(finite) else 0, np.arange(1, n) / n) for n in _BINS]

    def tokens_of(values: pa.Array) -> _Tokens:
        numbers = floats(values)
        rows = np.flatnonzero(np.isfinite(numbers))
        # The keys of the coarse and the fine bins are interleaved, so that they never collide.
        bins = [
            np.searchsorted(boundaries, numbers[rows]) * len(cuts) + level
            for level, boundaries in enumerate(cuts)
        ]
        keys = np.concatenate(bins)
        return _Tokens(np.tile(rows, len(cuts)), keys, np.ones(len(keys)))

    return tokens_of


def _id_tokenizer(ids: Ids, known: pa.Array, id_rule: int) -> Callable[[pa.Array], _Tokens]:
    """Returns a function that splits values into ids or words, keyed by their fingerprints."""

    @cache
    def known_ids() -> tuple[IdTable, np.ndarray]:
        """Returns the training's ids and their keys. The last key, 0, is for unknown ids."""
        table, _ = IdTable.of(pa.table({"id": weighted_items(known, ids).items}), ["id"])
        return table, np.append(fingerprints(table.table, ["id"]), np.uint64(0))

    def tokens_of(values: pa.Array) -> _Tokens:
        # Words are compared as they are. An id may come in another type or spelling than in
        # training, so it is looked up among the known ids, which allows for that.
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


def _token_encoder(tokens_of: Callable[[pa.Array], _Tokens], known: pa.Array) -> _Encode:
    """Returns an encoder with a column for each known token, weighted by inverse frequency."""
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


def _vector_encoder(feature: Number, known: pa.Array) -> _Encode:
    """Returns an encoder that centres vectors and projects them on their principal axes.

    A vector weighs as much as a token that no other item has.
    """
    known_vectors = read_matrix(feature, known)
    finite = known_vectors[np.isfinite(known_vectors).all(axis=1)]
    mean = finite.sum(axis=0) / max(len(finite), 1)
    axes = np.linalg.eigh((finite - mean).T @ (finite - mean))[1][:, -_MAX_DIRECTIONS:]

    def encode(values: pa.Array) -> sparse.csr_array:
        vectors = read_matrix(feature, values)
        centred = np.where(np.isfinite(vectors).all(axis=1, keepdims=True), vectors - mean, 0)
        return unit_rows(sparse.csr_array(centred @ axes, dtype=np.float32)) * np.log1p(len(known))

    return encode
