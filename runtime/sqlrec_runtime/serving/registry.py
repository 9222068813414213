"""The versions that a server holds, and the names that lead to them."""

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
from sqlrec_runtime.serving.asking import option_values
from sqlrec_runtime.serving.context import LackingContextError
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.metrics import FailedToFollow, Holding, Metrics
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.copies import SharedCopies
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError, ModelStore, StoredModel, open_store

RETRY_SECONDS = 15  # After a version has failed to load


@dataclass
class _Followed:
    model: LoadedModel
    used: float
    fault: str = ""
    failed: tuple[int, int] | None = None  # A version and its revision
    failed_at: float = 0.0


class Registry:
    """A request keeps the model that it was given, so a switch never reaches one midway."""

    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._asked = [ModelRef.parse(each) for each in settings.models]
        self._defaults = {ref.name: ref for ref in reversed(self._asked)}
        self._followed: dict[ModelRef, _Followed] = {}
        self._kept: set[ModelRef] = set()
        self._loading, self._open = threading.RLock(), lru_cache(None)(open_store)
        self._copies = SharedCopies(settings.folder)
        self._rules = Rules.read("RECOMMEND", option_values(settings.rules))
        # By a model's name: the columns of its items that --where and --score have been reading
        self._ruled_columns: dict[str, set[str]] = {}
        self._stamps: list[int] = []
        self._tables: dict[str, pa.Table] = {}
        self.reference = lru_cache(1024)(self._reference)
        self._read_tables()
        for ref in self._asked:
            self.get(ref)
        self._report()

    def names(self) -> list[str]:
        return sorted(self._defaults) or self._open(self._settings.store).names()

    def store(self, ref: ModelRef) -> ModelStore:
        return self._open(ref.store or self._settings.store)

    def stores(self) -> dict[str | None, ModelStore]:
        """Those of the served models, by what their references call them."""
        return {ref.store: self.store(ref) for ref in self._defaults.values() or [ModelRef("")]}

    def keep(self, refs: set[ModelRef]) -> None:
        """Keeps these loaded beyond --max-models, like those that the command line names."""
        self._kept = refs

    def held(self, ref: ModelRef) -> LoadedModel | None:
        if (followed := self._followed.get(ref)) is None:
            return None
        followed.used = time.monotonic()
        return followed.model

    @property
    def tables_written(self) -> list[int]:
        """When each table of items or users was written, in nanoseconds since 1970."""
        return self._stamps

    def followed(self) -> list[ModelRef]:
        """The names under which it holds a version."""
        return list(self._followed)

    def peek(self, ref: ModelRef) -> LoadedModel | None:
        """As `held`, but it does not count as a use."""
        followed = self._followed.get(ref)
        return None if followed is None else followed.model

    def metadata(self, ref: ModelRef) -> ModelMetadata:
        """That of the version which the store has under this name now."""
        store = self.store(ref)
        wanted = store.locate(ref)
        held = self.peek(ref)
        if held is not None and (held.metadata.version, held.stored.revision) == wanted:
            return held.metadata
        return store.open_version(ref.name, *wanted).metadata

    def models(self) -> set[LoadedModel]:
        """All that it holds."""
        return {each.model for each in list(self._followed.values())}

    def holding(self, stored: StoredModel) -> LoadedModel | None:
        """This version, under whichever name it is held."""
        return next((m for m in self.models() if _identity(m.stored) == _identity(stored)), None)

    def safe_to_map(self, stored: StoredModel) -> StoredModel:
        """It maps copies, so a file that is overwritten in the store cannot crash the server."""
        return replace(stored, copies=self._copies)

    def get(self, ref: ModelRef) -> LoadedModel:
        if model := self.held(ref):
            return model
        with self._loading:
            if not (model := self.held(ref)):
                model = self.store(ref).load(ref, self._loaded)
                self._followed[ref] = _Followed(model, time.monotonic())
                self._make_room(ref)
        return model

    def refresh(self) -> None:
        """Takes up new tables and versions. Whatever goes wrong, what is held stays."""
        with suppress(OSError):  # If their files are gone, the tables stay mapped.
            if self._read_tables():
                self._take_up_tables()
        for ref, followed in list(self._followed.items()):
            try:
                self._follow(ref, followed)
            except Exception as error:  # A damaged file may fail in any library.
                self._metrics.record(FailedToFollow(str(ref)))
                if followed.fault != str(error):
                    followed.fault = str(error)
                    emit(Notice(f"{ref} stays {followed.model.stored}. {error}", warning=True))
        self._copies.remove_unused()

    def _take_up_tables(self) -> None:
        with self._loading:
            for model in self.models():
                try:
                    if not (tables := self._tables_for(model.stored)):
                        continue
                    changed = model.with_tables(tables.get("items"), tables.get("users"))
                    self._try_out(changed)
                except Error as error:
                    text = f"{model.stored} keeps its earlier items and users. {error}"
                    emit(Notice(text, warning=True))
                    continue
                for followed in self._followed.values():
                    if followed.model is model:
                        followed.model = changed

    def _follow(self, ref: ModelRef, followed: _Followed) -> None:
        store = self.store(ref)
        if ref.version is not None and ref not in self._asked:
            if (versions := store.versions(ref.name)) and ref.version not in versions:
                self._forget(ref)
                return
            if not versions or not followed.model.stored.is_rewritten():
                return
        wanted = store.locate(ref)
        held = followed.model.metadata.version, followed.model.stored.revision
        now = time.monotonic()
        is_resting = followed.failed == wanted and now < followed.failed_at + RETRY_SECONDS
        if wanted == held or is_resting:
            return
        followed.failed = wanted
        followed.failed_at = now
        with self._loading:
            followed.model = store.load(ref, self._loaded)
            followed.fault = ""
            followed.failed = None
            self._make_room(ref)
        if followed.model.metadata.version != held[0]:
            emit(Notice(f"{ref} is now {followed.model.stored}."))
            return
        gc.collect()  # The old files hold the forgotten users, and a cycle may keep them mapped.
        emit(Notice(f"{followed.model.stored} was rewritten by FORGET, and is loaded again."))

    def _reference(self, text: str) -> ModelRef:
        """A bare name means what the command line gave for it. A request cannot name a store."""
        try:
            ref = ModelRef.parse(text.replace("/", " "))
        except Error as error:
            raise MissingModelError(str(error)) from None
        if not self._defaults:
            return ref
        if (default := self._defaults.get(ref.name)) is None:
            raise MissingModelError(f"{ref.name} is not served here. /v1/models lists what is.")
        return default if ref.is_bare else replace(ref, store=default.store)

    def _loaded(self, stored: StoredModel) -> LoadedModel:
        if model := self.holding(stored):
            return model
        stored.require_trust(self._settings.trust_code)
        model = LoadedModel(self.safe_to_map(stored), **self._tables_for(stored))
        self._try_out(model)
        return model

    def _try_out(self, model: LoadedModel) -> None:
        """Raises an Error unless the model can take over, with its tables and under the rules."""
        model.warm_up()
        if not self._settings.rules or model.metadata.events is None:
            return
        ruled = self._rules.names & {name.lower() for name in model.items.columns}
        if lost := self._ruled_columns.get(model.stored.name, set()) - ruled:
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
        needed = {newest, *self._asked, *self._kept}
        spare = [ref for ref in self._followed if ref not in needed]
        spare.sort(key=lambda ref: -self._followed[ref].used)
        while spare and self._count() > self._settings.max_models:
            self._forget(spare.pop())
        self._report()
        return_free_memory()

    def _forget(self, ref: ModelRef) -> None:
        with self._loading:
            self._followed.pop(ref, None)
            self._report()

    def _report(self) -> None:
        versions = {str(ref): each.model.metadata.version for ref, each in self._followed.items()}
        self._metrics.record(Holding(versions, self._count()))

    def _count(self) -> int:
        return len(self.models())

    def _read_tables(self) -> bool:
        """Whether they are new. They are mapped, so the workers share them."""
        files = {side: self._settings.table_file(side) for side in self._settings.tables}
        if (stamps := [file.stat().st_mtime_ns for file in files.values()]) == self._stamps:
            return False
        self._tables = {
            side: pa.ipc.open_file(pa.memory_map(str(file))).read_all()
            for side, file in files.items()
        }
        self._stamps = stamps
        return True

    def _tables_for(self, stored: StoredModel) -> dict[str, pa.Table]:
        """A model that makes no lists gets no tables. Any other must find its ids in them."""
        if (ids := event_columns(stored.metadata)) is None:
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
