"""A program's surroundings: its folder, and how its failures reach the user."""

import json
import os
import uuid
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec

from sqlrec_runtime.catalog.loading import load_scorer
from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import emit, has_listener
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.cluster import PLACE_VARIABLE
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ModelStore, StoredModel, open_store

MIRRORS_VARIABLE = "SQLREC_STORE_MIRRORS"

Parameters = ParamSpec("Parameters")


class Job:
    def __init__(self, program: str) -> None:
        self.program = Path(program).absolute()
        self.folder = self.program.parent
        self.place = os.environ.get(PLACE_VARIABLE) or str(self.folder)  # Of its checkpoints
        self.is_in_pod = PLACE_VARIABLE in os.environ
        self.id = os.environ.get("SQLREC_JOB_ID") or uuid.uuid4().hex
        # A live session's folder ends with its statement, so checkpoints would serve nobody.
        self.resumable = os.environ.get("SQLREC_RESUMABLE") != "0"

    def store(self, location: str) -> ModelStore:
        """A cluster without a network has a folder in the place of each remote store."""
        return open_store(
            json.loads(os.environ.get(MIRRORS_VARIABLE, "{}")).get(location, location)
        )

    @property
    def statement(self) -> str:
        file = self.folder / "statement.sql"
        return file.read_bytes().decode() if file.exists() else ""


def open_model(store: str, model: str) -> tuple[StoredModel, Scorer]:
    emit(Started("Loading the model"))
    return open_store(store).load(
        ModelRef.parse(model), lambda stored: (stored, load_scorer(stored))
    )


def task(function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    @wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            try:
                function(*args, **kwargs)
            except MemoryError:
                raise Error(
                    "There is not enough memory for this model. "
                    "Lower model.hidden_units, embedding.dim or the batch size."
                ) from None
        except Error as error:
            if has_listener():
                raise
            raise SystemExit(f"Error: {error}") from None

    return run
