"""What each endpoint answers. Nothing here knows of HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.errors import Error, RequestError, listing
from sqlrec_runtime.features.cross_size import crosses_of_lists
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.bodies import plain_row
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.predicting import predictions_for
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.replies import json_value
from sqlrec_runtime.serving.rows import count_values, with_columns
from sqlrec_runtime.serving.scheduling import Turn
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError

_FOUND_ITEMS = 20
_SHOWN_VERSIONS = 100


class NotServedError(RequestError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name[:220]} is not served here. /v1/models lists what is.")


@dataclass
class Call:
    """One request, and what its handler may use."""

    registry: Registry
    settings: ServeSettings
    turn: Turn
    model_name: str  # As the path spells it
    search_text: str
    body: Any = None  # Of the endpoint's own type

    def model(self, name: str | None = None) -> LoadedModel:
        name = self.model_name if name is None else name
        with _named(name):
            ref = self.registry.reference(name)
            if model := self.registry.held(ref):
                return model
            with self.turn.aside():
                return self.registry.get(ref)


def predict(call: Call) -> Struct:
    model = call.model()
    return predictions_for(model, call.body)


def recommend(call: Call) -> Struct:
    body: schemas.RecommendRequest = call.body
    model = call.model()
    ranker = None if body.then is None else call.model(body.then)
    arguments = _list_arguments(body, call.settings, [model, ranker] if ranker else [model])
    with _hiding_stored_values(model, body.context):
        listed = model.recommend(body.user, history=body.history, then=ranker, **arguments)
        return _items_reply(model, listed, ranker)


def similar(call: Call) -> Struct:
    body: schemas.SimilarRequest = call.body
    model = call.model()
    arguments = _list_arguments(body, call.settings, [])
    with _hiding_stored_values(model, body.context):
        return _items_reply(model, model.similar(body.item, **arguments))


def find_items(call: Call) -> Struct:
    model = call.model()
    with _hiding_stored_values(model, None):
        return _items_reply(model, model.search(call.search_text, _FOUND_ITEMS))


def all_models(call: Call) -> Struct:
    summaries = []
    with call.turn.aside():
        for name in call.registry.names():
            with suppress(Error):  # One that is damaged or just dropped hides no other.
                summaries.append(_summary(call.registry, call.registry.reference(name))[0])
    return schemas.Models(models=summaries)


def one_model(call: Call) -> Struct:
    with _named(call.model_name), call.turn.aside():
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
    store = registry.store(ref)
    held = registry.held(ref)
    metadata = held.metadata if held else store.open(ref).metadata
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
    numbers = {*store.versions(ref.name)[-_SHOWN_VERSIONS:], *aliases.values()}
    versions = []
    for number in sorted(numbers, reverse=True):
        with suppress(Error):
            metadata = store.open_version(ref.name, number).metadata
            version = schemas.Version(
                version=number,
                type=metadata.type,
                created=metadata.created,
                aliases=sorted(alias for alias, target in aliases.items() if target == number),
                metrics=metadata.metrics,
            )
            versions.append(version)
    return versions


def _list_arguments(
    body: schemas.ListRequest, settings: ServeSettings, readers: list[LoadedModel]
) -> dict[str, Any]:
    if body.k > settings.max_k:
        raise RequestError(f"k is at most {settings.max_k:,} here. --max-k raises that.")
    context = plain_row(body.context or {})
    count_values(context, [], "The context")
    for reader in readers if context else ():
        if crosses := crosses_of_lists(reader.metadata.features):
            count_values(with_columns(context, reader.metadata.columns), crosses, "The context")
    options = asdict(body.options) if body.options else {}
    options = {name: value for name, value in options.items() if value is not None}
    return {
        "k": body.k,
        "exclude": body.exclude,
        "items": body.items,
        "context": context,
        "columns": body.columns,
        "options": options | settings.rules,
    }


def _items_reply(
    model: LoadedModel, listed: list[dict[str, Any]], ranker: LoadedModel | None = None
) -> schemas.Items:
    large = model.large_integers
    items = []
    for entry in listed:
        columns: dict[str, Any] | UnsetType = UNSET
        if "columns" in entry:
            columns = {
                name: json_value(value, name in large.columns)
                for name, value in entry["columns"].items()
            }
        item = schemas.Item(
            item=json_value(entry["item"], large.in_ids),
            score=entry.get("score", UNSET),
            reason=entry.get("reason", UNSET),
            because=json_value(entry.get("because", UNSET), large.in_ids),
            columns=columns,
        )
        items.append(item)
    then: schemas.Source | UnsetType = UNSET
    if ranker is not None:
        then = schemas.Source(model=ranker.metadata.name, version=ranker.metadata.version)
    return schemas.Items(
        items=items, model=model.metadata.name, version=model.metadata.version, then=then
    )


@contextmanager
def _named(name: str) -> Iterator[None]:
    """The store's own message would tell a client where it is, and what else it holds."""
    try:
        yield
    except MissingModelError:
        raise NotServedError(name) from None


@contextmanager
def _hiding_stored_values(model: LoadedModel, context: schemas.Row | None) -> Iterator[None]:
    """Any error but a RequestError may quote a user's or an item's value, so only the log gets it."""
    try:
        yield
    except RequestError:
        raise
    except Error as error:
        emit(Notice(f"A list from {model.stored} failed. {error}", warning=True))
        text = "The list cannot be made, and the server's log says why."
        if context:
            text += f" Check the types in the context: {listing(key[:60] for key in context)}."
        raise RequestError(text) from None
