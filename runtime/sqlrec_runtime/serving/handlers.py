"""What each endpoint answers. Nothing here knows of HTTP."""

from contextlib import suppress
from typing import Any

from sqlrec_runtime.errors import Error
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.lists import event_columns, needed_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import MissingModelError

Reply = dict[str, Any]

_FOUND_ITEMS, _SHOWN_VERSIONS = 20, 100


class Unsuited(Error):
    """The request is at fault. Any other Error is the store's."""


class Handlers:
    def __init__(self, registry: Registry, settings: ServeSettings) -> None:
        self._registry, self._settings = registry, settings

    def predict(self, ref: ModelRef, body: schemas.PredictRequest) -> Reply:
        model = self._registry.get(ref)
        return {"predictions": _asked(model.predictions, body.instances), **_source(model)}

    def recommend(self, ref: ModelRef, body: schemas.RecommendRequest) -> Reply:
        model, options = self._registry.get(ref), self._options(body)
        then = (
            None if body.then is None else self._registry.get(self._registry.reference(body.then))
        )
        items = _asked(model.recommend, body.user, history=body.history, then=then, **options)
        return {"items": items, **_source(model)} | ({"then": _source(then)} if then else {})

    def similar(self, ref: ModelRef, body: schemas.SimilarRequest) -> Reply:
        model = self._registry.get(ref)
        return {"items": _asked(model.similar, body.item, **self._options(body)), **_source(model)}

    def items(self, ref: ModelRef, text: str) -> Reply:
        model = self._registry.get(ref)
        return {"items": _asked(model.search, text, _FOUND_ITEMS), **_source(model)}

    def models(self) -> Reply:
        found = []
        for name in self._registry.names():
            with suppress(Error):  # One that is damaged or just dropped hides no other.
                found.append(self._summary(self._registry.reference(name))[0])
        return {"models": found}

    def model(self, ref: ModelRef) -> Reply:
        (summary, metadata), store, versions = self._summary(ref), self._registry.store(ref), []
        numbers = {*store.versions(ref.name)[-_SHOWN_VERSIONS:], *summary["aliases"].values()}
        for number in sorted(numbers, reverse=True):
            with suppress(Error):
                own = store.open_version(ref.name, number).metadata
                aliases = sorted(name for name, at in summary["aliases"].items() if at == number)
                facts = {"type": own.type, "created": own.created, "metrics": own.metrics}
                versions.append({"version": number, "aliases": aliases, **facts})
        kinds, ids = {row.column: row.kind for row in metadata.summary}, event_columns(metadata)
        columns = {name: kinds.get(name, "category") for name in needed_columns(metadata)}
        sides = {side: ids.of(side) if ids else [] for side in ("user", "item")}
        return summary | {"versions": versions, "columns": columns, **sides}

    def _summary(self, ref: ModelRef) -> tuple[Reply, ModelMetadata]:
        store, held = self._registry.store(ref), self._registry.held(ref)
        metadata = held.metadata if held else store.open(ref).metadata
        methods = ["predict", *(("recommend", "similar") if event_columns(metadata) else ())]
        summary = {"name": ref.name, "type": metadata.type, "version": metadata.version}
        return summary | {
            "aliases": store.aliases(ref.name).current(),
            "methods": methods,
        }, metadata

    def _options(self, body: schemas.RecommendRequest | schemas.SimilarRequest) -> dict[str, Any]:
        if body.k > self._settings.max_k:
            raise Unsuited(f"k is at most {self._settings.max_k:,} here. --max-k raises that.")
        options = body.options.model_dump(exclude_none=True) if body.options else {}
        shared = {
            name: getattr(body, name) for name in ("k", "exclude", "items", "context", "columns")
        }
        return shared | {"options": options | self._settings.rules}


def _asked(method: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return method(*arguments, **keywords)
    except MissingModelError:
        raise
    except Error as error:
        raise Unsuited(str(error)) from None


def _source(model: LoadedModel) -> Reply:
    return {"model": model.metadata.name, "version": model.metadata.version}
