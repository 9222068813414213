"""What every throwaway server needs: its program and a port."""

import os
import socket
from pathlib import Path

import pytest

_PROGRAMS = Path(__file__).parents[1] / "build/servers/bin"
_reservations = []


class NotInstalledError(Exception):
    pass


def unavailable(message):
    """Skips the test. In CI, nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def served(start):
    """For a fixture."""
    try:
        with start() as server:
            yield server
    except NotInstalledError as error:
        unavailable(str(error))


def program(name):
    """From the folder in SQLREC_TEST_PROGRAMS, where .ci/run installs conda-forge's programs."""
    path = Path(os.environ.get("SQLREC_TEST_PROGRAMS", _PROGRAMS), name).absolute()
    if not path.is_file():
        raise NotInstalledError(f"SQLREC_TEST_PROGRAMS names no folder with {name}")
    return path


def reserved_port():
    """It refuses connections until a server that is told its number listens on it.

    It stays bound, so the kernel gives it to nobody else while that server starts.
    """
    _reservations.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]
