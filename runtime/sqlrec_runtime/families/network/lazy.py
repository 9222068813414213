"""Imports a module that needs TensorFlow only when it is used, since that import takes seconds."""

from importlib import import_module
from typing import Any


def with_tensorflow(module: str) -> Any:
    """Loads TensorFlow quietly, and then imports `module`, which is relative to this package."""
    import_module(f"{__package__}.models.backend").load()
    return import_module(f"{__package__}.{module}")
