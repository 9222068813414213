"""Throwaway S3 and OSS servers, which can be told to fail.

with s3_server() as server:      # or oss_server()
    server.url                   # the store
    server.environment           # the variables that reach it
"""

import http.client
import logging
import os
import re
import subprocess
import tempfile
import threading
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import fake_oss
from servers import program, reserved_port
from support import wait_until

LOOPBACK = "127.0.0.1"


class Server(ThreadingHTTPServer):
    """Passes requests to a back end one at a time, since moto's create-only put is not atomic."""

    request_queue_size = 64

    def __init__(self, host, port, backend, url):
        super().__init__((host, port), _Handler)
        self.backend, self.url, self.environment = backend, url, {}
        self.endpoint = f"http://{host}:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        self.requests, self.faults, self.page_size = [], [], None

    def fail(self, pattern, fault, times=1):
        """Spoil the next requests whose "METHOD /path?query" matches.

        `fault` is a status and an error code; "cut" (close before acting), "lost" (act, then
        close), "half" (send half of the reply's body) or "flip" (change a byte of it).
        """
        self.faults += [(pattern, fault)] * times

    def answer(self, method, target, headers, body):
        path, _, query = target.partition("?")
        line = f"{method} {path.replace('%2F', '/')}?{query}"
        with self.lock:
            self.requests.append(line)
            match = next((each for each in self.faults if re.search(each[0], line)), None)
            fault = match and self.faults.pop(self.faults.index(match))[1]
            if isinstance(fault, tuple):
                return None, fake_oss.refusal(*fault)
            if fault == "cut":
                return fault, None
            return fault, self.backend(method, target, headers, body, self.page_size)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # Tests kill clients.
            return

    def respond(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        fault, headers = "cut", {name.lower(): value for name, value in self.headers.items()}
        if len(body) == length:
            fault, reply = self.server.answer(self.command, self.path, headers, body)
        self.close_connection = fault in ("cut", "lost", "half")
        if fault in ("cut", "lost"):
            return
        status, headers, data = reply
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "flip":
            data = bytes([data[0] ^ 1]) + data[1:]
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == "half" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


@contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def oss_server(host=LOOPBACK, port=0):
    """`host` is an IP address. `server.fake` is the bucket's contents."""
    fake = fake_oss.FakeOss("bucket")
    with _serving(Server(host, port, fake, "oss://bucket/models")) as server:
        server.fake = fake
        server.environment = {
            "OSS_ACCESS_KEY_ID": fake_oss.KEY_ID,
            "OSS_ACCESS_KEY_SECRET": fake_oss.SECRET,
            "OSS_ENDPOINT": server.endpoint,
            "OSS_REGION": fake_oss.REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield server


@contextmanager
def s3_server(host=LOOPBACK, port=0):
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer(LOOPBACK, 0, verbose=False)

    def forward(method, target, headers, body, page_size=None):
        path, _, query = target.partition("?")
        if page_size and "list-type" in query:
            target = f"{path}?{urlencode(dict(parse_qsl(query)) | {'max-keys': page_size})}"
        headers = {name: value for name, value in headers.items() if name not in ("expect", "host")}
        with closing(http.client.HTTPConnection(*moto.get_host_and_port())) as connection:
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            hop = ("connection", "content-length", "transfer-encoding")
            kept = {name: value for name, value in reply.getheaders() if name.lower() not in hop}
            return reply.status, kept, reply.read()

    moto.start()
    try:
        bucket = f"bucket-{uuid.uuid4().hex[:8]}"  # All of a process's moto servers share buckets.
        assert forward("PUT", f"/{bucket}", {}, b"")[0] == 200
        with _serving(Server(host, port, forward, f"s3://{bucket}/models")) as server:
            server.environment = _s3_environment(server.endpoint)
            yield server
    finally:
        moto.stop()


class Minio:
    url = "s3://bucket/models"

    def __init__(self, port):
        self.environment = _s3_environment(f"http://{LOOPBACK}:{port}")

    def reset(self):
        """It cannot be told to fail, so there is nothing to forget."""


@contextmanager
def minio_server():
    def is_ready():
        with suppress(OSError), closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    binary, port = program("minio"), reserved_port()
    settings = {"MINIO_ROOT_USER": "dummy-s3-key-id", "MINIO_ROOT_PASSWORD": "dummy-s3-secret"}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data/bucket").mkdir(parents=True)
        command = [binary, "server", "--quiet", "--address", f"{LOOPBACK}:{port}", "data"]
        with subprocess.Popen(command, cwd=folder, env=settings | {"HOME": folder}) as process:
            try:
                wait_until(is_ready)
                yield Minio(port)
            finally:
                process.kill()


def _s3_environment(endpoint):
    return {
        "AWS_ACCESS_KEY_ID": "dummy-s3-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-s3-secret",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
