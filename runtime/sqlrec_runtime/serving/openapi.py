"""The table of the server's public endpoints, and its description in OpenAPI.

`app.py` makes its routes from the table, and serves the description at /openapi.json.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sqlrec_runtime import __version__
from sqlrec_runtime.serving import handlers, lists, schemas

_SCHEMAS = "#/components/schemas/{name}"  # Where the document keeps a struct's schema
# The meaning of each status of an error
_FAULTS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "403": "The request's Host or Origin is not allowed.",
    "404": "No such model or version is served, or the server is not live.",
    "408": "The request came too slowly.",
    "413": "The body is too large.",
    "422": "The request does not suit the model, or is past a limit.",
    "431": "The headers are too large.",
    "503": "The queue is full, the request took too long, or a store has failed.",
}


class Endpoint(NamedTuple):
    """One route. It takes a POST if it has a `body`, and otherwise a GET."""

    path: str
    name: str  # Its label in the metrics
    summary: str
    reply: type[Struct] | str  # The reply's schema, or else its media type
    handler: Callable[[handlers.Call], Struct] | None = None  # Without one, app.py answers.
    body: type[Struct] | None = None
    is_open: bool = False  # Whether it may be called without the token


def _predict_at(path: str) -> Endpoint:
    """TensorFlow Serving's API, which :predict follows, has three paths for it."""
    return Endpoint(
        path,
        "predict",
        "Score rows.",
        schemas.Predictions,
        handlers.predict,
        schemas.PredictRequest,
    )


ENDPOINTS = (
    _predict_at("/v1/models/{model}:predict"),
    Endpoint(
        "/v1/models/{model}:recommend",
        "recommend",
        "Recommend items to a user.",
        schemas.List,
        lists.recommend,
        schemas.RecommendRequest,
    ),
    Endpoint(
        "/v1/models/{model}:similar",
        "similar",
        "List the items that are most like one item.",
        schemas.List,
        lists.similar,
        schemas.SimilarRequest,
    ),
    Endpoint(
        "/v1/events",
        "events",
        "Store events, all or none. It needs --live.",
        schemas.Accepted,
        handlers.take_events,
        schemas.EventsRequest,
    ),
    _predict_at("/v1/models/{model}/versions/{version}:predict"),
    _predict_at("/v1/models/{model}/labels/{alias}:predict"),
    Endpoint(
        "/v1/models", "models", "The models that are served.", schemas.Models, handlers.all_models
    ),
    Endpoint(
        "/v1/models/{model}",
        "model",
        "A model's versions and columns.",
        schemas.Model,
        handlers.one_model,
    ),
    Endpoint(
        "/v1/models/{model}/items",
        "items",
        "The items that best match the text q.",
        schemas.Items,
        lists.find_items,
    ),
    Endpoint("/healthz", "health", "Whether the server answers.", schemas.Health, is_open=True),
    Endpoint("/metrics", "metrics", "The server's metrics, for Prometheus.", "text/plain"),
    Endpoint("/openapi.json", "openapi", "This description.", "application/json"),
    Endpoint("/", "page", "The console.", "text/html", is_open=True),
)


def description(max_k: int, has_token: bool) -> dict[str, object]:
    """Returns the OpenAPI document. `max_k` is the longest list that this server makes."""
    struct_types = []
    for endpoint in ENDPOINTS:
        struct_types += [
            struct_type
            for struct_type in (endpoint.reply, endpoint.body)
            if isinstance(struct_type, type)
        ]
    _, components = msgspec.json.schema_components(
        [*struct_types, schemas.Fault], ref_template=_SCHEMAS
    )
    for struct_type in (schemas.RecommendRequest, schemas.SimilarRequest):
        components[struct_type.__name__]["properties"]["k"]["maximum"] = max_k
    token = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "sqlrec", "version": __version__},
        "paths": {endpoint.path: _operation(endpoint, has_token) for endpoint in ENDPOINTS},
        "components": {"schemas": components, "securitySchemes": token},
    }


def _operation(endpoint: Endpoint, has_token: bool) -> dict[str, object]:
    text_schema = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text_schema}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if endpoint.name == "items":
        parameters.append({"name": "q", "in": "query", "schema": text_schema})
    replies = {"200": {"description": "Done.", "content": _content(endpoint.reply)}}
    if not endpoint.is_open:
        for status, meaning in _FAULTS.items():
            replies[status] = {"description": meaning, "content": _content(schemas.Fault)}
    operation: dict[str, object] = {
        "summary": endpoint.summary,
        "parameters": parameters,
        "responses": replies,
    }
    if endpoint.body is not None:
        operation["requestBody"] = {"required": True, "content": _content(endpoint.body)}
    if has_token and not endpoint.is_open:
        operation["security"] = [{"token": []}]
    return {"post" if endpoint.body else "get": operation}


def _content(kind: type[Struct] | str) -> dict[str, object]:
    if isinstance(kind, str):
        return {kind: {}}
    return {"application/json": {"schema": {"$ref": _SCHEMAS.format(name=kind.__name__)}}}
