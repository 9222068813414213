"""Loads TensorFlow and Keras quietly, and says what the processor can do."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import has_listener

# Keras imports these if it can, for features that we do not use. That takes over a second.
_UNUSED_BY_KERAS = ("sklearn", "scipy", "matplotlib", "IPython")
# These are hidden too, unless SciPy is loaded: it takes any entry in sys.modules for a real module.
_OTHER_BACKENDS = ("jax", "torch")


@cache
def load() -> None:
    """Imports TensorFlow and Keras, once. Call it before importing any module that uses them."""
    if find_spec("tensorflow") is None:
        raise Error(
            "TensorFlow is not installed here. It trains networks, exports SavedModels, and scores "
            "a network that has no graph. Use the full image instead of the one for serving, or "
            "install sqlrec with all its dependencies."
        )
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _native_stderr_dropped(), _garbage_collection_paused(), _unused_libraries_hidden():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")
    if keras.backend.backend() != "tensorflow":
        raise Error(
            f"Keras is already running on {keras.backend.backend()} in this process, and sqlrec "
            "needs TensorFlow. Set KERAS_BACKEND=tensorflow before importing Keras."
        )


def gpus() -> int:
    """Returns how many GPUs this process sees."""
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


@cache
def has_fast_bfloat16() -> bool:
    """Whether the processor has instructions for bfloat16. It is false except on Linux."""
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
        return "avx512_bf16" in flags or "amx_bf16" in flags
    return False


@contextmanager
def _unused_libraries_hidden() -> Iterator[None]:
    """Makes imports of the libraries that Keras does not need fail within the block.

    It does so only in a process of sqlrec's own, which is one with a listener for progress. A
    user's process may want those features of Keras.
    """
    unused = list(_UNUSED_BY_KERAS)
    if "scipy" not in sys.modules:
        unused += _OTHER_BACKENDS
    hidden = [name for name in unused if name not in sys.modules and has_listener()]
    # An entry of None makes the import raise ImportError.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def _native_stderr_dropped() -> Iterator[None]:
    # TensorFlow's C++ logs a few lines before it reads its log level.
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as devnull:
            os.dup2(devnull.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    # The import makes millions of objects and no garbage.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
