"""Recipe: the state that all steps of one TO TRAIN share, and the code that saves its version.

The *base* is the stored version that a warm start begins from. The *log* is the items and the
users' events that a recommending model stores. An *attempt* is one run of a job, which may be
resumed after an interruption from the notes in its *journal*.
"""

import platform
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlrec_runtime import __version__
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.data.learned_rows import carry_over_learned_rows
from sqlrec_runtime.data.positives import require_positives, targets_of
from sqlrec_runtime.data.split import Rows, shuffled_rows
from sqlrec_runtime.data.time_order import date_order_of, is_text_or_bytes
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.tower_events import TowerEvents, report_joint_ids
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.columns import Feature, Label, columns_of
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.lists.event_options import KindOptions
from sqlrec_runtime.spec.metadata import Baselines, ModelMetadata
from sqlrec_runtime.spec.models.reading import resolved_options
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.shared import KeptEvents
from sqlrec_runtime.spec.values.date_shapes import DateOrder
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.tasks.job import Job
from sqlrec_runtime.tasks.training.journal import Journal


@dataclass
class Recipe:
    """Holds the arguments of one training, and collects what goes into its version's metadata."""

    job: Job
    features: list[Feature]
    label: Label
    models: ModelStore  # The store to save in
    name: str  # The name to save under
    started: float = field(default_factory=time.monotonic)
    saved_before: StoredModel | None = None  # The version that an earlier attempt saved
    time_column: str | None = None  # The column that says when each event happened
    date_order: DateOrder | None = None  # Whether day or month comes first, if times are text
    kind_column: str | None = None  # The column FOR kind, which says what the user did
    # The number of the rule by which two spellings are one id. A warm start keeps its base's.
    id_rule: int = ID_RULE
    id_types: Mapping[str, str] = field(default_factory=dict)  # The SQL types of the id columns
    # With train.negatives: the names of the columns FOR user and FOR item, under "user" and "item"
    sides: Mapping[str, list[str]] = field(default_factory=dict)
    log: EventLog | None = None  # The log to save with the model, if it keeps one
    # The columns with a stated width of embedding, which a search of embedding.dim does not change
    stated_dims: list[str] = field(default_factory=list)
    trials: Trials | None = None  # The settings that a search has tried, with their results
    baselines: Baselines = field(default_factory=dict)  # Simple models' validation metrics
    statement: str | None = None  # After a search: the statement that trains the best trial
    query_columns: list[str] = field(default_factory=list)  # All the query's columns
    is_interrupted: bool = False  # Whether Ctrl-C has ended the search early
    endings: ExitStack = field(default_factory=ExitStack)  # Cleanups to run after saving
    _saved_last: StoredModel | None = None  # Online training may save several versions.
    _last_read: tuple[Dataset, TowerEvents] | None = None  # The cache of `tower_events`

    def read(self, dataset: Dataset, settings: TrainSettings, is_validation: bool = False) -> Rows:
        """Reads a dataset's labels and shuffles its rows. Validation rows may lack the weight."""
        self.query_columns = self.query_columns or list(dataset.columns.names)
        weight = settings.weight_column
        if weight and is_validation and not dataset.columns.find(weight):
            weight = None
        group = settings.validation.group
        targets = targets_of(dataset, self.label, self.features, weight, group, self.id_rule)
        if self.kind_column and not is_validation:
            targets = self.tower_events(dataset, settings).weighed(targets)
            require_positives(dataset, targets.labelled())
        return self.shuffled(dataset, targets, settings)

    def shuffled(self, dataset: Dataset, targets: Targets, settings: TrainSettings) -> Rows:
        """The labelled rows, shuffled by their values in all the columns that training reads."""
        latest_by = validation_policy(settings).latest_by
        other_columns = [settings.validation.group, latest_by, self.kind_column]
        if targets.weights is not None:
            other_columns.insert(0, settings.weight_column)
        present = [name for name in other_columns if name and dataset.columns.find(name)]
        columns = [*columns_of(self.features), *self.label.columns, *present]
        return Rows(dataset, targets, shuffled_rows(dataset, columns, targets, settings.train.seed))

    def settle_date_order(self, dataset: Dataset, base: StoredModel | None = None) -> None:
        """Sets `date_order` from the whole time column, before any part of that is parsed."""
        self.date_order = base.metadata.date_order if base else None
        column = self.time_column and dataset.columns.find(self.time_column)
        if column and is_text_or_bytes(dataset.schema.field(column).type):
            times = dataset.table([column])[column]
            self.date_order = date_order_of(column, times, self.date_order)

    def event_columns(self, settings: TrainSettings) -> EventColumns | None:
        """The columns of the model's log. None if it scores rows, or has towers without ids."""
        model = settings.model_type
        columns = model.event_columns(self.features, self.time_column, settings.weight_column)
        if self.label.task != "retrieval" or columns is None:
            return None
        facts = {
            "date_order": self.date_order,
            "id_rule": self.id_rule,
            "kind": self.kind_column,
            "kinds": self.log.columns.kinds if self.log else [],
            "repeat": settings.group(KeptEvents).repeat,
        }
        return columns.model_copy(update=facts)

    def tower_events(self, dataset: Dataset, settings: TrainSettings) -> TowerEvents:
        """Reads a dataset as the events of a model with two towers.

        The last result is cached, so that the notices about odd events are not emitted twice.
        """
        if self._last_read is None or self._last_read[0] is not dataset:
            columns = self.event_columns(settings)
            if columns is None:
                raise Error("FOR kind needs an id FOR user and an id FOR item, such as user_id.")
            kinds = settings.group(KindOptions)
            events = TowerEvents.read(dataset, columns, self.features, self.label, kinds)
            self._last_read = dataset, events
        return self._last_read[1]

    def keep_events(self, dataset: Dataset, settings: TrainSettings) -> None:
        """Adds these rows to the log of a model with two towers."""
        if self.event_columns(settings) is not None:
            is_first = self.log is None
            self.log = self.tower_events(dataset, settings).log_after(self.log)
            if is_first:
                report_joint_ids(self.log)

    def recall(self, journal: Journal) -> bool:
        """Returns whether an earlier attempt has saved a version, and sets `saved_before` to it.

        The first attempt notes its job id and the newest version in the journal. A later one takes
        over that id, and looks for a newer version that carries it.
        """
        versions = self.models.versions(self.name)
        attempt = journal.read("attempt")
        if attempt is None:
            journal.note("attempt", {"job": self.job.id, "newest": max(versions, default=0)})
            return False
        self.job.id = attempt["job"]
        later = (
            self.models.open_version(self.name, version)
            for version in reversed(versions)
            if version > attempt["newest"]
        )
        self.saved_before = next((each for each in later if each.manifest.job == self.job.id), None)
        return self.saved_before is not None

    def save(
        self,
        write: Callable[[Upload], None],
        settings: TrainSettings,
        base: StoredModel | None,
        **facts: Any,
    ) -> StoredModel:
        """Saves a new version of the model, and drops old ones as train.keep_versions says.

        `write` adds the model's files. `facts` are further fields of ModelMetadata.
        """
        emit(Started("Saving"))
        saved = self.save_in(self.models, self.name, write, settings, base, **facts)
        self.warn_of_forgotten_users(saved, base)
        self.keep_newest(settings.train.keep_versions)
        return saved

    def warn_of_forgotten_users(self, saved: StoredModel, base: StoredModel | None) -> None:
        """Warns if FORGET has rewritten a version that this training built on.

        FORGET commits and then looks for new versions, while this saves and then looks for
        rewrites. So whichever comes second sees the other.
        """
        sources = [each for each in (base, self.saved_before, self._saved_last) if each]
        self._saved_last = saved
        with suppress(Error):  # The new version stands.
            rewritten = next((source for source in sources if source.is_rewritten()), None)
            if rewritten:
                text = (
                    f"FORGET changed {rewritten} during this training, so {saved} may hold the "
                    f"forgotten users. Run ALTER MODEL {self.name} FORGET again."
                )
                emit(Notice(text, warning=True))

    def save_in(
        self,
        models: ModelStore,
        name: str,
        write: Callable[[Upload], None],
        settings: TrainSettings,
        base: StoredModel | None,
        **facts: Any,
    ) -> StoredModel:
        """Commits a version to any store under any name. Online checkpoints use this too."""
        with models.upload(name) as upload:
            write(upload)
            if base is not None and settings.train.online_by is None:
                carry_over_learned_rows(upload, base)
            if self.trials is not None and self.trials.done:
                self.trials.save(upload)
            if self.log is not None:
                keeps_events = settings.group(KeptEvents).keep_events
                log = self.log if keeps_events else self.log.without_events()
                log.save(upload)
            metadata = ModelMetadata(
                type=settings.model_type.name,
                created=datetime.now(UTC),
                statement=self.statement or self.job.statement,
                program=self.job.program.read_text("utf-8"),
                features=self.features,
                labels=list(self.label.parts),
                options=_stored_options(settings),
                baselines=self.baselines,
                time=self.time_column,
                date_order=self.date_order,
                events=self.log and self.log.columns.model_copy(update={"types": self.id_types}),
                seconds=round(time.monotonic() - self.started, 2),
                libraries=_libraries(),
                warm_start=str(base) if base else None,
                unused_columns=self._unused_columns(base),
                **facts,
            )
            return models.open_version(name, models.commit(name, upload, metadata, self.job.id))

    def _unused_columns(self, base: StoredModel | None) -> list[str]:
        """The columns of this query, or unused ones of the base, that are no feature or label."""
        earlier = (base.metadata.unused_columns or []) if base else []
        used = {*columns_of(self.features), *self.label.columns}
        return sorted({*earlier, *self.query_columns} - used)

    def save_unchanged(self, base: StoredModel, settings: TrainSettings) -> StoredModel:
        """Saves a copy of `base` as a new version.

        This is for a training that has learned nothing, after which INTO must still name a model.
        """
        emit(Started("Saving"))
        if base.is_rewritten():  # FORGET has replaced its files, so the new ones are copied.
            base = ModelStore(base.blobs).open(ModelRef(base.name, base.metadata.version))
        facts = {"created": datetime.now(UTC), "statement": self.job.statement, "rows": 0}
        facts |= {"metrics": {}, "baselines": {}, "seconds": 0.0, "warm_start": str(base)}
        is_same_model = (base.name, base.blobs.location) == (self.name, self.models.location)
        with self.models.upload(self.name) as upload:
            for file in base.files(""):
                if is_same_model:
                    upload.reuse(file, base, file)
                else:
                    upload.add(file, base.read(file))
            metadata = base.metadata.model_copy(update=facts)
            version = self.models.commit(self.name, upload, metadata, self.job.id)
        saved = self.models.open_version(self.name, version)
        self.keep_newest(settings.train.keep_versions)
        return saved

    def keep_newest(self, count: int | None) -> None:
        """Drops the versions that train.keep_versions = `count` does not keep. A failure only warns."""
        if not count:
            return
        try:
            dropped = self.models.keep_newest(self.name, count)
            if dropped:
                versions = listing(f"{self.name}@{version}" for version in dropped)
                emit(Notice(f"Dropped {versions}, as train.keep_versions is {count}."))
        except Error as error:  # The new version stands.
            emit(Notice(f"Older versions of {self.name} were not dropped. {error}", warning=True))


def _stored_options(settings: TrainSettings) -> dict[str, Any]:
    """The options to store in the metadata.

    validation.select is left out. A generated program has the name of a temporary Parquet file in
    that option, and not the user's query.
    """
    options = resolved_options(settings)
    return {name: value for name, value in options.items() if name != "validation.select"}


def _libraries() -> dict[str, str]:
    """The versions of sqlrec, Python, and the libraries that this process has imported."""
    names = [
        name
        for name in ("tensorflow", "keras", "numpy", "onnx", "xgboost", "implicit", "statsmodels")
        if name in sys.modules
    ]
    versions: dict[str, str] = {name: sys.modules[name].__version__ for name in names}
    return {"sqlrec": __version__, "python": platform.python_version(), **versions}
