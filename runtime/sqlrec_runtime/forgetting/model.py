"""The entry point of ALTER MODEL … FORGET: erases some users from every version of one model.

The users are the rows of the statement's query. users.py binds the query's columns to those of each
version, version.py erases the users from one version, and store/rewriting.py commits the results.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.forgetting.mentions import Mentions
from sqlrec_runtime.forgetting.users import Binding, UserColumns, user_id_of
from sqlrec_runtime.forgetting.version import VersionErasure
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.rewriting import Rewrite, rewrite_versions
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError

# Matches the names of columns that surely hold a user's id, such as uid or customer_key
_NAME_OF_A_USER = re.compile(
    r"^(u|uid|(user|customer|member|visitor|shopper|session|account|client)_?(id|key|uuid)?)$", re.I
)


@dataclass
class ModelErasure:
    """What `Forgetting.erase` has done."""

    versions: list[int]  # The versions that were rewritten
    is_found: np.ndarray  # For each user, whether any version knew them
    events: int  # The most that any one version has lost
    warnings: list[str]
    damage: list[str]  # Why some versions could not be read


class Forgetting:
    """Forgets users in one model, given the columns of the query that names them."""

    def __init__(self, store: ModelStore, name: str, query_columns: list[str]) -> None:
        """Raises if the columns do not suit the model, so that the query need not run first."""
        self._store = store
        self._name = name
        self.versions = _readable_versions(store, name)
        models = [stored.metadata for stored in self.versions]
        self._user_columns = UserColumns(query_columns, models)
        self._bindings: list[Binding] = [self._user_columns.of(model) for model in models]
        bound = [name for binding in self._bindings for name in binding.values()]
        self.columns = list(dict.fromkeys(bound)) or query_columns  # The query's columns in use

    def distinct_users(self, rows: pa.Table) -> pa.Table:
        """Returns one row for each distinct user. Rows whose id is NULL are left out."""
        keys = fingerprints(rows, self.columns)
        firsts, _ = first_rows_of(keys)
        firsts = firsts[keys[firsts] != 0]  # NULL's fingerprint is 0.
        return pa.table({name: plain(rows[name]).take(firsts) for name in self.columns})

    def live_ids_of(self, users: pa.Table) -> list[pa.Table]:
        """Returns the ids under which the live store's events may name these users.

        There is a table for each different set of id columns that a version has. In a model with no
        id FOR user, only a feature with a name like user_id counts as an id. Another, such as an
        item's number, may well equal the id of a user who is not meant.
        """
        ids: dict[tuple[str, ...], None] = {}
        for version, binding in zip(self.versions, self._bindings, strict=True):
            if user_id_of(version.metadata):
                ids[tuple(binding.values())] = None
            else:
                ids |= {(name,): None for name in binding.values() if _NAME_OF_A_USER.search(name)}
        return [users.select(columns) for columns in ids]

    def mentions_of(self, users: pa.Table) -> Mentions:
        """Returns the object that masks these users' ids where a statement or a log quotes them."""
        names = [name for binding in self._bindings for name in binding]
        return Mentions([*names, *self.columns], users.columns)

    def erase(self, users: pa.Table, mentions: Mentions) -> ModelErasure:
        """Rewrites the versions without these users, and masks their `mentions` in its metadata.

        A damaged version stays as it is, and is reported in the result's `damage`.
        """
        is_found = np.zeros(len(users), bool)
        events: dict[int, int] = {}
        warnings: dict[int, str] = {}

        def edit(stored: StoredModel, rewrite: Rewrite) -> ModelMetadata:
            version = stored.metadata.version
            binding = self._user_columns.of(stored.metadata)
            if not set(binding.values()) <= set(self.columns):
                raise Error(
                    f"{stored} was saved meanwhile, and knows its users by other columns. Run this "
                    "statement again."
                )
            erasure = VersionErasure(stored, users, binding, mentions)
            metadata = erasure.apply(rewrite)
            np.logical_or(is_found, erasure.is_found, out=is_found)
            events[version] = erasure.events
            if not binding:
                warnings[version] = (
                    f"{stored} has no column {listing(self.columns)}. If it knows these users by "
                    "another name, select their ids under that name too."
                )
            elif erasure.unerasable_columns:
                warnings[version] = (
                    f"{stored} reads {listing(erasure.unerasable_columns)} as CATEGORY_ID, so what it "
                    "learned of each number lies in weights or splits that all users share. That "
                    "stays until it is trained again."
                )
            return metadata

        rewritten = rewrite_versions(self._store, self._name, edit)
        messages = list(warnings.values())
        if rewritten.is_busy:
            messages.append(
                f"A save or drop of {self._name} is under way, or was killed in the last half hour. "
                "Its files may hold these users. Run this statement again once it has ended."
            )
        return ModelErasure(
            sorted(rewritten.versions),
            is_found,
            max((events[version] for version in rewritten.versions), default=0),
            messages,
            list(rewritten.damage.values()),
        )


def _readable_versions(store: ModelStore, name: str) -> list[StoredModel]:
    """Opens all versions but the damaged ones, which the rewrite reports when it reaches them."""
    versions = []
    for version in store.versions(name):
        with suppress(MissingModelError, DamagedError):
            versions.append(store.open_version(name, version))
    return versions
