"""Runs a command, and ends every process that it started once it ends, or once stdin closes.

    python reaper.py COMMAND [ARGUMENT…]

TO RUN starts a user's program through this. The worker (the process that runs the statement) is
stopped by SIGKILL, so it could not clean up itself, but its death closes this process's stdin. Only
the standard library is used. Processes that leave the command's group are found only on Linux.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_SET_CHILD_SUBREAPER = 36  # Linux's PR_SET_CHILD_SUBREAPER
_CANNOT_START = 126  # The exit code that shells use for it


def main() -> None:
    if sys.platform == "linux":  # Orphans then become our children, even from another session.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        program = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"It could not be started: {error.strerror}.")
        sys.exit(_CANNOT_START)
    threading.Thread(target=_kill_when_abandoned, args=(program.pid,), daemon=True).start()
    code = program.wait()
    _kill_group(program.pid)
    while orphans := _children():
        for orphan in orphans:
            with suppress(PermissionError):  # It has become another user's.
                os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    # As in a shell, death by signal n becomes the exit code 128 + n.
    sys.exit(code if code >= 0 else 128 - code)


def _kill_when_abandoned(group: int) -> None:
    os.read(0, 1)  # Nothing is ever written to stdin, so this returns when it closes.
    _kill_group(group)


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _children() -> list[int]:
    with suppress(FileNotFoundError):
        return list(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    return []


if __name__ == "__main__":
    main()
