"""The server's routes, and their description as OpenAPI."""

import re
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from sqlrec_runtime import __version__
from sqlrec_runtime.serving import schemas

_FAULTS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "404": "No such model or version is served.",
    "408": "The body came too slowly.",
    "413": "The body is too large.",
    "422": "The request does not suit the model, or is past a limit.",
    "503": "The queue is full, or the model cannot be loaded.",
}


class Endpoint(NamedTuple):
    path: str
    name: str  # Its handler's, and its label in the metrics
    summary: str
    reply: type[BaseModel] | str  # Or a media type
    body: type[BaseModel] | None = None
    is_open: bool = False  # It needs no token.


_PREDICT = "predict", "Score rows.", schemas.Predictions, schemas.PredictRequest
_RECOMMEND = "recommend", "A user's list.", schemas.Items, schemas.RecommendRequest
_SIMILAR = "similar", "Items like one.", schemas.Items, schemas.SimilarRequest
ENDPOINTS = (
    Endpoint("/v1/models/{model}:predict", *_PREDICT),
    Endpoint("/v1/models/{model}:recommend", *_RECOMMEND),
    Endpoint("/v1/models/{model}:similar", *_SIMILAR),
    Endpoint("/v1/models/{model}/versions/{version}:predict", *_PREDICT),
    Endpoint("/v1/models/{model}/labels/{alias}:predict", *_PREDICT),
    Endpoint("/v1/models", "models", "The models that are served.", schemas.Models),
    Endpoint("/v1/models/{model}", "model", "A model's versions and columns.", schemas.Model),
    Endpoint(
        "/v1/models/{model}/items", "items", "The first items with the text q.", schemas.Items
    ),
    Endpoint("/healthz", "health", "Whether the server answers.", schemas.Health, is_open=True),
    Endpoint("/metrics", "metrics", "For Prometheus.", "text/plain"),
    Endpoint("/openapi.json", "openapi", "This description.", "application/json"),
    Endpoint("/", "page", "A page to try the models on.", "text/html", is_open=True),
)


def description(max_k: int, has_token: bool) -> dict[str, Any]:
    bodies: set[type[BaseModel]] = {
        kind for each in ENDPOINTS for kind in (each.reply, each.body) if isinstance(kind, type)
    }
    bodies.add(schemas.Fault)
    kinds = sorted(bodies, key=lambda kind: kind.__name__)
    _, found = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template="#/components/schemas/{model}"
    )
    for kind in (schemas.RecommendRequest, schemas.SimilarRequest):
        found["$defs"][kind.__name__]["properties"]["k"]["maximum"] = max_k
    token = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "sqlrec", "version": __version__},
        "paths": {each.path: _operation(each, has_token) for each in ENDPOINTS},
        "components": {"schemas": found["$defs"], "securitySchemes": token},
    }


def _operation(endpoint: Endpoint, has_token: bool) -> dict[str, Any]:
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    parameters += [{"name": "q", "in": "query", "schema": text}] * (endpoint.name == "items")
    replies = {"200": {"description": "Done.", "content": _content(endpoint.reply)}}
    for status, meaning in () if endpoint.is_open else _FAULTS.items():
        replies[status] = {"description": meaning, "content": _content(schemas.Fault)}
    operation: dict[str, Any] = {
        "summary": endpoint.summary,
        "parameters": parameters,
        "responses": replies,
    }
    if endpoint.body is not None:
        operation["requestBody"] = {"required": True, "content": _content(endpoint.body)}
    if has_token and not endpoint.is_open:
        operation["security"] = [{"token": []}]
    return {"post" if endpoint.body else "get": operation}


def _content(kind: type[BaseModel] | str) -> dict[str, Any]:
    if isinstance(kind, str):
        return {kind: {}}
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{kind.__name__}"}}}
