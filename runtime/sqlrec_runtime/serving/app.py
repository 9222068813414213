"""The HTTP application of one worker of `sqlrec serve`: its routes, access checks and limits.

`openapi.py` lists the endpoints, each with its handler. This module checks the caller, reads the
body, and runs the handler. A handler usually runs on a thread, where it takes turns with other
requests (`scheduling.py`). A short list with no options runs on the event loop itself, as long as
that model's lists have been quick.

The console is the web page at /. The hub holds the metrics that all workers share.
"""

import asyncio
import hmac
import math
import time
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sqlrec_runtime.errors import Error
from sqlrec_runtime.live.live import Live
from sqlrec_runtime.memory import return_free_memory
from sqlrec_runtime.serving import bodies, schemas
from sqlrec_runtime.serving.console.files import page, page_file
from sqlrec_runtime.serving.console.routes import CONSOLE, CONSOLE_ENDPOINTS, FILES_PATH
from sqlrec_runtime.serving.experiments import ExperimentFollower
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.hub import Hub, MetricsQuestion
from sqlrec_runtime.serving.metrics import Replied
from sqlrec_runtime.serving.openapi import ENDPOINTS, Endpoint, description
from sqlrec_runtime.serving.origins import is_known_host, is_known_origin
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.responses import (
    ROUTES_HINT,
    as_http_error,
    client_left,
    crash_response,
    error_response,
    json_response,
    no_route_response,
)
from sqlrec_runtime.serving.scheduling import (
    Dropped,
    InlineTurn,
    Lanes,
    NeedsThread,
    QuickRoutes,
    Turn,
)
from sqlrec_runtime.serving.settings import ServeSettings

_LARGE_BYTES = 262_144  # A larger body waits in the slow lane before it is parsed.
_MAX_QUOTED_CHARACTERS = 260  # Of a header that an error repeats

# The limits of a plain list, which may be made on the event loop
_PLAIN_BYTES = 1024  # Of the request's body
_PLAIN_LENGTH = 100  # The largest k
_PLAIN_FIELDS = {"user", "item", "history", "recent", "exclude", "k", "columns"}


def application(
    settings: ServeSettings,
    registry: Registry,
    experiments: ExperimentFollower,
    hub: Hub,
    live: Live | None,
) -> Starlette:
    """Builds the ASGI application. `live` is None unless the server was started with --live."""
    server = _Server(settings, registry, experiments, hub, live)
    endpoints = list(ENDPOINTS)
    if settings.has_console:
        endpoints += CONSOLE_ENDPOINTS
    routes = []
    for endpoint in endpoints:
        method = "POST" if endpoint.body else "GET"
        routes.append(Route(endpoint.path, partial(server.respond, endpoint), methods=[method]))
    if settings.has_console:
        routes.append(Route(FILES_PATH, _page_file))
    app = Starlette(
        routes=routes,
        exception_handlers={
            404: no_route_response,
            405: no_route_response,
            HTTPException: error_response,
            500: crash_response,
        },
    )
    app.router.redirect_slashes = False
    if settings.origins:
        app.add_middleware(
            _CorsOutsideTheConsole,
            allow_origins=sorted(settings.origins),
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
        )
    return app


