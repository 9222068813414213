"""The checkpoints that an online training writes between slices of its rows.

A *slice* is the rows with one value of train.online_by, such as one day. A checkpoint is a whole
model version, in a private store inside the job's *journal*: the folder from which an interrupted
job resumes. Without a journal there are no checkpoints.
"""

import time
from typing import Any

from sqlrec_runtime.data.learned_rows import LearnedRows
from sqlrec_runtime.families.base import Fitted, OnlineLearner
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe

_CHECKPOINT = "online"  # The name of the model whose versions are the checkpoints


class SliceCheckpoints:
    """Keeps the newest `count` checkpoints. `seconds` is the default interval between two."""

    def __init__(self, recipe: Recipe, journal: Journal | None, count: int, seconds: float) -> None:
        self._recipe = recipe
        self._journal = journal
        self._count = count
        self._default_seconds = seconds
        self._store = open_store(f"{journal.blobs.location}/models") if journal else None
        self._last: StoredModel | None = None
        if self._store is not None and self._store.versions(_CHECKPOINT):
            self._last = self._store.open(ModelRef(_CHECKPOINT))
        self._kept_at = time.monotonic()

    def furthest(self, saved: StoredModel | None) -> StoredModel | None:
        """The version to resume from: the last checkpoint or `saved`, whichever has trained longer."""
        if self._last is not None and (
            saved is None or self._last.metadata.steps > saved.metadata.steps
        ):
            return self._last
        self._last = None  # Later checkpoints must not share files with the unused one.
        return saved

    def results(self, count: int, saved: StoredModel | None) -> list[dict[str, Any]]:
        """The result rows that earlier attempts noted for their first `count` slices."""
        if self._journal is None:
            return []
        results = (self._journal.recall("slices") or [])[:count]
        # The job may have been killed after it saved a version, but before it noted the number.
        if results and saved is not None and self._last is None:
            results[-1]["version"] = saved.metadata.version
        return results

    def note(self, results: list[dict[str, Any]]) -> None:
        """Notes the result rows so far in the journal."""
        if self._journal is not None:
            self._journal.note("slices", results)

    def is_due(self, steps: int, every_steps: int | None, every_seconds: float | None) -> bool:
        """Whether a checkpoint is due, `steps` training steps after the last one."""
        seconds = every_seconds or (None if every_steps else self._default_seconds)
        is_late = seconds is not None and time.monotonic() - self._kept_at >= seconds
        has_enough_steps = every_steps is not None and steps >= every_steps
        return self._store is not None and (is_late or has_enough_steps)

    def keep(
        self,
        learner: OnlineLearner,
        fitted: Fitted,
        learned: LearnedRows,
        settings: TrainSettings,
        base: StoredModel | None,
        facts: dict[str, Any],
    ) -> None:
        """Writes a checkpoint, and drops the oldest. `facts` are fields of its metadata."""
        assert self._store is not None

        def write(upload: Upload) -> None:
            learner.save_checkpoint(upload, fitted, self._last)
            learned.save(upload, self._last)

        self._last = self._recipe.save_in(self._store, _CHECKPOINT, write, settings, base, **facts)
        self._store.keep_newest(_CHECKPOINT, self._count)
        self._kept_at = time.monotonic()
