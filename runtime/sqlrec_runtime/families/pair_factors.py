"""Finds the strongest interactions between pairs of fields, to start a network's embeddings from.

A field is one categorical input, such as the user's id. From small random embeddings, gradient
descent takes epochs to find these interactions, and meanwhile memorizes noise. They are the top
singular vectors of each pair's matrix of a linear model's errors, so we compute those directly.

There are three steps: screen the pairs, factor the promising ones, and confirm each factor on
held-out rows.

A row's *error* and *curvature* are the first and the second derivative of the linear model's
log-likelihood on it, the second without its sign.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.linear import Linear, slopes_of
from sqlrec_runtime.families.svd import singular_vectors
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.parallel import on_all_cores

_SCREENED_FIELDS = 48  # Screening looks at this many of the largest fields.
_SCREENED_IDS = 32  # It tells this many of a field's ids apart. The last stands for all rarer ones.
_SCREENED_CELLS = 2**27  # The most rows that it reads, times the number of pairs
_MAX_PAIRS = 10  # The most pairs that pass the screening
_LARGE_FIELDS = 3  # Pairs among this many of the largest fields pass too, if they have many ids.
_KNOWN_FROM_ROWS = 8  # A field's size is the number of its ids with at least this many rows.
_MAX_ROWS = 2**21  # The most training rows that are read
_FACTORED_CELLS = 2**23  # The most rows that factoring reads, times the number of pairs
_MAX_HELD_ROWS = 40_000  # An eighth of the rows, but no more than this, confirms the factors.
# Each id's summed curvature is raised by _PRIOR_CURVATURE or, if that is more, by the curvature of
# _PRIOR_ROWS average rows. Otherwise the top singular vectors would follow chains of rare ids.
_PRIOR_CURVATURE = 5.0
_PRIOR_ROWS = 20
_SPARE_VECTORS = 8  # Extra vectors that the SVD iterates for accuracy, and then drops
# The evidence, in standard errors, that a pair's first factor needs, and each further one
_NEW_PAIR = 3.5
_SAME_PAIR = 1.0


class Factor(NamedTuple):
    """Adds left[a] * right[b] to the output of a row with the indexes a and b."""

    places: tuple[int, int]  # The two fields' positions among the encoder's single fields
    left: np.ndarray
    right: np.ndarray


class _Errors(NamedTuple):
    """Some rows, with the linear model's gradient and curvature on each."""

    single: np.ndarray  # Each row's index in each single field, as (fields, rows)
    errors: np.ndarray
    curvatures: np.ndarray

    def part(self, rows: slice) -> "_Errors":
        return _Errors(self.single[:, rows], self.errors[rows], self.curvatures[rows])