class _CorsOutsideTheConsole(CORSMiddleware):
    """Gives the sites of --allow-origin access to every route but the console's.

    A site that may ask for lists must not be able to read the users' histories.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("/console/"):
            await self.app(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


class _Server:
    def __init__(
        self,
        settings: ServeSettings,
        registry: Registry,
        experiments: ExperimentFollower,
        hub: Hub,
        live: Live | None,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._experiments = experiments
        self._hub = hub
        self._live = live
        # The count of unanswered requests in each queue, which --max-queue limits. Events have a
        # queue of their own, so that lists pass them while the live store hangs. The console has
        # its own too, so that it never takes a list's place.
        self._open_requests = {"events": 0, CONSOLE: 0, "others": 0}
        self._lanes = Lanes()
        self._quick_routes = QuickRoutes()
        self._threads = ThreadPoolExecutor(settings.max_queue * len(self._open_requests))

    async def respond(self, endpoint: Endpoint, request: Request) -> Response:
        """Checks the caller and answers the request. /healthz answers any caller."""
        if endpoint.name == "health":
            return json_response(schemas.Health(status="ok"))
        self._require_known_caller(request)
        if not endpoint.is_open:
            self._require_token(request)
        if endpoint.name == "page":
            if not self._settings.has_console:
                raise HTTPException(404, "This server was started with --no-console")
            return page(shows_images=self._settings.image_column is not None)
        if endpoint.name == "openapi":
            return json_response(
                description(self._settings.max_k, self._settings.token is not None)
            )
        if endpoint.name == "metrics":
            text = await asyncio.to_thread(self._hub.ask, MetricsQuestion())
            return Response(text, media_type="text/plain; version=0.0.4")
        return await self._respond_with_handler(endpoint, request)

    async def _respond_with_handler(self, endpoint: Endpoint, request: Request) -> Response:
        """Answers an endpoint that has a handler, and records the reply in the metrics."""
        started = time.perf_counter()
        model_name = "@".join(request.path_params.values())  # Such as home or home@3
        status = 500
        version = 0
        self._open_requests[_queue_of(endpoint)] += 1
        try:
            outcome = await self._outcome(endpoint, request, model_name)
            if isinstance(outcome, HTTPException):
                response = error_response(request, outcome)
            else:
                response = json_response(outcome)
                version = getattr(outcome, "version", 0)
            status = response.status_code
            return response
        finally:
            self._open_requests[_queue_of(endpoint)] -= 1
            if endpoint.name != CONSOLE:  # Watching the figures must not change them.
                seconds = time.perf_counter() - started
                label = self._metrics_label(model_name)
                self._hub.record(Replied(endpoint.name, label, version, status, seconds))

    async def _outcome(
        self, endpoint: Endpoint, request: Request, model_name: str
    ) -> Struct | HTTPException:
        """Reads the body and runs the handler, on the event loop or a thread. Errors are returned."""
        if self._open_requests[_queue_of(endpoint)] > self._settings.max_queue:
            return HTTPException(503, "The server is busy. Try again.", {"Retry-After": "1"})
        if endpoint.body is None and ":" in model_name:  # Such as GET /v1/models/home:predict
            return HTTPException(405, ROUTES_HINT, {"Allow": "POST"})
        try:
            data = await _read_body(request, self._settings.max_bytes)
        except ClientDisconnect:
            return client_left()
        if data is None:
            text = (
                f"A request has at most {self._settings.max_bytes:,} bytes here. Send fewer rows."
            )
            return HTTPException(413, text)
        search_text = request.query_params.get("q", "") if endpoint.body is None else ""
        call = Call(
            self._registry,
            self._experiments,
            self._settings,
            self._live,
            self._hub,
            InlineTurn(),
            model_name,
            search_text,
        )
        # Only a plain list may run on the event loop, so any other request has None as its route.
        route = (endpoint.name, model_name) if _is_plain_list(endpoint, data) else None
        if route in self._quick_routes:
            try:
                return self._run_timed(route, endpoint, call, data)
            except NeedsThread:  # The work starts again below, on a thread.
                self._quick_routes.note(route, math.inf)
        turn = call.turn = Turn(self._lanes, self._settings.max_seconds)
        # After the body, the only message that can come is that the client has left.
        departure = asyncio.ensure_future(request.receive())
        departure.add_done_callback(lambda _: turn.abandon())
        try:
            work = partial(self._run_timed, route, endpoint, call, data)
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            departure.cancel()

    def _run_timed(
        self, route: Hashable | None, endpoint: Endpoint, call: Call, data: bytearray
    ) -> Struct | HTTPException:
        """Runs the handler. For a plain list, it also notes whether `route` is quick."""
        # On a thread, elapsed time would count the other threads' turns too, so CPU time is taken.
        clock = time.thread_time if isinstance(call.turn, Turn) else time.monotonic
        started = clock()
        outcome = _run_handler(endpoint, call, data)
        if route is not None and not isinstance(outcome, HTTPException):
            seconds = math.inf if call.turn.has_waited else clock() - started
            self._quick_routes.note(route, seconds)
        return outcome

    def _metrics_label(self, model_name: str) -> str:
        """Returns the model's name for the metrics, or an empty text unless the model is loaded.

        Otherwise a client could create any number of labels by making names up.
        """
        if model_name:
            with suppress(Error):
                ref = self._registry.reference(model_name)
                if self._registry.get_if_loaded(ref):
                    return ref.name
        return ""

    def _require_known_caller(self, request: Request) -> None:
        """Refuses a request whose Host or Origin shows that another site's page sent it.

        With a token, the origin is not checked, since other pages cannot know the token.
        """
        settings = self._settings
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if host and settings.hosts is not None and not is_known_host(host, settings.hosts):
            name = host[:_MAX_QUOTED_CHARACTERS]
            text = f"This server does not answer as {name}. Start it with --allow-host NAME."
            raise HTTPException(403, text)
        if origin is None or settings.token is not None:
            return
        if not is_known_origin(origin, host, settings.origins):
            site = origin[:_MAX_QUOTED_CHARACTERS]
            text = f"A page of {site} may not call this server. --allow-origin URL allows it."
            raise HTTPException(403, text)

    def _require_token(self, request: Request) -> None:
        if self._settings.token is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(
            token.strip().encode("latin-1"), self._settings.token.encode()
        )
        if scheme.lower() != "bearer" or not is_right:
            text = "This server needs its token: send the header Authorization: Bearer <token>."
            raise HTTPException(401, text, {"WWW-Authenticate": "Bearer"})


def _queue_of(endpoint: Endpoint) -> str:
    return endpoint.name if endpoint.name in ("events", CONSOLE) else "others"


def _is_plain_list(endpoint: Endpoint, data: bytearray) -> bool:
    """Whether the request asks for a short list with no options, context, ranker or items of its own."""
    if endpoint.name not in ("recommend", "similar") or len(data) > _PLAIN_BYTES:
        return False
    try:
        body = msgspec.json.decode(data)
    except (ValueError, RecursionError):  # Decoding it in full will name the fault.
        return False
    if not isinstance(body, dict) or not body.keys() <= _PLAIN_FIELDS:
        return False
    k = body.get("k", 0)
    return isinstance(k, int) and k <= _PLAIN_LENGTH


async def _read_body(request: Request, limit: int) -> bytearray | None:
    """Reads the request's body. Returns None if it has more than `limit` bytes."""
    # HTTP allows any number of leading zeros, and int() refuses thousands of digits.
    stated_bytes = int(request.headers.get("content-length", "").lstrip("0") or 0)
    if stated_bytes > limit:
        return None
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > limit:
            return None
    return data


def _run_handler(endpoint: Endpoint, call: Call, data: bytearray) -> Struct | HTTPException:
    """Decodes the body and runs the handler, within the request's turn. An error is returned."""

    def handle() -> Struct:
        assert endpoint.handler is not None
        if endpoint.body is not None:
            call.body = bodies.decode(data, endpoint.body)
        return endpoint.handler(call)

    outcome: Struct | HTTPException
    try:
        outcome = call.turn.run(handle, is_large=len(data) > _LARGE_BYTES)
    except NeedsThread:
        raise
    except (Error, OSError, Dropped) as error:
        # The error is not raised again, since its traceback would keep the request's memory alive.
        outcome = as_http_error(error, endpoint, call.settings)
    call.body = None
    if call.turn.was_slow:
        return_free_memory()
    return outcome


async def _page_file(request: Request) -> Response:
    """Serves a script or a style of the console. These hold no data, so they need no token."""
    response = page_file(request.path_params["name"])
    if response is None:
        raise HTTPException(404)
    return response
