"""A sparse matrix's top singular vectors, by randomized subspace iteration (Halko et al., 2011).

scikit-learn's `randomized_svd` takes twice as long for the same accuracy, and a second to import.
"""

import numpy as np
from scipy import sparse

_ITERATIONS = 8  # How often the basis is multiplied by matrixᵀ matrix


def singular_vectors(
    matrix: sparse.csr_array, rank: int, seed: int, spare: int | None = None
) -> np.ndarray:
    """Returns the top right singular vectors as (columns of `matrix`, at most `rank`), strongest first.

    For accuracy, `spare` more vectors are iterated and then dropped.
    """
    spare = 16 + rank // 8 if spare is None else spare
    width = min(rank + spare, *matrix.shape)
    basis = np.random.default_rng(seed).standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(_ITERATIONS):
        basis = _orthonormal(matrix.T @ (matrix @ basis))
    image = matrix @ basis
    _, rotation = np.linalg.eigh(image.T @ image)  # The weakest direction comes first.
    return basis @ rotation[:, ::-1][:, :rank]


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Returns orthonormal columns with the same span, less any direction that is lost in rounding."""
    precise = vectors.astype(np.float64)
    squares, rotation = np.linalg.eigh(precise.T @ precise)
    is_real = squares > 1e-10 * squares.max(initial=0)
    return vectors @ (rotation[:, is_real] / np.sqrt(squares[is_real])).astype(np.float32)
