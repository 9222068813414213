"""The server's HTTP responses: JSON for a reply, and a status code and a message for each error.

A client sees only the messages that quote its own request. Any other cause, which might name the
store or quote stored data, goes to the server's log.
"""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.live.database import LiveStoreError
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving import bodies, replies, schemas
from sqlrec_runtime.serving.console.routes import CONSOLE
from sqlrec_runtime.serving.handlers import NotLiveError, NotServedError
from sqlrec_runtime.serving.openapi import Endpoint
from sqlrec_runtime.serving.scheduling import Abandoned, OutOfTime
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice

ROUTES_HINT = (
    "A model answers a POST to /v1/models/NAME:predict, :recommend or :similar. "
    "/openapi.json lists all routes."
)


def json_response(
    reply: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(replies.encode(reply), status, headers, "application/json")


def as_http_error(error: Exception, endpoint: Endpoint, settings: ServeSettings) -> HTTPException:
    """Chooses the status code and the message for an error that a handler has raised."""
    if isinstance(error, Abandoned):
        return client_left()
    if isinstance(error, OutOfTime):
        text = (
            f"The request took more than {settings.max_seconds:g} s (--max-seconds). "
            "Ask for less at a time, or try again when the server is less busy."
        )
        return HTTPException(503, text)
    if isinstance(error, bodies.NotJsonError):
        return HTTPException(400, str(error))
    if isinstance(error, NotServedError | NotLiveError):
        return HTTPException(404, str(error))
    if isinstance(error, RequestError):
        return HTTPException(422, str(error))
    if isinstance(error, LiveStoreError):
        text = "The live store has failed, and the server's log says why."
        if endpoint.name == CONSOLE:
            emit(Notice(str(error), warning=True))
        else:  # Events could not be stored, and `live/health.py` has logged why.
            text += " Send the events again."
        return HTTPException(503, text, {"Retry-After": "1"})
    emit(Notice(str(error), warning=True))
    return HTTPException(503, "The model cannot be loaded. The server's log says why.")


def client_left() -> HTTPException:
    """Returns the error for a client that has disconnected. Only the metrics ever see it."""
    return HTTPException(499, "The client has left.")  # nginx uses this status too.


# Starlette calls these three as its exception handlers.


def error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return json_response(schemas.Fault(error=error.detail), error.status_code, error.headers)


def no_route_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    fault = schemas.Fault(error=f"{error.detail}. {ROUTES_HINT}")
    return json_response(fault, error.status_code, error.headers)


def crash_response(request: Request, error: Exception) -> Response:
    return json_response(schemas.Fault(error="The server failed. Its log says why."), status=500)
