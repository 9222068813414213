"""The handlers behind the console's screen Models: a model's versions, and one version's details.

They read the store, and keep no version loaded. The structs are sent to the page as JSON.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct

from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import redact
from sqlrec_runtime.recommending.models import HistoryModel
from sqlrec_runtime.serving.console.row_form import Field, fields_of
from sqlrec_runtime.serving.handlers import Call, hiding_the_store, shown_versions
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.spec.metadata import Baselines, ModelMetadata
from sqlrec_runtime.spec.options.search import TRIALS_FILE
from sqlrec_runtime.store.stored import StoredModel


class Version(Struct):
    number: int
    type: str
    created: datetime
    rows: int  # That it was trained on
    seconds: float  # That its training took
    metrics: dict[str, float | None]  # From its validation
    baselines: Baselines  # The metrics of simple models on the same rows


class Versions(Struct):
    versions: list[Version]  # The newest first
    aliases: dict[str, int]
    unreadable: list[int]  # The numbers of damaged versions
    count: int  # Of all versions, also the older ones that are left out


class Signal(Struct):
    """One input by which a Recommender orders its candidates, and how much it counts."""

    name: str
    importance: float
    about: str  # The group that it belongs to
    meaning: str


class Details(Struct):
    model: str
    version: Version
    statement: str
    warm_start: str | None
    features: list[dict[str, Any]]  # As SHOW FEATURES gives them
    signals: list[Signal]
    trials: dict[str, Any] | None  # The search's metric, and each trial's settings and outcome
    fields: list[Field]  # Of the form that scores a row


def version_of(metadata: ModelMetadata) -> Version:
    return Version(
        number=metadata.version,
        type=metadata.type,
        created=metadata.created,
        rows=metadata.rows,
        seconds=metadata.seconds,
        metrics=metadata.metrics,
        baselines=metadata.baselines,
    )


def versions(call: Call) -> Struct:
    with hiding_the_store(call.model_name), call.turn.aside():
        ref = call.registry.reference(call.model_name)
        store = call.registry.store(ref)
        numbers = store.versions(ref.name)
        aliases = store.aliases(ref.name).current()
        shown = shown_versions(store, ref.name, numbers, aliases)
    readable = [version_of(metadata) for metadata in shown.values() if metadata is not None]
    unreadable = [number for number, metadata in shown.items() if metadata is None]
    return Versions(readable, aliases, unreadable, len(numbers))


def details(call: Call) -> Struct:
    with hiding_the_store(call.model_name), call.turn.aside():
        ref = call.registry.reference(call.model_name)
        stored = call.registry.safe_to_map(call.registry.store(ref).open(ref))
        stored.require_trust(call.settings.trust_code)
        metadata = stored.metadata
        return Details(
            model=metadata.name,
            version=version_of(metadata),
            statement=redact(metadata.statement),
            warm_start=metadata.warm_start,
            features=[row.model_dump() for row in metadata.summary],
            signals=_signals_of(call.registry, stored),
            trials=_trials_of(stored),
            fields=fields_of(stored),
        )


def _trials_of(stored: StoredModel) -> dict[str, Any] | None:
    """Returns the record of the version's search for settings, or None if it had no search."""
    if not stored.files(TRIALS_FILE):
        return None
    search: dict[str, Any] = stored.json(TRIALS_FILE)
    for trial in search["trials"]:
        del trial["error"]  # It may quote a row, or a path on the machine that trained.
    return search


def _signals_of(registry: Registry, stored: StoredModel) -> list[Signal]:
    """Returns the version's signals, the most important first. Most types of model have none."""
    if not find_model(stored.metadata.type).has_signals:
        return []
    # This module imports Numba, which a server of other models does without.
    from sqlrec_runtime.recommending.signals.meanings import group_of, meaning_of

    loaded = registry.find_loaded(stored)
    model = load_list_model(stored) if loaded is None else loaded.list_model
    assert isinstance(model, HistoryModel)
    shares = sorted((model.model.importance or {}).items(), key=lambda signal: -signal[1])
    return [Signal(name, share, group_of(name).value, meaning_of(name)) for name, share in shares]
