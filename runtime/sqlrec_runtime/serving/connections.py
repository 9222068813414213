"""The server's HTTP protocol: Uvicorn's, with limits on what a connection may send.

Uvicorn itself limits neither the size of headers, nor the time that a request takes to arrive, nor
how many requests are sent ahead of their replies. Without those limits, one client could use up a
worker's memory or connections.
"""

import asyncio
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sqlrec_runtime.serving import replies, schemas

MAX_HEADER_BYTES = 65_536
ARRIVAL_SECONDS = 30.0  # For a whole request, from its first byte
_MAX_PIPELINED = 64  # Requests sent ahead of their replies. With more, the connection is closed.
_PIECE_BYTES = 4096  # How much is parsed between two checks of the limits


class _OneWrite:
    """Wraps a reply's transport, to send the head and the body in one write.

    Uvicorn writes them apart, and each write wakes the client.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._loop.call_soon(self._send)  # In case no body follows
        else:
            self._send(data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._send()
        self._transport.close()

    def _send(self, body: bytes = b"") -> None:
        if self._head is not None and not self._transport.is_closing():
            self._transport.write(self._head + body)
        self._head = None


class LimitedConnection(HttpToolsProtocol):
    """One client's connection. The parser calls the `on_…` methods as a request arrives."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The bytes since the parser last finished the headers, a piece of the body or a request
        self._bytes_since_progress = 0
        self._has_begun = False  # Whether a request has partly arrived
        self._is_in_body = False
        self._awaits_reply = False  # Whether the last request is whole and still unanswered
        self._timer: asyncio.TimerHandle | None = None
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # One read can hold thousands of tiny requests or headers, so it is parsed in pieces.
        for start in range(0, len(data), _PIECE_BYTES):
            if self.transport.is_closing():
                return
            piece = data[start : start + _PIECE_BYTES]
            self._bytes_since_progress += len(piece)
            self._awaits_reply = False
            self._parse(piece)
            if self._bytes_since_progress > MAX_HEADER_BYTES:
                text = f"A request's address and headers have at most {MAX_HEADER_BYTES:,} bytes."
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, text)
            elif len(self.pipeline) > _MAX_PIPELINED:
                self.transport.close()
        if not self._awaits_reply:
            self._start_timer()

    def _parse(self, piece: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserError:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP/1.1.")
        except httptools.HttpParserUpgrade as upgrade:
            self._parse_without_upgrade(rest=piece[upgrade.args[0] :])

    def _parse_without_upgrade(self, rest: bytes) -> None:
        """Parses the request again without its Upgrade header. `rest` is what follows the headers.

        Java's client offers HTTP/2 with each request, and the parser then skips the body.
        """
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(headers) == len(self.headers):
            self._refuse(HTTPStatus.BAD_REQUEST, "This server is no proxy, and takes no CONNECT.")
            return
        request_line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        self._parse(b"".join([request_line, *headers, b"\r\n", rest]))

    def on_message_begin(self) -> None:
        self._has_begun = True
        self._awaits_reply = False
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():  # `_parse_without_upgrade` will parse it again.
            return
        self._bytes_since_progress = 0
        super().on_headers_complete()
        self.cycle.transport = _OneWrite(self.transport, self.loop)  # type: ignore[assignment]
        self._is_in_body = True

    def on_body(self, body: bytes) -> None:
        self._bytes_since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._bytes_since_progress = 0
        self._has_begun = False
        self._is_in_body = False
        # Uvicorn starts its idle timer with a reply, and any later byte cancels it. So if a request
        # was answered before its body came, our timer must go on and close the idle connection.
        self._awaits_reply = not self.cycle.response_complete
        self._stop_timer()
        super().on_message_complete()

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = self.loop.call_later(ARRIVAL_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if not self._has_begun:
            self.transport.close()  # Nothing was asked, as when a browser connects ahead of need.
            return
        text = f"The request did not arrive within {ARRIVAL_SECONDS:g} s."
        self._refuse(HTTPStatus.REQUEST_TIMEOUT, text)

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        """Sends an error, if that is still possible, and closes the connection."""
        if self.transport.is_closing():
            return
        if self._may_reply():
            body = replies.encode(schemas.Fault(error=text))
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.close()

    def _may_reply(self) -> bool:
        """Whether an error can be sent now. It cannot if the client would take it for another reply."""
        if self._is_in_body:
            return not (self.pipeline or self.cycle.response_started)
        return self.cycle is None or self.cycle.response_complete
