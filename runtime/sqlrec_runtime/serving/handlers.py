"""The handlers of the endpoints for predictions, events and models, and the `Call` that each gets.

A handler returns its reply as a struct of `schemas.py`, or raises an error. `app.py` turns both
into HTTP. The handlers for lists are in `lists.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.errors import Error, RequestError
from sqlrec_runtime.live.live import Live
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.experiments import ExperimentFollower
from sqlrec_runtime.serving.hub import Hub
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.predicting import predictions_for
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.scheduling import InlineTurn, Turn
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.versions import MissingModelError

_SHOWN_VERSIONS = 100  # How many of a model's newest versions a reply describes
_MAX_QUOTED_CHARACTERS = 220  # Of a model's name that an error repeats


class NotServedError(RequestError):
    def __init__(self, name: str) -> None:
        shown_name = name[:_MAX_QUOTED_CHARACTERS]
        super().__init__(f"{shown_name} is not served here. /v1/models lists what is.")


class NotLiveError(RequestError):
    """The request needs the live store, and the server was started without --live."""


@dataclass
class Call:
    """One request, and what its handler may use."""

    registry: Registry  # The loaded models
    experiments: ExperimentFollower
    settings: ServeSettings
    live: Live | None  # The store of events and logged lists. None without --live.
    hub: Hub  # The metrics and summaries that all workers share
    # The request's share of the CPU. Wait for a store only within `turn.aside()`, so that other
    # requests run meanwhile.
    turn: Turn | InlineTurn
    model_name: str  # As the path spells it
    search_text: str  # The query parameter q
    body: Any = None  # Decoded as the endpoint's own type

    def model(self, name: str | None = None) -> LoadedModel:
        """Returns the model of this name, or else the one in the path. It is loaded if need be."""
        name = self.model_name if name is None else name
        with hiding_the_store(name):
            ref = self.registry.reference(name)
            if model := self.registry.get_if_loaded(ref):
                return model
            with self.turn.aside():
                return self.registry.get(ref)


def predict(call: Call) -> Struct:
    model = call.model()
    return predictions_for(model, call.body)


def take_events(call: Call) -> Struct:
    """Checks the request's events, and returns once all are in the live store."""
    if call.live is None:
        raise NotLiveError("This server takes no events. Start it with --live.")
    rows = call.live.intake.checked(call.body.events)
    with call.turn.aside():
        call.live.intake.store(rows)
    return schemas.Accepted(accepted=len(rows))


def all_models(call: Call) -> Struct:
    summaries = []
    with call.turn.aside():
        for name in call.registry.names():
            with suppress(Error):  # A damaged or dropped model must not hide the others.
                summary, _ = _summary(call.registry, call.registry.reference(name))
                summaries.append(summary)
    return schemas.Models(models=summaries)


def one_model(call: Call) -> Struct:
    with hiding_the_store(call.model_name), call.turn.aside():
        ref = call.registry.reference(call.model_name)
        summary, metadata = _summary(call.registry, ref)
        versions = _versions(call.registry, ref, summary.aliases)
    kinds = {row.column: row.kind for row in metadata.summary}
    ids = event_columns(metadata)
    return schemas.Model(
        **asdict(summary),
        versions=versions,
        columns={name: kinds.get(name, "category") for name in needed_columns(metadata)},
        user=ids.user if ids else [],
        item=ids.item if ids else [],
    )


def _summary(registry: Registry, ref: ModelRef) -> tuple[schemas.ModelSummary, ModelMetadata]:
    """Describes the version that is loaded under `ref`, or else the one that the store has."""
    store = registry.store(ref)
    loaded = registry.get_if_loaded(ref)
    metadata = loaded.metadata if loaded else store.open(ref).metadata
    summary = schemas.ModelSummary(
        name=ref.name,
        type=metadata.type,
        version=metadata.version,
        aliases=store.aliases(ref.name).current(),
        methods=["predict", "recommend", "similar"] if event_columns(metadata) else ["predict"],
    )
    return summary, metadata


def _versions(registry: Registry, ref: ModelRef, aliases: dict[str, int]) -> list[schemas.Version]:
    store = registry.store(ref)
    shown = shown_versions(store, ref.name, store.versions(ref.name), aliases)
    return [
        schemas.Version(
            version=number,
            type=metadata.type,
            created=metadata.created,
            aliases=sorted(alias for alias, target in aliases.items() if target == number),
            metrics=metadata.metrics,
        )
        for number, metadata in shown.items()
        if metadata is not None
    ]


def shown_versions(
    store: ModelStore, name: str, numbers: list[int], aliases: dict[str, int]
) -> dict[int, ModelMetadata | None]:
    """Returns the metadata of the latest of `numbers` and of all versions with an alias.

    The newest comes first. A version that cannot be read has None.
    """
    shown = sorted({*numbers[-_SHOWN_VERSIONS:], *aliases.values()}, reverse=True)
    versions: dict[int, ModelMetadata | None] = dict.fromkeys(shown)
    for number in shown:
        with suppress(Error):
            versions[number] = store.open_version(name, number).metadata
    return versions


@contextmanager
def hiding_the_store(name: str) -> Iterator[None]:
    """Turns the error for a missing model into one that a client may see.

    The store's own message would tell where the store is, and what else it holds.
    """
    try:
        yield
    except MissingModelError:
        raise NotServedError(name) from None
