"""The model versions that one worker of the server has loaded, and the names that lead to them.

A reference (`ModelRef`) is a name such as home, home@3 or home@prod. The registry loads a version
at its first use, and then follows the reference: at each `refresh` it switches to the version that
the store now has under it. Beyond --max-models, it unloads the least recently used.

The tables are the rows of --items and --users, which `sqlrec serve` writes to Arrow files.
The rules are --where and --score. A new version or table is tried out before it is served.
"""

import gc
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.memory import return_free_memory
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving.context import LackingContextError
from sqlrec_runtime.serving.list_args import option_values
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.metrics import FailedToFollow, LoadedVersions, Metrics
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.copies import SharedCopies
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError

RETRY_SECONDS = 15  # The pause before a version that has failed to load is tried again
_CACHED_REFERENCES = 1024  # How many names from requests are kept in their parsed form


@dataclass
class _Followed:
    """The state of one reference. Its times are those of `time.monotonic()`."""

    model: LoadedModel
    used: float  # When a request last asked for it
    fault: str = ""  # The last error that was logged for it
    # The version and revision that have failed to load. FORGET gives a version a new revision.
    failed: tuple[int, int] | None = None
    failed_at: float = 0.0


class Registry:
    """Loads and follows the served models. Threads may share it.

    A request keeps the model that it was given, so a switch of versions never reaches one midway.
    """

    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        # The references on the command line. Without any, the whole store is served.
        self._configured = [ModelRef.parse(text) for text in settings.models]
        # What each bare name stands for: its first reference on the command line
        self._defaults = {ref.name: ref for ref in reversed(self._configured)}
        self._followed: dict[ModelRef, _Followed] = {}
        self._pinned: set[ModelRef] = set()  # The treatments of running experiments
        self._loading = threading.RLock()
        self._open_store = lru_cache(maxsize=None)(open_store)
        self._copies = SharedCopies(settings.folder)
        self._rules = Rules.read("RECOMMEND", option_values(settings.rules))
        # By a model's name: the columns of its items that --where and --score have been reading
        self._ruled_columns: dict[str, set[str]] = {}
        self._table_times: list[int] = []
        self._tables: dict[str, pa.Table] = {}  # By "items" or "users"
        self.reference = lru_cache(_CACHED_REFERENCES)(self._reference)
        self._read_tables()
        for ref in self._configured:
            self.get(ref)
        self._report()

    def names(self) -> list[str]:
        """Returns the names of the served models."""
        return sorted(self._defaults) or self._open_store(self._settings.store).names()

    def store(self, ref: ModelRef) -> ModelStore:
        """Returns the model store that the reference names, or else the server's default one."""
        return self._open_store(ref.store or self._settings.store)

    def stores(self) -> dict[str | None, ModelStore]:
        """Returns the served models' stores, by their addresses. None stands for the default store."""
        # If the whole store is served, a nameless reference leads to the default store.
        refs = self._defaults.values() or [ModelRef("")]
        return {ref.store: self.store(ref) for ref in refs}

    def pin(self, refs: set[ModelRef]) -> None:
        """Keeps these references loaded beyond --max-models. They replace the earlier pinned ones."""
        self._pinned = refs

    def get_if_loaded(self, ref: ModelRef) -> LoadedModel | None:
        """Returns the model if it is loaded under this reference, and marks it as used."""
        followed = self._followed.get(ref)
        if followed is None:
            return None
        followed.used = time.monotonic()
        return followed.model

    @property
    def tables_written(self) -> list[int]:
        """When each table of items or users was written, in nanoseconds since 1970."""
        return self._table_times

    def followed(self) -> list[ModelRef]:
        """Returns the references under which a version is loaded."""
        return list(self._followed)

    def peek(self, ref: ModelRef) -> LoadedModel | None:
        """As `get_if_loaded`, but it does not count as a use."""
        followed = self._followed.get(ref)
        return None if followed is None else followed.model

    def metadata(self, ref: ModelRef) -> ModelMetadata:
        """Returns the metadata of the version that the store has under this reference now."""
        store = self.store(ref)
        in_store = store.locate(ref)
        loaded = self.peek(ref)
        if loaded is not None and (loaded.metadata.version, loaded.stored.revision) == in_store:
            return loaded.metadata
        return store.open_version(ref.name, *in_store).metadata

    def models(self) -> set[LoadedModel]:
        """Returns all loaded versions."""
        return {followed.model for followed in list(self._followed.values())}

    def find_loaded(self, stored: StoredModel) -> LoadedModel | None:
        """Returns this stored version if it is loaded under any reference."""
        for model in self.models():
            if _identity(model.stored) == _identity(stored):
                return model
        return None

    def safe_to_map(self, stored: StoredModel) -> StoredModel:
        """Returns the same version, but one that maps copies of its files and not the store's own.

        Otherwise a file that is overwritten in the store could crash the server.
        """
        return replace(stored, copies=self._copies)

    def get(self, ref: ModelRef) -> LoadedModel:
        """Returns the reference's model, and loads it if need be."""
        if model := self.get_if_loaded(ref):
            return model
        with self._loading:
            model = self.get_if_loaded(ref)  # Another thread may have loaded it meanwhile.
            if not model:
                model = self.store(ref).load(ref, self._load_version)
                self._followed[ref] = _Followed(model, time.monotonic())
                self._make_room(ref)
        return model

    def refresh(self) -> None:
        """Switches to new tables and versions. Whatever goes wrong, the loaded ones go on serving."""
        with suppress(OSError):  # If their files are gone, the tables stay mapped.
            if self._read_tables():
                self._switch_tables()
        for ref, followed in list(self._followed.items()):
            try:
                self._follow(ref, followed)
            except Exception as error:  # A damaged file may fail in any library.
                self._metrics.record(FailedToFollow(str(ref)))
                if followed.fault != str(error):
                    followed.fault = str(error)
                    emit(Notice(f"{ref} stays {followed.model.stored}. {error}", warning=True))
        self._copies.remove_unused()

    def _switch_tables(self) -> None:
        """Gives each loaded model the new tables, unless it fails with them."""
        with self._loading:
            for model in self.models():
                try:
                    tables = self._tables_for(model.stored)
                    if not tables:
                        continue
                    changed = model.with_tables(tables.get("items"), tables.get("users"))
                    self._try_out(changed)
                except Exception as error:  # Unexpected rows may fail in any library.
                    text = f"{model.stored} keeps its earlier items and users. {error}"
                    emit(Notice(text, warning=True))
                    continue
                for followed in self._followed.values():
                    if followed.model is model:
                        followed.model = changed

    def _follow(self, ref: ModelRef, followed: _Followed) -> None:
        """Loads the version that the store now has under the reference, if that is another."""
        store = self.store(ref)
        if ref.version is not None and ref not in self._configured:
            # A version that a request named by its number can only be dropped or rewritten.
            versions = store.versions(ref.name)
            if versions and ref.version not in versions:
                self._unload(ref)
                return
            if not versions or not followed.model.stored.is_rewritten():
                return
        in_store = store.locate(ref)
        old_version = followed.model.metadata.version
        loaded = old_version, followed.model.stored.revision
        now = time.monotonic()
        has_just_failed = followed.failed == in_store and now < followed.failed_at + RETRY_SECONDS
        if in_store == loaded or has_just_failed:
            return
        followed.failed = in_store  # It counts as failed until the load has returned.
        followed.failed_at = now
        with self._loading:
            followed.model = store.load(ref, self._load_version)
            followed.fault = ""
            followed.failed = None
            self._make_room(ref)
        if followed.model.metadata.version != old_version:
            emit(Notice(f"{ref} is now {followed.model.stored}."))
            return
        gc.collect()  # The old files hold the forgotten users, and a cycle may keep them mapped.
        emit(Notice(f"{followed.model.stored} was rewritten by FORGET, and is loaded again."))

    def _reference(self, text: str) -> ModelRef:
        """Parses a request's name for a model. A bare name means what the command line gave for it."""
        try:
            # A request must not name a store, so an address is made to fail.
            ref = ModelRef.parse(text.replace("/", " "))
        except Error as error:
            raise MissingModelError(str(error)) from None
        if not self._defaults:
            return ref
        default = self._defaults.get(ref.name)
        if default is None:
            raise MissingModelError(f"{ref.name} is not served here. /v1/models lists what is.")
        return default if ref.is_bare else replace(ref, store=default.store)

    def _load_version(self, stored: StoredModel) -> LoadedModel:
        """Loads and tries out a version, unless it is already loaded under another reference."""
        if model := self.find_loaded(stored):
            return model
        stored.require_trust(self._settings.trust_code)
        model = LoadedModel(self.safe_to_map(stored), **self._tables_for(stored))
        self._try_out(model)
        return model

    def _try_out(self, model: LoadedModel) -> None:
        """Warms a model up. Raises an Error unless it can serve with its tables and under the rules."""
        model.warm_up()
        if not self._settings.rules or model.metadata.events is None:
            return
        ruled = self._rules.names & {name.lower() for name in model.items.columns}
        lost = self._ruled_columns.get(model.stored.name, set()) - ruled
        if lost:
            # Otherwise a request's context could give that column, and so switch the rule off.
            raise Error(
                f"The items of {model.stored} lack {listing(sorted(lost))}, which --where or "
                "--score reads. Select it in --items, or start the server with another rule."
            )
        try:
            model.recommend(k=1, options=self._settings.rules)
        except LackingContextError as error:  # It is no fault if each request gives the column.
            text = f"A request to {model.stored} with no context or ranker will be refused. {error}"
            emit(Notice(text, warning=True))
        self._ruled_columns[model.stored.name] = ruled

    def _make_room(self, newest: ModelRef) -> None:
        """Unloads the least recently used versions until at most --max-models are left.

        The newest, the pinned and those on the command line stay, even if more are then left.
        """
        needed = {newest, *self._configured, *self._pinned}
        spare = [ref for ref in self._followed if ref not in needed]
        spare.sort(key=lambda ref: -self._followed[ref].used)
        while spare and self._count() > self._settings.max_models:
            self._unload(spare.pop())
        self._report()
        return_free_memory()

    def _unload(self, ref: ModelRef) -> None:
        with self._loading:
            self._followed.pop(ref, None)
            self._report()

    def _report(self) -> None:
        """Tells the metrics which versions are loaded."""
        versions = {
            str(ref): followed.model.metadata.version for ref, followed in self._followed.items()
        }
        self._metrics.record(LoadedVersions(versions, self._count()))

    def _count(self) -> int:
        return len(self.models())

    def _read_tables(self) -> bool:
        """Reads the tables if their files have changed, and returns whether they have.

        The files are mapped into memory, so the workers share them.
        """
        files = {side: self._settings.table_file(side) for side in self._settings.tables}
        stamps = [file.stat().st_mtime_ns for file in files.values()]
        if stamps == self._table_times:
            return False
        self._tables = {
            side: pa.ipc.open_file(pa.memory_map(str(file))).read_all()
            for side, file in files.items()
        }
        self._table_times = stamps
        return True

    def _tables_for(self, stored: StoredModel) -> dict[str, pa.Table]:
        """Returns the tables for a version, and raises an Error if they lack its id columns.

        A model that makes no lists gets no tables.
        """
        ids = event_columns(stored.metadata)
        if ids is None:
            return {}
        for side, table in self._tables.items():
            names = ids.of(side.removesuffix("s"))
            if not all(map(ColumnNames(table.column_names).find, names)):
                raise Error(
                    f"--{side} lacks {', '.join(names)}, by which {stored} knows its {side}. "
                    "Select it under that name, or give this model a server of its own."
                )
        return self._tables


def _identity(stored: StoredModel) -> tuple[str, str, int]:
    return stored.blobs.location, str(stored), stored.revision
