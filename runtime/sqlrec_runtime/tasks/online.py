"""Online training: each slice is scored, then admitted, trained on and evicted."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlrec_runtime.data import slices
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.events import EventLog
from sqlrec_runtime.data.positives import NoPositives
from sqlrec_runtime.families.base import Family, Fitted, OnlineLearner, Team, Training, TrainsOnline
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.preparing import encode_rows
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.measuring import measure_examples
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import StoredModel, open_store
from sqlrec_runtime.tasks.journal import Journal
from sqlrec_runtime.tasks.plausibility import labels_are_implausible
from sqlrec_runtime.tasks.recipe import Recipe

_CHECKPOINT = "online"


def train_online(
    recipe: Recipe, family: Family, training: Training, dataset: Dataset, journal: Journal | None
) -> list[dict[str, Any]]:
    """Returns a row for each slice."""
    column, label, base = str(training.settings.train.online_by), training.label, training.base
    found = slices.find_slices(dataset, column, label.columns)
    seen = slices.respelled(base.metadata.slices.get(column.lower(), {}), found) if base else {}
    to_do = slices.unseen(found, seen)
    if not to_do:
        emit(Notice("There is no new slice, so no version was saved."))
        return []
    typical_rows = max(sum(each.labelled for each in to_do) // len(to_do), 1)
    settings = training.settings.suited_to(typical_rows, recipe.features)
    options, keeper = settings.train, _Keeper(recipe, journal, settings.train.keep_checkpoint_max)
    previous = recipe.saved_before or base
    start = keeper.furthest(previous)
    done = [
        each
        for each in to_do
        if start and each.name in start.metadata.slices.get(column.lower(), {})
    ]
    results = keeper.results(len(done), recipe.saved_before)
    left = [each for each in to_do if each not in done]
    if not left:
        return results
    if done:
        emit(Notice(f"Going on after the slice {done[-1].name}."))
    seen |= {each.name: each.labelled for each in done}
    training = replace(training, settings=settings, base=start, checkpoints=None)
    assert isinstance(family, TrainsOnline)
    recipe.log = EventLog.load(start) if start else None
    learner = family.learner(training, len(to_do), typical_rows)
    names = metrics_for(label, settings.validation.metrics, settings.validation.group)
    rows, steps, kept_step = 0, start.metadata.steps if start else 0, learner.clock

    def save(fitted: Fitted, facts: dict[str, Any]) -> None:
        nonlocal previous
        previous = recipe.save(
            lambda upload: family.save(upload, fitted, previous), settings, base, **facts
        )
        results[-1]["version"] = previous.metadata.version
        keeper.note(results)

    fitted, facts = None, {}
    with tempfile.TemporaryDirectory(dir=training.folder) as folder:
        for each, part in zip(
            left, slices.datasets(dataset, column, found, left, Path(folder)), strict=True
        ):
            scorer, started = learner.scorer(), time.monotonic()
            try:
                examples = recipe.read(part, settings)
            except NoPositives as error:
                emit(Notice(f"{error} It is passed over."))
                continue
            metrics: dict[str, Any] = dict.fromkeys(["loss", *names])
            if scorer is not None:
                if labels_are_implausible(examples, label, lambda scorer=scorer: scorer):  # type: ignore[misc]
                    emit(Notice(f"The slice {each.name} waits for a later run."))
                    continue
                encoded = encode_rows(learner.encoder, [examples], training.folder, Tally())
                metrics = measure_examples(scorer, encoded, names, quiet=True)
                if training.board is not None:
                    training.board.validation(metrics, learner.clock)
            fitted = learner.learn(examples)
            recipe.keep_events(part, settings)
            seen[each.name], rows, steps = (
                each.labelled,
                rows + fitted.rows,
                steps + fitted.steps,
            )
            result: dict[str, Any] = {
                "model": recipe.name,
                "version": None,
                "rows": fitted.rows,
            }
            result |= {"seconds": round(time.monotonic() - started, 2), "slice": each.name}
            results.append(
                result | {"admitted": fitted.admitted, "evicted": fitted.evicted} | metrics
            )
            emit(Notice(_summary(results[-1], names[0])))

            known = (base.metadata.slices if base else {}) | {column.lower(): seen}
            facts = {"metrics": metrics, "rows": rows, "steps": steps, "slices": known}
            facts["summary"] = fitted.prepared.summary
            keeper.note(results)
            if len(results) % (options.save_model_every or len(to_do)) == 0:
                save(fitted, facts)
            elif keeper.is_due(
                learner.clock - kept_step,
                options.save_checkpoints_steps,
                options.save_checkpoints_secs,
            ):
                keeper.keep(learner, fitted, settings, base, facts)
                kept_step = learner.clock
    if results and results[-1]["version"] is None:
        if fitted is not None:
            save(fitted, facts)
        elif start is not None:  # All that was left since the checkpoint has to wait.
            results[-1]["version"] = recipe.save_unchanged(start).metadata.version
    return results


def _summary(result: dict[str, Any], metric: str) -> str:
    score = "" if result[metric] is None else f"{metric} {result[metric]:.4f} before training, "
    return (
        f"Slice {result['slice']}: {score}{result['admitted']:,} ids admitted, "
        f"{result['evicted']:,} evicted."
    )


class _Keeper:
    """A job's checkpoints between slices, which are versions in a store of its own."""

    def __init__(self, recipe: Recipe, journal: Journal | None, count: int) -> None:
        self._recipe = recipe
        self._journal = journal
        self._count = count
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
        if (
            results and saved is not None and self._last is None
        ):  # The kill may have come before the note.
            results[-1]["version"] = saved.metadata.version
        return results

    def note(self, results: list[dict[str, Any]]) -> None:
        if self._journal is not None:
            self._journal.note("slices", results)

    def is_due(self, steps: int, every_steps: int | None, every_seconds: float | None) -> bool:
        seconds = every_seconds or (None if every_steps else Team.checkpoint_seconds)
        is_late = seconds is not None and time.monotonic() - self._kept_at >= seconds
        return self._store is not None and (is_late or steps >= (every_steps or steps + 1))

    def keep(
        self,
        learner: OnlineLearner,
        fitted: Fitted,
        settings: TrainSettings,
        base: StoredModel | None,
        facts: dict[str, Any],
    ) -> None:
        assert self._store is not None
        self._last = self._recipe.save_in(
            self._store,
            _CHECKPOINT,
            lambda upload: learner.save_checkpoint(upload, fitted, self._last),
            settings,
            base,
            **facts,
        )
        self._store.keep_newest(_CHECKPOINT, self._count)
        self._kept_at = time.monotonic()
