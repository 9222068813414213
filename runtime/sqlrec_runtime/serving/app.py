"""HTTP: routes, the token, limits and status codes."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import THREADS
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving.handlers import Handlers, Reply, Unsuited
from sqlrec_runtime.serving.metrics import Metrics
from sqlrec_runtime.serving.openapi import ENDPOINTS, Endpoint, description
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.store.store import MissingModelError

_BODY_SECONDS = 30
_QUICK_BYTES = 4096  # A few rows are scored in less time than it takes to hand them to a thread.
_ROUTES = (
    "A model answers a POST to /v1/models/NAME:predict, :recommend or :similar. "
    "/openapi.json lists all routes."
)


def application(settings: ServeSettings, registry: Registry, metrics: Metrics) -> Starlette:
    server = _Server(settings, registry, metrics)
    routes = [
        Route(each.path, partial(server.answer, each), methods=["POST" if each.body else "GET"])
        for each in ENDPOINTS
    ]
    app = Starlette(
        routes=routes,
        exception_handlers={404: _no_route, 405: _no_route, HTTPException: _refusal, 500: _failure},
    )
    app.router.redirect_slashes = False
    return app


class _Server:
    def __init__(self, settings: ServeSettings, registry: Registry, metrics: Metrics) -> None:
        self._settings, self._registry, self._metrics = settings, registry, metrics
        self._handlers, self._waiting = Handlers(registry, settings), 0
        # Apart, so that a slow store holds up no model that is loaded
        self._scoring, self._reading = ThreadPoolExecutor(THREADS), ThreadPoolExecutor(4)
        self._fixed: dict[str, Callable[[], Response]] = {
            "health": lambda: _json({"status": "ok"}),
            "metrics": lambda: Response(metrics.text(), media_type="text/plain; version=0.0.4"),
            "openapi": lambda: _json(description(settings.max_k, settings.token is not None)),
            "page": _page,
        }

    async def answer(self, endpoint: Endpoint, request: Request) -> Response:
        if not endpoint.is_open:
            self._require_token(request)
        if endpoint.name in self._fixed:
            return self._fixed[endpoint.name]()
        started, status, reply = time.perf_counter(), 500, {}
        self._waiting += 1
        try:
            if self._waiting > self._settings.max_queue:
                raise HTTPException(503, "The server is busy. Try again.", {"Retry-After": "1"})
            reply, status = await self._reply(endpoint, request), 200
            return _json(reply)
        except (HTTPException, Error, OSError, ClientDisconnect) as error:
            status = (refusal := self._as_refusal(error)).status_code
            return _refusal(request, refusal)
        finally:
            self._waiting -= 1
            # A name that a client made up must not become a label.
            ref = getattr(request.state, "ref", None)
            name = ref.name if ref and self._registry.held(ref) else ""
            seconds = time.perf_counter() - started
            self._metrics.replied(endpoint.name, name, reply.get("version", 0), status, seconds)

    async def _reply(self, endpoint: Endpoint, request: Request) -> Reply:
        work, held, size = getattr(self._handlers, endpoint.name), None, 0
        if names := request.path_params:
            if endpoint.body is None and ":" in names["model"]:
                raise HTTPException(405, _ROUTES, {"Allow": "POST"})
            ref = request.state.ref = self._registry.reference("@".join(names.values()))
            work, held = partial(work, ref), self._registry.held(ref)
        if endpoint.body is not None:
            size = len(data := await self._body(request))
            work = partial(_with_body, work, endpoint.body, data)
        elif endpoint.name == "items":
            work = partial(work, request.query_params.get("q", ""))
        if held and endpoint.name == "predict" and size <= _QUICK_BYTES:
            return work()
        pool = self._scoring if held and endpoint.body else self._reading
        return await asyncio.get_running_loop().run_in_executor(pool, work)

    async def _body(self, request: Request) -> bytearray:
        limit, data = self._settings.max_bytes, bytearray()
        if int(request.headers.get("content-length", 0)) <= limit:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    data += piece
                    if len(data) > limit:
                        break
                else:
                    return data
        raise HTTPException(413, f"A request has at most {limit:,} bytes here. Send fewer rows.")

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

    def _as_refusal(self, error: Exception) -> HTTPException:
        if isinstance(error, HTTPException):
            return error
        if isinstance(error, TimeoutError | ClientDisconnect):
            return HTTPException(408, "The request's body did not arrive.")
        if isinstance(error, Unsuited):
            return HTTPException(422, str(error))
        if isinstance(error, MissingModelError):  # A client need not know where the store is.
            return HTTPException(
                404,
                re.sub(r" in .*?\. (?=[A-Z])", ". ", str(error), count=1).replace(
                    "SHOW MODELS", "/v1/models"
                ),
            )
        emit(Notice(str(error), warning=True))
        return HTTPException(
            503, "The model cannot be read from its store. The server's log says why."
        )


def _with_body(work: Callable[[Any], Reply], kind: Any, data: bytearray) -> Reply:
    try:
        body = kind.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        if fault["type"] == "json_invalid":
            raise HTTPException(400, f"{fault['msg']}.") from None
        place = ".".join(str(each)[:60] for each in fault["loc"][:3] if each != "str") or "The body"
        raise Unsuited(f"{place}: {fault['msg']}. /openapi.json has the fields.") from None
    return work(body)


def _json(reply: Any, status: int = 200, headers: Any = None) -> Response:
    data = to_json(reply, inf_nan_mode="null", bytes_mode="hex", fallback=str)
    return Response(data, status, headers, "application/json")


def _refusal(request: Request, error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)


def _no_route(request: Request, error: Any) -> Response:
    return _json({"error": f"{error.detail}. {_ROUTES}"}, error.status_code, error.headers)


def _failure(request: Request, error: Exception) -> Response:
    return _json({"error": "The server failed. Its log says why."}, 500)


def _page() -> Response:
    """One document, whose policy lets it run its own script and reach this server alone."""
    folder = files(__package__) / "page"
    html = (folder / "index.html").read_text("utf-8")
    policy = "default-src 'none'; connect-src 'self'"
    for tag, file in (("style", "page.css"), ("script", "page.js")):
        text = (folder / file).read_text("utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        policy += f"; {tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    policy += "; img-src data:; frame-ancestors 'none'; form-action 'none'"
    return Response(html, headers={"Content-Security-Policy": policy}, media_type="text/html")
