"""Paths as users type them."""

import os
from pathlib import Path


def full_path(text: str | Path) -> Path:
    """As in a shell, a ~ that names no user stays as it is. Path.expanduser would raise."""
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111
