"""A small HTTP server on loopback: a proxy that makes faults, or a mock."""

import contextlib
import http.client
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from harness.server import HOST


@dataclass
class Request:
    method: str
    path: str
    """With its query, as sent."""
    headers: Message
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    cut: bool = False
    """Closes the connection halfway through the body, or before the reply if it has no body."""


class HttpMock:
    """Answers with `answer`, which a test may replace at any time, and keeps the `requests`."""

    def __init__(self, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None) -> None:
        self.answer = answer
        self.requests: list[Request] = []
        self._server = ThreadingHTTPServer((HOST, 0), lambda *given: _Handler(self, *given), False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FaultProxy(HttpMock):
    """Passes requests unchanged to the host of `target`, so signatures hold. An `answer` may `forward`."""

    def __init__(self, target: str, tls: ssl.SSLContext | None = None) -> None:
        self._target = urlsplit(target).netloc
        super().__init__(self.forward, tls)

    def forward(self, request: Request) -> Reply:
        with contextlib.closing(http.client.HTTPConnection(self._target, timeout=120)) as connection:
            connection.request(request.method, request.path, request.body, dict(request.headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(), dict(reply.headers))

    def down(self) -> None:
        """An outage: every connection is closed without an answer."""
        self.answer = lambda _: Reply(0, cut=True)

    def up(self) -> None:
        """Ends every fault."""
        self.answer = self.forward

    def fail(self, status: int, when: Callable[[Request], bool] = lambda _: True, body: bytes = b"") -> None:
        """Answers the chosen requests with `status`, in the service's place."""
        self.answer = lambda request: Reply(status, body) if when(request) else self.forward(request)

    def cut(self, when: Callable[[Request], bool] = lambda _: True) -> None:
        """The service carries out the chosen requests, but its reply is cut short."""

        def answer(request: Request) -> Reply:
            reply = self.forward(request)
            reply.cut = when(request)
            return reply

        self.answer = answer


class PathProxy(FaultProxy):
    """Has the whole of `target` below `path`, and nothing elsewhere."""

    def __init__(self, target: str, path: str, tls: ssl.SSLContext | None = None) -> None:
        self._path = path
        self._scheme = "https" if tls else "http"
        super().__init__(target, tls)
        self.url += path

    def forward(self, request: Request) -> Reply:
        if not request.path.startswith(f"{self._path}/"):
            return Reply(404)
        request.headers["X-Forwarded-Proto"] = self._scheme
        return super().forward(replace(request, path=request.path.removeprefix(self._path)))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, mock: HttpMock, *given: Any) -> None:
        self.mock = mock
        # Either side may go away at any moment, which the other sees as a closed connection.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().__init__(*given)

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            raise ConnectionResetError
        self.mock.requests.append(request)
        reply = self.mock.answer(request)
        if reply.body or not reply.cut:
            self.send_response_only(reply.status)
            headers = {name.lower(): value for name, value in reply.headers.items()}
            if self.command != "HEAD" or "content-length" not in headers:
                headers["content-length"] = str(len(reply.body))
            for name in headers.keys() - {"connection", "transfer-encoding"}:
                self.send_header(name, headers[name])
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body[: len(reply.body) // 2] if reply.cut else reply.body)
        if reply.cut:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
