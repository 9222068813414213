"""Paths as users type them."""

import os
from pathlib import Path


def full_path(text: str | Path) -> Path:
    """Returns the absolute path, with a leading ~ expanded.

    As in a shell, a ~ that names no user stays as it is, where Path.expanduser would raise.
    """
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111
