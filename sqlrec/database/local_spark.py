"""spark://local: a Spark on loopback, which runs for as long as any session uses it.

Its tables are in one folder, whose catalog only one Spark can open, so sessions share that Spark.
Each holds a lock on the file `users`. The system frees it however the session ends, and when
the last is free, `spark_host` stops. That holds a lock on `running` for as long as it lives, and
writes `address` once Spark answers. A lock on `starting` lets only one session start it.
"""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import IO
from urllib.parse import parse_qsl, urlsplit

from sqlrec_runtime.errors import Error

_POLL_SECONDS = 0.05
_STOP_SECONDS = 30


class LocalSpark:
    host = (sys.executable, "-P", "-m", "sqlrec.database.spark_host")  # The command that runs Spark

    def __init__(self, folder: Path, url: str) -> None:
        self._folder = folder
        self._settings = dict(parse_qsl(urlsplit(url).query))
        self._use: IO[str] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        if wrong := [name for name in self._settings if not name.startswith("spark.")]:
            raise Error(f"spark://local takes Spark's settings, and {wrong[0]} is none of them.")

    def join(
        self,
        before_start: Callable[[], object] = lambda: None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> str:
        """Starts Spark unless it runs, and returns its address. Both callbacks may raise."""

        def wait_for(condition: Callable[[], bool]) -> None:
            while not condition():
                meanwhile()
                time.sleep(_POLL_SECONDS)

        self._folder.mkdir(parents=True, exist_ok=True)
        self._use = use = self._use or (self._folder / "users").open("a")
        wait_for(lambda: _lock(use, fcntl.LOCK_SH))  # A Spark that is stopping holds it.
        address = self._folder / "address"
        with (self._folder / "starting").open("a") as turn:
            wait_for(lambda: _lock(turn, fcntl.LOCK_EX))
            if not self._is_running():
                address.unlink(missing_ok=True)
                self._start(before_start)
            wait_for(lambda: address.exists() or not self._is_running())
        if not address.exists():
            raise Error(f"Spark did not start. Its messages are in {self._folder / 'log'}.")
        found = json.loads(address.read_text())
        if other := dict(digests(self._settings).items() - found["settings"].items()):
            raise Error(
                f"Another session's spark://local is running without your {min(other)}. Close that "
                "session, or leave the setting out."
            )
        return found["url"]

    def leave(self) -> None:
        """The last to leave waits until Spark has stopped."""
        if self._use is None:
            return
        self._use.close()
        self._use = None
        with (self._folder / "users").open("a") as probe:
            is_used = not _lock(probe, fcntl.LOCK_EX) and _lock(probe, fcntl.LOCK_SH)
        deadline = time.monotonic() + _STOP_SECONDS
        while not is_used and (self._folder / "address").exists() and self._is_running():
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        if self._process is not None:
            self._process.poll()

    def _is_running(self) -> bool:
        with (self._folder / "running").open("a") as probe:
            return not _lock(probe, fcntl.LOCK_SH)

    def _start(self, before_start: Callable[[], object]) -> None:
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise Error("spark://local needs Java 17 or later. Install it, or set JAVA_HOME.")
        before_start()
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("SPARK_REMOTE", "SPARK_API_MODE", "SPARK_CONNECT_MODE_ENABLED")
        }
        environment |= {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
            # Other users of this machine can reach loopback too.
            "SPARK_CONNECT_AUTHENTICATE_TOKEN": secrets.token_hex(),
            "SQLREC_SPARK_SETTINGS": json.dumps(self._settings),
        }
        with (self._folder / "running").open("a") as lock, (self._folder / "log").open("w") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._process = subprocess.Popen(
                [*self.host, str(self._folder)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],  # It holds the lock from now on.
                start_new_session=True,  # Ctrl-C is for a statement, not for Spark.
            )


def digests(settings: dict[str, str]) -> dict[str, str]:
    """Enough to compare settings, of which some are secrets."""
    return {name: sha256(value.encode()).hexdigest() for name, value in settings.items()}


def _lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
