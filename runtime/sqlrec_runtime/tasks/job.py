"""What all tasks share: the job's folder and settings, and how an error reaches the user.

A *task* is the function that a statement's generated program calls. A *job* is one run of such a
program, in a folder that holds the program and its input.
"""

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
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.store.stored import StoredModel

MIRRORS_VARIABLE = "SQLREC_STORE_MIRRORS"  # JSON that maps a remote store's URL to a local folder

Parameters = ParamSpec("Parameters")


class Job:
    """The surroundings of the generated program whose path is `program`."""

    def __init__(self, program: str) -> None:
        self.program = Path(program).absolute()
        self.folder = self.program.parent
        # The folder or bucket that holds the job's checkpoints
        self.place = os.environ.get(PLACE_VARIABLE) or str(self.folder)
        self.is_in_pod = PLACE_VARIABLE in os.environ  # Whether it runs on Kubernetes or PAI
        self.id = os.environ.get("SQLREC_JOB_ID") or uuid.uuid4().hex
        # Whether to write checkpoints. A session turns that off for a statement that it waits for,
        # since it removes the folder afterwards.
        self.resumable = os.environ.get("SQLREC_RESUMABLE") != "0"

    def store(self, location: str) -> ModelStore:
        """Opens a model store, or the folder that stands in for it in a cluster without a network."""
        mirrors = json.loads(os.environ.get(MIRRORS_VARIABLE, "{}"))
        return open_store(mirrors.get(location, location))

    @property
    def statement(self) -> str:
        """The SQL that the program was generated from, or "" if its file is missing."""
        file = self.folder / "statement.sql"
        return file.read_bytes().decode() if file.exists() else ""


def open_model(store: str, model: str) -> tuple[StoredModel, Scorer]:
    """Opens a stored version, and loads its scorer of rows."""
    emit(Started("Loading the model"))
    return open_store(store).load(
        ModelRef.parse(model), lambda stored: (stored, load_scorer(stored))
    )


def task(function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Decorates a task, so that a user's error ends it with a plain message.

    Under a session, which listens for updates, the Error is passed on. A program that was started
    by hand exits with the message and no traceback.
    """

    @wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            try:
                function(*args, **kwargs)
            except MemoryError:
                raise Error(
                    "There is not enough memory. Select fewer rows. To train a network, lower "
                    "model.hidden_units, embedding.dim or the batch size."
                ) from None
        except Error as error:
            if has_listener():
                raise
            raise SystemExit(f"Error: {error}") from None

    return run
