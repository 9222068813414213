"""The table of the routes that the console's page calls, each with its handler and its body's type.

They may change in any release, so /openapi.json leaves them out.
"""

from collections.abc import Callable

from msgspec import Struct

from sqlrec_runtime.serving import handlers, schemas
from sqlrec_runtime.serving.console import exploring, questions, server, users, versions
from sqlrec_runtime.serving.openapi import Endpoint

CONSOLE = "console"  # The name of all these endpoints
FILES_PATH = "/console/page/{name:path}"

# A handler, and the type of its body
_Route = tuple[Callable[[handlers.Call], Struct], type[Struct]]
_SERVER_ROUTES: dict[str, _Route] = {
    "server": (server.server, questions.Nothing),
    "health": (server.health, questions.OfPeriod),
    "traffic": (server.traffic, questions.OfPeriod),
    "experiment": (server.experiment_results, questions.OfExperiment),
}
_MODEL_ROUTES: dict[str, _Route] = {
    "versions": (versions.versions, questions.Nothing),
    "details": (versions.details, questions.Nothing),
    "predict": (handlers.predict, schemas.PredictRequest),
    "abilities": (exploring.abilities, questions.Nothing),
    "recommend": (exploring.recommend, schemas.RecommendRequest),
    "similar": (exploring.similar, schemas.SimilarRequest),
    "items": (exploring.find_items, questions.Search),
    "cards": (exploring.cards, questions.OfKeys),
    "users": (users.find_users, questions.Search),
    "random-user": (users.random_user, questions.Nothing),
    "history": (users.history, questions.OfUser),
}
_ROUTES = {
    **{f"/console/{name}": route for name, route in _SERVER_ROUTES.items()},
    **{f"/console/models/{{model}}/{name}": route for name, route in _MODEL_ROUTES.items()},
}

# All are POSTs, so that no user's id reaches a proxy's log and a browser always names the origin.
CONSOLE_ENDPOINTS = tuple(
    Endpoint(path, CONSOLE, "", "application/json", handler, body)
    for path, (handler, body) in _ROUTES.items()
)
