"""Imports a module that needs TensorFlow, once something asks for it."""

from importlib import import_module
from typing import Any


def with_tensorflow(module: str) -> Any:
    """`module` is relative to this package. TensorFlow is loaded first, and quietly."""
    import_module(f"{__package__}.models.backend").load()
    return import_module(f"{__package__}.{module}")