def fit_factors(linear: Linear, examples: Examples, count: int) -> list[Factor]:
    """Returns at most `count` factors, each confirmed on rows from which it was not computed."""
    fields = linear.encoder.single
    if len(fields) < 2 or linear.objective.label.outputs > 1:
        return []
    sizes = [each.source.indexer.size for each in fields]
    # With many fields, fewer rows are read, to hold at most 2**25 ids.
    rows = examples.rows[: min(_MAX_ROWS, 2**25 // len(fields))]
    everything = _Errors(examples.data.by_field(rows), *slopes_of(linear, examples, rows))
    held_rows = min(len(rows) // 8, _MAX_HELD_ROWS)
    held = everything.part(slice(held_rows))
    training = everything.part(slice(held_rows, None))
    pairs = _promising_pairs(training, sizes)
    training = training.part(slice(_FACTORED_CELLS // max(len(pairs), 1)))
    factors_by_pair = on_all_cores(lambda pair: _factored(training, pair, sizes, count), pairs)
    factors = [factor for of_pair in factors_by_pair for factor in of_pair]
    return _confirmed(factors, held, count)


def _promising_pairs(rows: _Errors, sizes: list[int]) -> list[tuple[int, int]]:
    """Returns the pairs of fields that are worth factoring.

    Those are the pairs whose common ids show errors together, and the pairs of the largest fields,
    whose combinations repeat too seldom to be screened.
    """
    counts = [
        np.bincount(ids, minlength=size) for ids, size in zip(rows.single, sizes, strict=True)
    ]
    common_ids = np.array([np.count_nonzero(of_field >= _KNOWN_FROM_ROWS) for of_field in counts])
    by_size = np.argsort(-common_ids, kind="stable").tolist()
    places = [place for place in by_size if common_ids[place] > 1]
    large = [place for place in places[:_LARGE_FIELDS] if common_ids[place] > _SCREENED_IDS]
    pairs = list(combinations(places[:_SCREENED_FIELDS], 2))
    sample = rows.part(slice(_SCREENED_CELLS // max(len(pairs), 1)))
    errors = sample.errors / max(float(sample.errors.std()), 1e-9)
    codes = {}
    for place in places[:_SCREENED_FIELDS]:
        ranks = np.argsort(np.argsort(-counts[place], kind="stable"))
        codes[place] = np.minimum(ranks, _SCREENED_IDS - 1).astype(np.int16)[sample.single[place]]

    def surprise(pair: tuple[int, int]) -> float:
        """A chi-squared test of the errors in the pair's cells, in standard errors."""
        cells = (codes[pair[0]] * _SCREENED_IDS + codes[pair[1]]).astype(np.intp)
        sums = np.bincount(cells, errors)
        row_counts = np.bincount(cells)
        squares = np.square(sums[row_counts > 1]) / row_counts[row_counts > 1]
        return float((squares - 1).sum() / np.sqrt(2 * len(squares) + 1))

    ranked = sorted(zip(map(surprise, pairs), pairs, strict=True), reverse=True)
    surprising = [pair for score, pair in ranked[:_MAX_PAIRS] if score > _NEW_PAIR]
    return list(dict.fromkeys([*combinations(large, 2), *surprising]))


def _factored(rows: _Errors, pair: tuple[int, int], sizes: list[int], count: int) -> list[Factor]:
    """Returns the top singular vectors of the pair's matrix of summed errors, as factors.

    Each id is scaled by how much is known of it, and ids that occur only once are left out.
    """
    prior = max(_PRIOR_CURVATURE, _PRIOR_ROWS * float(rows.curvatures.mean()))
    codes = []
    scales = []
    masks = []
    for place in pair:
        ids = rows.single[place]
        size = sizes[place]
        is_kept = np.bincount(ids, minlength=size) > 1
        masks.append(is_kept)
        codes.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)[ids])
        information = np.bincount(ids, rows.curvatures, size)[is_kept] + prior
        scales.append(information.astype(np.float32) ** -0.5)
    is_used = (codes[0] >= 0) & (codes[1] >= 0)
    first = codes[0][is_used]
    second = codes[1][is_used]
    values = rows.errors[is_used] * scales[0][first] * scales[1][second]
    matrix = sparse.csr_array((values, (first, second)), (len(scales[0]), len(scales[1])))
    basis = singular_vectors(matrix, count, seed=0, spare=_SPARE_VECTORS)
    sides = []
    for vectors, scale, is_kept in zip((matrix @ basis, basis), scales, masks, strict=True):
        whole = np.zeros((vectors.shape[1], len(is_kept)), np.float32)
        lengths = np.maximum(np.linalg.norm(vectors, axis=0), 1e-9)
        whole[:, is_kept] = vectors.T * scale / lengths[:, None]
        sides.append(whole)
    return [Factor(pair, left, right) for left, right in zip(*sides, strict=True)]


def _confirmed(factors: list[Factor], held: _Errors, count: int) -> list[Factor]:
    """Greedily picks the factors that clearly lower the error on the `held` rows, the best first.

    Each is scaled by a Newton step on the error that the earlier ones leave.
    """
    if not factors:
        return []
    products = np.stack(
        [
            factor.left[held.single[factor.places[0]]] * factor.right[held.single[factor.places[1]]]
            for factor in factors
        ]
    ).astype(np.float64)
    slopes = products @ held.errors
    curvatures = (products * held.curvatures) @ products.T
    deviations = np.sqrt(np.diag(curvatures)) + 1e-30
    thresholds = np.full(len(factors), _NEW_PAIR)
    chosen = list[Factor]()
    while len(chosen) < count:
        scores = np.where(slopes / deviations > thresholds, slopes / deviations, 0)
        best = int(scores.argmax())
        if not scores[best]:
            break
        size = slopes[best] / curvatures[best, best]
        places, left, right = factors[best]
        slopes -= size * curvatures[best]
        scale = np.float32(size**0.5)
        chosen.append(Factor(places, scale * left, scale * right))
        is_same_pair = np.array([factor.places == places for factor in factors])
        thresholds[is_same_pair & np.isfinite(thresholds)] = _SAME_PAIR
        thresholds[best] = np.inf
    return chosen
