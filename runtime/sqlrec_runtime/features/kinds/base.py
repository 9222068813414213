"""The interface of an indexer, which gives each value of a categorical feature an integer index.

A category, from spec/columns.py, describes which column a feature reads and how. A pooled category
has a list of values in each row. Index 0 is always NULL, and a model has an embedding or a weight
for each index.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import Spelling, written_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.trained_types import respell_as_trained
from sqlrec_runtime.data.values import reading
from sqlrec_runtime.features.hashed_spelling import HashedSpelling
from sqlrec_runtime.spec.columns import MAP_PAIRS, AnyCategory, Ids

Columns = Mapping[str, pa.Array]
SpellingOf = Callable[[AnyCategory], Spelling]
NULL = 0  # The index of NULL, in every kind


class Items(NamedTuple):
    """The values or indexes of some rows, with all lists laid end to end."""

    values: pa.Array | np.ndarray
    lengths: np.ndarray | None = None  # How many each row has, unless each has one
    weights: np.ndarray | None = None


class Indexer(ABC):
    """Maps a column's values to indexes from 0 up to `size`.

    Methods take the category as an argument, because a feature with `share =` reads its own column
    with another feature's indexer.
    """

    title: ClassVar[str]  # As SHOW FEATURES names the kind
    spell: Spelling = staticmethod(written_ids)  # How it writes an id as text
    # Each column's type in training. Only a stored model has them.
    trained_types: Mapping[str, pa.DataType] = MappingProxyType({})

    @property
    @abstractmethod
    def size(self) -> int:
        """How many indexes there are."""

    @property
    def fixed(self) -> int:
        """How many indexes, from 0 on, do not depend on the ids that training met."""
        return self.size

    @property
    def first_shared(self) -> int:
        """The first shared index. From here up to `fixed`, indexes take rare and unseen values."""
        return self.size

    @abstractmethod
    def index(self, values: pa.Array) -> np.ndarray:
        """Returns the index of each value."""

    def read(self, category: Any, columns: Columns) -> Items:
        """Reads the category's column, and returns each row's indexes."""
        with reading(category.column, columns[category.column], self.expected(category)):
            items = self.values(category, columns[category.column])
            return items._replace(values=self.index(items.values))

    def values(self, category: Any, array: pa.Array) -> Items:
        """Turns a raw column into the flat values that `index` takes, splitting any lists."""
        trained_type = self.trained_types.get(category.column, pa.null())
        if not category.pooled:
            return Items(respell_as_trained(array, trained_type))
        if pa.types.is_map(trained_type):  # Model formats 1 and 2 did not mark a map's pairs.
            category = replace(category, pairs=MAP_PAIRS)
        ids, lengths, weights = weighted_items(array, category, self.knows)
        return Items(respell_as_trained(ids, trained_type), lengths, weights)

    def use_trained_types(self, types: Mapping[str, pa.DataType]) -> None:
        """Sets the columns' types in training, since at scoring a column may come in another."""
        self.trained_types = types

    def knows(self, texts: pa.Array) -> np.ndarray:
        """Returns a mask of the texts that are, as written, ids with an index of their own."""
        return np.zeros(len(texts), bool)

    def expected(self, category: Any) -> str:
        """Says what the column must hold, for an error message."""
        if category.pairs:
            return f"lists of id{category.pairs}weight"
        return "lists of ids" if category.pooled else "one id in each row"

    def use_old_rule(self, category: Any, spelling_of: SpellingOf) -> None:
        """Spells ids as a model of format 1 or 2 did. `spelling_of` gives a category's spelling."""
        self.spell = spelling_of(category)

    def hashed_columns(self, category: Any) -> Iterator[tuple[Ids, "Indexer", HashedSpelling]]:
        """Yields each column whose ids are hashed, with the indexer that reads it and its spelling."""
        if isinstance(self.spell, HashedSpelling):
            yield category, self, self.spell


class Buckets(Indexer):
    """A fixed number of buckets. Bucket b has the index b + 1."""

    count: int

    @property
    def size(self) -> int:
        return self.count + 1
