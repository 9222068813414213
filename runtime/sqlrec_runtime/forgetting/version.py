"""For FORGET: erases some users from one model version, whichever files that version has.

The users' events go first, from the stored log and graphs. Then their ids go from the fields (the
encoder's categorical inputs, with their vocabularies and weights) and from the samples of training
rows. Last, their mentions are masked in the stored statement and program. All changes are written
to a `Rewrite`, which the caller commits.
"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.id_table import UNKNOWN
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.features.distributions import sources_of
from sqlrec_runtime.features.fields import Field, new_fields
from sqlrec_runtime.features.kinds.indexed import IndexBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.saving import load_background, shared_rows, stored_id_rule
from sqlrec_runtime.forgetting import samples
from sqlrec_runtime.forgetting.graphs import erase_from_graphs
from sqlrec_runtime.forgetting.logs import erase_from_log
from sqlrec_runtime.forgetting.matching import ErasedIds
from sqlrec_runtime.forgetting.mentions import Mentions
from sqlrec_runtime.forgetting.users import Binding
from sqlrec_runtime.forgetting.vocabularies import erase_from_vocabularies, stored_ids
from sqlrec_runtime.forgetting.weights import erase_linear_weights, reset_numbered_rows
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.spec.columns import Categorical, Embedding, Ids
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.shared import EVICTING
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel


class VersionErasure:
    """Erases `users` from a version. `binding` maps the version's id columns to theirs."""

    def __init__(
        self, stored: StoredModel, users: pa.Table, binding: Binding, mentions: Mentions
    ) -> None:
        self.is_found = np.zeros(len(users), bool)  # For each user, whether the version knew them
        self.events = 0  # The number of events that were erased
        # Columns whose ids have shaped weights or splits that all users share, which cannot be erased
        self.unerasable_columns: list[str] = []
        self._stored = stored
        self._users = pa.table({column: users[name] for column, name in binding.items()})
        self._mentions = mentions
        self._log = EventLog.load(stored)
        self._background = load_background(stored) if stored.files("background.arrow") else None
        self._fields: list[Field] = []
        if self._background is not None:
            features = stored.metadata.features
            categories: list[Categorical] = [
                feature for feature in features if isinstance(feature, Categorical)
            ]
            self._fields = new_fields(categories, partial(shared_rows, stored))

    def apply(self, rewrite: Rewrite) -> ModelMetadata:
        """Erases the users, and returns the new metadata: the same object if that is unchanged."""
        stored = self._stored
        user_numbers = self._erase_events(rewrite)
        erased = {
            column: self._erased_ids(column, ids) for column, ids in self._id_columns(user_numbers)
        }
        by_field = self._by_field(erased)
        by_column = erased | {
            field.feature.column: by_field[field.source.name]
            for field in self._fields
            if field.source.name in by_field
        }
        self._erase_from_fields(rewrite, by_field)
        samples.erase_from_background(stored, rewrite, by_column)
        samples.erase_from_distributions(stored, rewrite, by_column)
        samples.erase_from_report(stored, rewrite, by_column)
        slices = samples.erase_from_slices(stored, rewrite, erased)
        for ids in erased.values():
            self.is_found |= ids.is_found
        if self.is_found.any() or not all(map(self._stores_every_id, erased)):
            samples.erase_row_hashes(stored, rewrite)
        metadata = stored.metadata
        changes = {
            "statement": self._mentions.masked(metadata.statement),
            "program": self._mentions.masked(metadata.program),
            "slices": slices,
        }
        is_same = all(getattr(metadata, name) == value for name, value in changes.items())
        return metadata if is_same else metadata.model_copy(update=changes)

    def _erase_events(self, rewrite: Rewrite) -> np.ndarray | None:
        """Erases the users' events, and returns each user's number in the log, or UNKNOWN.

        Returns None if the version keeps no log of events.
        """
        log = self._log
        if log is None or not log.keeps_events:
            return None
        numbers = log.users.numbers_in_partial_table(self._users, model_ids=None)
        self.is_found |= numbers != UNKNOWN
        is_erased = np.isin(np.arange(len(log.users)), numbers)
        if is_erased.any():
            self.events = int(log.histories.lengths[is_erased].sum())
            erase_from_graphs(self._stored, rewrite, log, is_erased)
            erase_from_log(self._stored, rewrite, log, is_erased)
        return numbers

    def _id_columns(self, user_numbers: np.ndarray | None) -> Iterator[tuple[str, pa.Array]]:
        """Yields each column whose values identify these users, with a value or NULL for each user."""
        names = self._users.column_names
        is_joint = self._log is not None and len(names) > 1  # Several columns make up the id.
        if is_joint and user_numbers is None:
            # Without the log's users, take the column with the most distinct values for the id. The
            # others may hold something that many users share, such as a type of device.
            id_counts = {row.column: row.ids or 0 for row in self._stored.metadata.summary}
            names = [max(names, key=lambda name: id_counts.get(name, 0))]
        if not is_joint or user_numbers is None:
            yield from ((name, plain(self._users[name])) for name in names)
        if self._log is None or user_numbers is None:
            return
        table = self._log.users.table
        erased_users = table.take(pa.array(user_numbers, mask=user_numbers == UNKNOWN))
        remaining_users = table.filter(~np.isin(np.arange(len(table)), user_numbers))
        for name in table.column_names:
            is_part_of_id = name in names
            if (is_joint and is_part_of_id) or (not is_part_of_id and self._is_another_id(name)):
                values = plain(erased_users[name])
                # A value that a remaining user has too must stay.
                is_shared = pc.is_in(values, plain(remaining_users[name]))
                yield name, pc.if_else(is_shared, pa.scalar(None, values.type), values)

    def _is_another_id(self, column: str) -> bool:
        """Whether no two of the log's users share a value of this column, as with emails."""
        assert self._log is not None
        source = sources_of(self._stored.metadata.features).get(column)
        if not isinstance(source, Ids) or source.pooled:
            return False
        values = plain(self._log.users.table[column]).drop_null()
        return len(pc.unique(values)) == len(values)

    def _erased_ids(self, column: str, ids: pa.Array) -> ErasedIds:
        stored = self._stored
        if self._background is None:
            assert self._log is not None
            typical = plain(self._log.users.table[column])
            id_rule = self._log.columns.id_rule
        else:
            typical = plain(self._background[column])
            id_rule = stored_id_rule(stored)
            source = sources_of(stored.metadata.features)[column]
            if isinstance(source, Ids) and source.pooled:
                typical = plain(weighted_items(typical, source).items)

        def known() -> pa.Array:
            fields = {field.source.name for field in self._fields if field.feature.column == column}
            parts = [spelled_ids(typical), *stored_ids(stored, fields)]
            return pa.concat_arrays([part.cast(pa.large_string()) for part in parts]).drop_null()

        return ErasedIds(ids, typical, id_rule, known)

    def _by_field(self, erased: dict[str, ErasedIds]) -> dict[str, ErasedIds]:
        """Returns the ids to erase by the name of the field that owns them.

        Several columns may share one field's ids.
        """
        by_field: dict[str, ErasedIds] = {}
        for field in self._fields:
            ids = erased.get(field.feature.column)
            if ids is None or not isinstance(field.indexer, Vocabulary | IndexBuckets):
                continue
            if (first := by_field.setdefault(field.source.name, ids)) is not ids:
                first.include(ids)
        return by_field

    def _erase_from_fields(self, rewrite: Rewrite, by_field: dict[str, ErasedIds]) -> None:
        if not by_field:
            return
        stored = self._stored
        erase_from_vocabularies(stored, rewrite, by_field)
        erase_linear_weights(stored, rewrite, by_field)
        self._erase_lookalikes(rewrite, by_field)
        for field in self._fields:
            if field.name in by_field and isinstance(field.indexer, IndexBuckets):
                reset_numbered_rows(stored, rewrite, field, by_field[field.name])
                if not isinstance(field.feature, Embedding) or stored.files("trees/"):
                    self.unerasable_columns.append(field.feature.column)

    def _erase_lookalikes(self, rewrite: Rewrite, by_field: dict[str, ErasedIds]) -> None:
        """Erases the ids from the encoder's lookalikes: rare ids that resemble admitted ones."""
        state = self._stored.json("encoder.json")
        for name, ids in by_field.items():
            lookalikes = state.get("lookalikes", {}).get(name, [])
            if (is_erased := ids.among_texts(lookalikes)).any():
                state["lookalikes"][name] = list(compress(lookalikes, ~is_erased))
                rewrite.add("encoder.json", json.dumps(state).encode())

    def _stores_every_id(self, column: str) -> bool:
        """Whether the version stores every id of this column that training met.

        Only then was an id that is not found surely in none of the training rows.
        """
        if self._log is not None:
            return True
        metadata = self._stored.metadata
        for field in self._fields:
            if field.feature.column == column and isinstance(field.indexer, Vocabulary):
                prefixed = {
                    f"embedding.{name}": value for name, value in field.feature.options.items()
                }
                options = metadata.options | prefixed
                evicts = any(options.get(f"embedding.{name}") is not None for name in EVICTING)
                # Online training drops an id that stays too rare for an embedding.
                expires = bool(metadata.slices) and (options.get("embedding.min_count") or 1) > 1
                return not (evicts or expires or options.get("embedding.admission") == "bloom")
        return False
