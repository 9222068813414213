"""`sqlrec serve` as a user starts it, on loopback."""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from support import SQLREC, wait_until


def without_request_id(reply):
    """All else in a reply is the same for the same request."""
    return {name: value for name, value in reply.items() if name != "request_id"}


class Server:
    def __init__(self, process, log, token):
        self.process, self._log = process, log
        wait_until(lambda: "Serving" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = re.search(r"http://\S+", self.log)[0]
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = self.client()

    def client(self):
        return httpx.Client(base_url=self.url, headers=self.headers, trust_env=False, timeout=60)

    @property
    def log(self):
        return self._log.read_text()

    def post(self, path, **body):
        return self.http.post(f"/v1/models/{path}", json=body)

    def ask(self, path, **body):
        reply = self.post(path, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def send(self, *events):
        return self.http.post("/v1/events", json={"events": events})

    def metric(self, name):
        """The sum of its samples. `name` may go on with some of the labels."""
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    def has_loaded(self, library):
        return f"/{library}/" in Path(f"/proc/{self.process.pid}/maps").read_text()


@contextmanager
def serving(db, *arguments, token=None, address=":memory:", program=SQLREC):
    """By default queries run in an empty database, since a test holds its own open."""
    command = [
        program,
        "serve",
        "--port",
        "0",
        "--models",
        db.models,
        "-d",
        address,
        *arguments,
    ]
    environment = os.environ | ({"SQLREC_SERVE_TOKEN": token} if token else {})
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, token, env=environment, cwd=folder) as server,
    ):
        yield server


@contextmanager
def running(command, token=None, **popen_options):
    """Runs a command that serves, and checks at the end that it logged no traceback."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **popen_options)
        try:
            server = Server(process, Path(log.name), token)
            with server.http:
                yield server
            assert "Traceback" not in server.log, server.log
        finally:
            process.terminate()
            process.wait(60)
