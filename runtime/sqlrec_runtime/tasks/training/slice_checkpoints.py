"""An online job's checkpoints between slices, which are versions in a store of its own."""

import time
from typing import Any

from sqlrec_runtime.data.learned_rows import LearnedRows
from sqlrec_runtime.families.base import Fitted, OnlineLearner
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import StoredModel, Upload, open_store
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe

_CHECKPOINT = "online"


class SliceCheckpoints:
    def __init__(self, recipe: Recipe, journal: Journal | None, count: int, seconds: float) -> None:
        self._recipe = recipe
        self._journal = journal
        self._count = count
        self._default_seconds = seconds
        self._store = open_store(f"{journal.blobs.location}/models") if journal else None
        has_one = self._store is not None and self._store.versions(_CHECKPOINT)
        self._last = self._store.open(ModelRef(_CHECKPOINT)) if self._store and has_one else None
        self._kept_at = time.monotonic()

    def furthest(self, saved: StoredModel | None) -> StoredModel | None:
        if self._last is not None and (
            saved is None or self._last.metadata.steps > saved.metadata.steps
        ):
            return self._last
        self._last = None  # What follows does not build on it.
        return saved

    def results(self, count: int, saved: StoredModel | None) -> list[dict[str, Any]]:
        results = (self._journal.recall("slices") or [])[:count] if self._journal else []
        # The kill may have come before the note.
        if results and saved is not None and self._last is None:
            results[-1]["version"] = saved.metadata.version
        return results

    def note(self, results: list[dict[str, Any]]) -> None:
        if self._journal is not None:
            self._journal.note("slices", results)

    def is_due(self, steps: int, every_steps: int | None, every_seconds: float | None) -> bool:
        seconds = every_seconds or (None if every_steps else self._default_seconds)
        is_late = seconds is not None and time.monotonic() - self._kept_at >= seconds
        return self._store is not None and (is_late or steps >= (every_steps or steps + 1))

    def keep(
        self,
        learner: OnlineLearner,
        fitted: Fitted,
        learned: LearnedRows,
        settings: TrainSettings,
        base: StoredModel | None,
        facts: dict[str, Any],
    ) -> None:
        assert self._store is not None

        def write(upload: Upload) -> None:
            learner.save_checkpoint(upload, fitted, self._last)
            learned.save(upload, self._last)

        self._last = self._recipe.save_in(self._store, _CHECKPOINT, write, settings, base, **facts)
        self._store.keep_newest(_CHECKPOINT, self._count)
        self._kept_at = time.monotonic()
