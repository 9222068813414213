"""Each compiled loop, against NumPy or the library that it stands in for."""

import numpy as np
import pytest
import xgboost
from scipy import sparse

from sqlrec_runtime.families.recommender.trees import Trees, as_arrays
from sqlrec_runtime.kernels.products import (
    SparseRows,
    attribute_similarity_at,
    product_at,
    times_dense,
    top_of_product,
)
from sqlrec_runtime.recommending.exact_products import ExactVectors

WIDTHS = pytest.mark.parametrize("width", [1, 8, 300, 100_000])


def whole_numbers(rows, columns, entries, seed):
    """Their sums are exact, and often equal."""
    random = np.random.default_rng(seed)
    places = random.integers(rows, size=entries), random.integers(columns, size=entries)
    return sparse.csr_array(
        (random.integers(1, 4, entries).astype(np.float32), places), (rows, columns)
    )


@WIDTHS
@pytest.mark.parametrize("count", [1, 7])
def test_the_top_of_a_product(width, count):
    left = whole_numbers(30, 50, 90, 0)
    right = whole_numbers(50, width, 900, 1)
    skipped = sparse.csr_array((left @ right > 5).astype(np.float32))
    is_open = np.arange(width) % 5 != 3
    expected = (left @ right).toarray() * is_open * (skipped.toarray() == 0)
    left, right, skipped = map(SparseRows.of_matrix, (left, right, skipped))
    columns, values = top_of_product(left, right, width, count, skipped, is_open)
    for row, scores in enumerate(expected):
        best = [each for each in np.argsort(-scores, kind="stable")[:count] if scores[each] > 0]
        assert columns[row].tolist() == best + [-1] * (count - len(best))
        assert values[row].tolist() == scores[best].tolist() + [0] * (count - len(best))


@WIDTHS
def test_entries_of_a_product(width):
    left = whole_numbers(30, 50, 90, 0)
    right = whole_numbers(50, width, 900, 1)
    wanted = sparse.csr_array(whole_numbers(30, width, 200, 2) + (left @ right > 4))
    values = product_at(*map(SparseRows.of_matrix, (left, right, wanted)))
    assert values.any() and np.array_equal(values, (left @ right).toarray()[wanted.tocoo().coords])
    wanted = whole_numbers(30, 50, 400, 3)
    values = attribute_similarity_at(*map(SparseRows.of_matrix, (left, right, wanted)))
    assert np.array_equal(values, (left @ right @ right.T).toarray()[wanted.tocoo().coords])


def test_a_column_of_a_product_is_the_same_in_any_batch():
    left = whole_numbers(40, 60, 900, 0) / np.float32(7)
    right = np.random.default_rng(0).standard_normal((60, 33), np.float32)
    product = times_dense(SparseRows.of_matrix(left), right)
    np.testing.assert_allclose(product, left @ right, atol=1e-5)
    alone = times_dense(SparseRows.of_matrix(left), right[:, 5:6].copy())
    assert np.array_equal(alone, product[:, 5:6])


@pytest.mark.parametrize("dim", [3, 64, 2048])
def test_rounded_vectors_multiply_alike_in_any_batch(dim):
    users, items = np.random.default_rng(0).standard_normal((2, 50, dim), np.float32)
    items[:10] = users[:10]  # The largest products that these lengths allow
    vectors = ExactVectors.of(items)
    products = vectors.products(users)
    lengths = np.outer(np.linalg.norm(users, axis=1), np.linalg.norm(items, axis=1))
    assert (np.abs(products - users @ items.T) < 1e-3 * lengths).all()
    for size in (1, 4, 7):
        assert np.array_equal(vectors.products(users[3 : 3 + size]), products[3 : 3 + size])


def test_stored_trees_score_as_xgboost_does():
    random = np.random.default_rng(0)
    signals = random.integers(0, 9, (3000, 5)).astype(np.float32)
    labels = signals[:, 0] * signals[:, 3] + 9 * random.random(3000) > 25
    parameters = {"objective": "binary:logistic", "max_depth": 6, "base_score": 0.5}
    booster = xgboost.train(parameters, xgboost.DMatrix(signals, labels), 30)
    trees = Trees(tuple("abcde"), *as_arrays(booster), 0.0, {})
    log_odds = trees.log_odds(dict(zip("abcde", signals.T, strict=True)), len(signals))
    expected = booster.inplace_predict(signals, predict_type="margin")
    np.testing.assert_allclose(log_odds, expected, atol=1e-5)
