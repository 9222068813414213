"""An approximate index of items' vectors, which finds the highest dot products without computing all.

Items lie in cells of similar directions, and within a cell the longest vectors come first. A search
starts with the most promising cells, and leaves each once its vectors are too short to make the
list. `indexing.py` builds and tunes the index.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.recommending.candidates import NO_ITEM
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

LONGEST_LIST = 2000  # A longer list is quicker to find by scoring every item.

_ARRAYS = ("centers", "starts", "members", "lengths")  # The fields that are saved as files
_ALL_OPEN = np.zeros(0, bool)  # Tells the kernel that there is no mask.


class Nearest(NamedTuple):
    items: np.ndarray  # Best first
    scores: np.ndarray
    products: int  # How many dot products the search computed


@dataclass(frozen=True)
class VectorIndex:
    """The index over `vectors`. Its files hold neither those vectors nor anything about a user."""

    vectors: np.ndarray
    centers: np.ndarray  # Each cell's direction
    starts: np.ndarray  # Cell c has the members from starts[c] up to starts[c + 1].
    members: np.ndarray  # The items, sorted by cell
    lengths: np.ndarray  # The length of each member's vector
    # A search ends after this many cells in a row that add nothing to its list.
    patience: int = 0
    # The same for searches by cosine, for similar items. 0 means that the index is not used for those.
    cosine_patience: int = 0
    recall: float = 0.0  # The share of the exact top 10 that it found when it was tested

    def nearest(
        self,
        vector: np.ndarray,
        count: int,
        skipped: np.ndarray,
        is_open: np.ndarray | None = None,
        by_cosine: bool = False,
    ) -> Nearest:
        """Finds about the best `count` items for `vector`, by dot product or by cosine.

        It leaves out the `skipped` items and those outside the mask `is_open`, and returns fewer
        than `count` only if no more remain.
        """
        from sqlrec_runtime.kernels.nearest import search_cells  # It imports Numba.

        length = max(float(np.sqrt(vector @ vector)), 1e-30)
        direction = (vector / length).astype(np.float32, copy=False)
        promise = (self.centers if by_cosine else self._longest) @ direction
        items = np.full(count, NO_ITEM, np.int32)
        scores = np.full(count, np.finfo(np.float32).min, np.float32)
        products = search_cells(
            self.vectors,
            direction,
            (-promise).argsort(),
            self.starts,
            self.members,
            self.lengths,
            np.ascontiguousarray(skipped, np.int32),
            _ALL_OPEN if is_open is None else is_open,
            by_cosine,
            self.cosine_patience if by_cosine else self.patience,
            items,
            scores,
        )
        filled = np.count_nonzero(items != NO_ITEM)
        return Nearest(items[:filled], scores[:filled] * (1 if by_cosine else length), products)

    def save(self, upload: Upload, folder: str) -> None:
        facts = {name: getattr(self, name) for name in ("patience", "cosine_patience", "recall")}
        upload.add(f"{folder}/index.json", json.dumps(facts).encode())
        for name in _ARRAYS:
            add_array(upload, f"{folder}/{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, stored: StoredModel, folder: str, vectors: np.ndarray) -> "VectorIndex":
        centers, starts, members, lengths = (
            map_array(stored, f"{folder}/{name}.npy") for name in _ARRAYS
        )
        return cls(
            vectors, centers, starts, members, lengths, **stored.json(f"{folder}/index.json")
        )

    @cached_property
    def _longest(self) -> np.ndarray:
        """Each cell's direction, at the length of its longest vector. No cell is empty."""
        return self.centers * self.lengths[self.starts[:-1], None]


class Searchable(NamedTuple):
    """What a search needs of a model: its index, and a function from histories to user vectors."""

    vector_index: VectorIndex
    user_vectors: Callable[[Histories], np.ndarray]
