"""Items' attributes as a sparse matrix, in which alike items have alike rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from sqlrec_runtime.data.id_table import IdTable, fingerprints
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import floats, plain, read_matrix, reading
from sqlrec_runtime.spec.columns import Feature, Ids, Number
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames

_BINS = (4, 16)  # Near numbers share two bins, and nearly near ones share one.
_MAX_DIRECTIONS = 64


def attribute_matrix(
    features: Sequence[Feature],
    known: pa.Table,
    others: pa.Table | None = None,
    id_rule: int = ID_RULE,
) -> sparse.csr_array:
    """A row of length 1 or 0 for each known item, and then for each of `others`.

    The known items alone decide the columns, and a value counts by how rare it is among them.
    `others` may lack attributes.
    """
    count = len(known) + (0 if others is None else len(others))
    blocks = [sparse.csr_array((count, 0), dtype=np.float32)]
    for feature in features:
        columns = [plain(known[feature.column])]
        if others is not None:
            name = ColumnNames(others.column_names).find(feature.column)
            columns.append(plain(others[name]) if name else pa.nulls(len(others), columns[0].type))
        with reading(feature.column, columns[-1], "values like those of the training"):
            blocks.append(_block(feature, columns, count, id_rule))
    return unit_rows(sparse.hstack(blocks, "csr", np.float32))


def shared_attributes(features: Sequence[Feature], items: IdTable) -> sparse.csr_array:
    """The columns of `attribute_matrix` that several items have. Others relate no two items."""
    matrix = attribute_matrix(features, items.table, id_rule=items.id_rule)
    return matrix[:, np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1)]


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(lengths, 1e-12)) @ matrix)


def _block(feature: Feature, columns: list[pa.Array], count: int, id_rule: int) -> sparse.csr_array:
    known = len(columns[0])
    if isinstance(feature, Number) and feature.size > 1:
        return _directions(np.concatenate([read_matrix(feature, each) for each in columns]), known)
    if isinstance(feature, Number):
        values = np.concatenate([floats(each) for each in columns])
        rows = np.flatnonzero(np.isfinite(values))
        typical = values[rows[rows < known]]
        cuts = [np.quantile(typical if len(typical) else 0, np.arange(1, n) / n) for n in _BINS]
        bins = [np.searchsorted(each, values[rows]) * len(cuts) + n for n, each in enumerate(cuts)]
        return _rare_first(np.tile(rows, len(cuts)), np.concatenate(bins), None, known, count)
    ids = feature.category
    assert isinstance(ids, Ids)
    parts = [weighted_items(each, ids) for each in columns]
    keys = _keys([pa.table({"id": values}) for values, _, _ in parts], id_rule)
    rows = np.repeat(np.arange(count), np.concatenate([each[1] for each in parts]))
    weights = np.concatenate([np.ones(len(k)) if w is None else w for k, _, w in parts])
    return _rare_first(rows[keys > 0], keys[keys > 0], weights[keys > 0], known, count)


def _keys(tables: list[pa.Table], id_rule: int) -> np.ndarray:
    """The fingerprints of the known items' values, and then of any others', after a second try."""
    keys = [fingerprints(table, ["id"], id_rule) for table in tables]
    if len(tables) > 1 and id_rule == ID_RULE and not np.isin(keys[1], keys[0]).all():
        known, _ = IdTable.of(tables[0], ["id"])
        known_keys = np.append(fingerprints(known.table, ["id"]), np.uint64(0))
        keys[1] = known_keys[known.numbers(tables[1])]
    return np.concatenate(keys)


def _rare_first(
    rows: np.ndarray, keys: np.ndarray, weights: np.ndarray | None, known: int, count: int
) -> sparse.csr_array:
    values, frequency = np.unique(keys[rows < known], return_counts=True)
    kept = np.isin(keys, values)
    places = np.searchsorted(values, keys[kept])
    data = np.log1p(known / frequency)[places] * (1 if weights is None else weights[kept])
    return sparse.csr_array((data, (rows[kept], places)), (count, len(values)), np.float32)


def _directions(vectors: np.ndarray, known: int) -> sparse.csr_array:
    """Centred, and along the main axes. A vector weighs as much as a value that no other item has."""
    is_whole = np.isfinite(vectors).all(axis=1)
    typical = vectors[:known][is_whole[:known]]
    vectors = np.where(is_whole[:, None], vectors - typical.sum(0) / max(len(typical), 1), 0)
    axes = np.linalg.eigh(vectors[:known].T @ vectors[:known])[1][:, -_MAX_DIRECTIONS:]
    return unit_rows(sparse.csr_array(vectors @ axes, dtype=np.float32)) * np.log1p(known)
