"""The strongest products of two fields, read off the errors that a linear model leaves.

From small random embeddings, gradient descent takes epochs to find them, and meanwhile memorizes
noise. They are the top singular vectors of each pair's matrix of errors, so we compute those.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.linear import Linear, slopes_of
from sqlrec_runtime.families.svd import singular_vectors
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.parallel import on_all_cores

_SCREENED_FIELDS = 48
_SCREENED_IDS = 32
_SCREENED_CELLS = 2**27
_MAX_PAIRS = 10
_LARGE_FIELDS = 3
_KNOWN_FROM_ROWS = 8
_MAX_ROWS = 2**21
_FACTORED_CELLS = 2**23
_MAX_HELD_ROWS = 40_000
_PRIOR_CURVATURE, _PRIOR_ROWS = 5.0, 20  # Without them, chains of rare ids would lead.
_SPARE_VECTORS = 8
# In standard errors: what a pair must show, and then each further factor of it
_NEW_PAIR = 3.5
_SAME_PAIR = 1.0


class Factor(NamedTuple):
    """Adds left[a] * right[b] to the output of a row with the indexes a and b."""

    places: tuple[int, int]  # Among the encoder's single fields
    left: np.ndarray
    right: np.ndarray


class _Errors(NamedTuple):
    single: np.ndarray  # (fields, rows)
    errors: np.ndarray
    curves: np.ndarray

    def part(self, rows: slice) -> "_Errors":
        return _Errors(self.single[:, rows], self.errors[rows], self.curves[rows])


def fit_factors(linear: Linear, examples: Examples, count: int) -> list[Factor]:
    """At most `count` factors, which must hold on rows from which they were not computed."""
    fields = linear.encoder.single
    if len(fields) < 2 or linear.objective.label.outputs > 1:
        return []
    sizes = [each.source.indexer.size for each in fields]
    rows = examples.rows[: min(_MAX_ROWS, 2**25 // len(fields))]
    everything = _Errors(examples.data.by_field(rows), *slopes_of(linear, examples, rows))
    held_rows = min(len(rows) // 8, _MAX_HELD_ROWS)
    held = everything.part(slice(held_rows))
    fitted = everything.part(slice(held_rows, None))
    pairs = _promising_pairs(fitted, sizes)
    fitted = fitted.part(slice(_FACTORED_CELLS // max(len(pairs), 1)))
    found = on_all_cores(lambda pair: _factored(fitted, pair, sizes, count), pairs)
    return _confirmed([each for factors in found for each in factors], held, count)


def _promising_pairs(rows: _Errors, sizes: list[int]) -> list[tuple[int, int]]:
    """Those whose common ids err together, and the largest fields, whose pairs seldom repeat."""
    counts = [
        np.bincount(each, minlength=size) for each, size in zip(rows.single, sizes, strict=True)
    ]
    known = np.array([np.count_nonzero(each >= _KNOWN_FROM_ROWS) for each in counts])
    places = [int(each) for each in np.argsort(-known, kind="stable") if known[each] > 1]
    large = [each for each in places[:_LARGE_FIELDS] if known[each] > _SCREENED_IDS]
    pairs = list(combinations(places[:_SCREENED_FIELDS], 2))
    some = rows.part(slice(_SCREENED_CELLS // max(len(pairs), 1)))
    errors = some.errors / max(float(some.errors.std()), 1e-9)
    codes = {}
    for place in places[:_SCREENED_FIELDS]:
        ranks = np.argsort(np.argsort(-counts[place], kind="stable"))
        codes[place] = np.minimum(ranks, _SCREENED_IDS - 1).astype(np.int16)[some.single[place]]

    def surprise(pair: tuple[int, int]) -> float:
        cells = (codes[pair[0]] * _SCREENED_IDS + codes[pair[1]]).astype(np.intp)
        sums = np.bincount(cells, errors)
        met = np.bincount(cells)
        squares = np.square(sums[met > 1]) / met[met > 1]
        return float((squares - 1).sum() / np.sqrt(2 * len(squares) + 1))

    ranked = sorted(zip(map(surprise, pairs), pairs, strict=True), reverse=True)
    telling = [pair for found, pair in ranked[:_MAX_PAIRS] if found > _NEW_PAIR]
    return list(dict.fromkeys([*combinations(large, 2), *telling]))


def _factored(rows: _Errors, pair: tuple[int, int], sizes: list[int], count: int) -> list[Factor]:
    """The top singular vectors of the matrix, with each id scaled by how much is known of it."""
    prior = max(_PRIOR_CURVATURE, _PRIOR_ROWS * float(rows.curves.mean()))
    codes = []
    scales = []
    kept = []
    for place in pair:
        ids = rows.single[place]
        size = sizes[place]
        is_kept = np.bincount(ids, minlength=size) > 1
        kept.append(is_kept)
        codes.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)[ids])
        known = np.bincount(ids, rows.curves, size)[is_kept] + prior
        scales.append(known.astype(np.float32) ** -0.5)
    is_used = (codes[0] >= 0) & (codes[1] >= 0)
    first = codes[0][is_used]
    second = codes[1][is_used]
    values = rows.errors[is_used] * scales[0][first] * scales[1][second]
    matrix = sparse.csr_array((values, (first, second)), (len(scales[0]), len(scales[1])))
    basis = singular_vectors(matrix, count, seed=0, spare=_SPARE_VECTORS)
    sides = []
    for vectors, scale, is_kept in zip((matrix @ basis, basis), scales, kept, strict=True):
        whole = np.zeros((vectors.shape[1], len(is_kept)), np.float32)
        whole[:, is_kept] = (
            vectors.T * scale / np.maximum(np.linalg.norm(vectors, axis=0), 1e-9)[:, None]
        )
        sides.append(whole)
    return [Factor(pair, left, right) for left, right in zip(*sides, strict=True)]


def _confirmed(factors: list[Factor], held: _Errors, count: int) -> list[Factor]:
    """The best first, each scaled by a Newton step on what those before it leave."""
    if not factors:
        return []
    products = np.stack(
        [f.left[held.single[f.places[0]]] * f.right[held.single[f.places[1]]] for f in factors]
    ).astype(np.float64)
    slopes = products @ held.errors
    curves = (products * held.curves) @ products.T
    deviations = np.sqrt(np.diag(curves)) + 1e-30
    bars = np.full(len(factors), _NEW_PAIR)
    chosen = list[Factor]()
    while len(chosen) < count:
        scores = np.where(slopes / deviations > bars, slopes / deviations, 0)
        if not scores[best := int(scores.argmax())]:
            break
        size = slopes[best] / curves[best, best]
        (places, left, right) = factors[best]
        slopes -= size * curves[best]
        chosen.append(Factor(places, *(np.float32(size**0.5) * each for each in (left, right))))
        bars[[each.places == places for each in factors] & np.isfinite(bars)] = _SAME_PAIR
        bars[best] = np.inf
    return chosen
