"""Dot products of vectors that are the same to the last bit, whichever batch they are part of.

BLAS adds in an order that depends on the shape of the batch. A Recommender's trees read such
products, and a tree can turn a difference in the last bit into another score. So each vector is
scaled and rounded to whole numbers, which float32 adds exactly.
"""

from typing import NamedTuple

import numpy as np

# Every vector is scaled to this length. No partial sum of a dot product exceeds the product of the
# two lengths, and float32 holds whole numbers exactly up to 4096². The gap to 4096 leaves room for
# rounding, which can lengthen a vector.
_LENGTH = 4000


class ExactVectors(NamedTuple):
    """Vectors, each as a row of whole numbers times its scale."""

    whole_numbers: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "ExactVectors":
        lengths = np.sqrt(np.square(vectors, dtype=np.float32).sum(axis=1))
        scales = np.maximum(lengths / _LENGTH, np.float32(1e-30))
        return cls(np.rint(vectors / scales[:, None], dtype=np.float32), scales)

    def products(self, others: np.ndarray) -> np.ndarray:
        """Returns the dot products of `others` with these vectors, as (others, these).

        The rounding makes them approximate. As a share of the product of the two lengths, the error
        is typically 0.01%, and can reach about sqrt(dim) / 4000, which is 0.3% for 128 numbers.
        """
        whole_numbers, scales = self.of(others)
        products = whole_numbers @ self.whole_numbers.T
        products *= scales[:, None]
        products *= self.scales
        return products

    def paired_products(self, others: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """Returns the product of each vector i with others[partners[i]], exactly as `products` gives it."""
        whole_numbers, scales = self.of(others)
        products = np.einsum("ij,ij->i", self.whole_numbers, whole_numbers[partners])
        return products * scales[partners] * self.scales
