"""Scratch folders for work in progress, which are removed after use.

A folder is locked while it is in use, so a later process can clear one that a killed process left.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlrec_runtime.errors import Error

# A younger folder is never cleared, since its maker may be just about to lock it.
_GRACE_SECONDS = 60
_FULL = ("No space left on device", "Disk quota exceeded")
# A file's path in an error's message
_QUOTED_PATH = re.compile(r"""(?<=\s)["']([^"']*/[^"']*)["']""")


@contextmanager
def scratch_folder(jobs: Path | None = None) -> Iterator[Path]:
    """Yields a new folder under `jobs` if that can be written, or else in the temporary directory.

    An error of a full disk within the block is reworded to say where to free space.
    """
    parent = Path(tempfile.gettempdir())
    prefix = "sqlrec-scratch-"
    setting = "TMPDIR"
    if jobs is not None:
        with suppress(OSError):
            (jobs / ".scratch").mkdir(parents=True, exist_ok=True)
            if os.access(jobs / ".scratch", os.W_OK):
                parent = jobs / ".scratch"
                prefix = ""
                setting = "SQLREC_HOME"
    try:
        with locked_scratch_folder(parent, prefix) as folder:
            yield folder
    except Exception as error:
        # Libraries and the worker report a full disk in many ways. sqlrec's own messages, which
        # have one of these two phrases, already say where it is.
        text = str(error)
        if not says_disk_is_full(text) or text.startswith("Cannot write") or "The disk " in text:
            raise
        complaint = next(filter(says_disk_is_full, reversed(text.splitlines())))
        files = [Path(name).resolve() for name in _QUOTED_PATH.findall(complaint)]
        if files and not files[-1].is_relative_to(parent.resolve()):
            raise Error(
                f"The disk that holds {files[-1]} is full. Free space there. ({complaint[:300]})"
            ) from None
        raise Error(
            f"The disk is full. sqlrec's scratch files are in {parent}: free space there, or set "
            f"{setting} to another folder. ({complaint[:300]})"
        ) from None


def says_disk_is_full(message: str) -> bool:
    return any(sign in message for sign in _FULL)


@contextmanager
def locked_scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yields a new, locked folder, after clearing the unlocked ones that have the same prefix.

    The system frees the lock of a killed process, so its folder counts as unlocked.
    """
    for leftover in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _GRACE_SECONDS:
                with _locked(leftover):
                    shutil.rmtree(leftover)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        with _locked(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
