"""A program's surroundings: its folder, and how its failures reach the user."""

import os
import uuid
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec

import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import has_listener

Parameters = ParamSpec("Parameters")


class Job:
    def __init__(self, program: str) -> None:
        self.program = Path(program).absolute()
        self.folder = self.program.parent
        self.id = os.environ.get("SQLREC_JOB_ID") or uuid.uuid4().hex
        # A live session's folder ends with its statement, so checkpoints would serve nobody.
        self.resumable = os.environ.get("SQLREC_RESUMABLE") != "0"

    @property
    def statement(self) -> str:
        file = self.folder / "statement.sql"
        return file.read_bytes().decode() if file.exists() else ""


def task(function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    @wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            try:
                function(*args, **kwargs)
            except (MemoryError, tf.errors.ResourceExhaustedError):
                raise Error(
                    "There is not enough memory for this model. "
                    "Lower model.hidden_units, embedding.dim or the batch size."
                ) from None
        except Error as error:
            if has_listener():
                raise
            raise SystemExit(f"Error: {error}") from None

    return run
