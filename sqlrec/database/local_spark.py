"""Starts, shares and stops spark://local, a Spark on this machine that listens on loopback only.

Its tables are in one folder, whose catalog only one Spark can open. So all sessions share one
Spark, which runs in the process of `spark_host`. They coordinate through files in that folder:

- `users`: each session holds a shared lock on it, which the system frees however the session
  ends. When the last lock is free, the host stops.
- `running`: the host holds a lock on it for as long as it lives.
- `starting`: a lock on it lets only one session start the host.
- `address`: the host writes its URL there once Spark answers.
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

_POLL_SECONDS = 0.05  # The pause between two checks of a lock or a file
_STOP_SECONDS = 30  # The longest that `leave` waits for Spark to stop


class LocalSpark:
    """One session's share in the local Spark."""

    host = (sys.executable, "-P", "-m", "sqlrec.database.spark_host")  # The command that runs Spark

    def __init__(self, folder: Path, url: str) -> None:
        self._folder = folder
        self._settings = dict(parse_qsl(urlsplit(url).query))
        self._users_file: IO[str] | None = None  # Open and locked from `join` until `leave`
        self._process: subprocess.Popen[bytes] | None = None
        if wrong := [name for name in self._settings if not name.startswith("spark.")]:
            raise Error(
                f"spark://local takes Spark's settings, whose names start with spark., and "
                f"{wrong[0]} is none of them."
            )

    def join(
        self,
        before_start: Callable[[], object] = lambda: None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> str:
        """Starts Spark unless it is running, and returns its URL.

        `before_start` is called before Spark is started, and `meanwhile` repeatedly during any
        wait. Either may raise to give up.
        """

        def wait_for(condition: Callable[[], bool]) -> None:
            while not condition():
                meanwhile()
                time.sleep(_POLL_SECONDS)

        self._folder.mkdir(parents=True, exist_ok=True)
        users = self._users_file or (self._folder / "users").open("a")
        self._users_file = users
        wait_for(lambda: _lock(users, fcntl.LOCK_SH))  # A host that is stopping locks all out.
        address = self._folder / "address"
        with (self._folder / "starting").open("a") as starting:
            wait_for(lambda: _lock(starting, fcntl.LOCK_EX))
            if not self._is_running():
                address.unlink(missing_ok=True)
                self._start(before_start)
            wait_for(lambda: address.exists() or not self._is_running())
        if not address.exists():
            raise Error(f"Spark did not start. Its messages are in {self._folder / 'log'}.")
        running = json.loads(address.read_text())
        differing = dict(digests(self._settings).items() - running["settings"].items())
        if differing:
            raise Error(
                f"Another session's spark://local is running without your {min(differing)}. Close "
                "that session, or leave the setting out."
            )
        return running["url"]

    def leave(self) -> None:
        """Gives up this session's share. The last session to leave waits until Spark has stopped."""
        if self._users_file is None:
            return
        self._users_file.close()
        self._users_file = None
        with (self._folder / "users").open("a") as probe:
            # If only a shared lock can be had, other sessions hold theirs. If none can, the host
            # has taken its exclusive lock, and is stopping.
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
                pass_fds=[lock.fileno()],  # The host holds the lock from now on.
                start_new_session=True,  # Ctrl-C is for a statement, not for Spark.
            )


def digests(settings: dict[str, str]) -> dict[str, str]:
    """Hashes each setting's value, so that settings can be compared without storing any secret."""
    return {name: sha256(value.encode()).hexdigest() for name, value in settings.items()}


def _lock(file: IO[str], mode: int) -> bool:
    """Tries to lock a file without waiting, and returns whether that worked."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
