"""Online training: each slice is scored, then admitted, trained on and evicted."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlrec_runtime.data import slices
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.learned_rows import LearnedRows
from sqlrec_runtime.data.positives import NoPositives
from sqlrec_runtime.data.slice_plan import pending_slices
from sqlrec_runtime.data.slices import Slice
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Fitted, RowFamily, Training, TrainsOnline
from sqlrec_runtime.features.encoded import Examples, Tally
from sqlrec_runtime.features.preparing import encode_rows
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.cluster import ReshapeRequest
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.shared import KeptEvents
from sqlrec_runtime.store.store import StoredModel, Upload
from sqlrec_runtime.tasks.training.fitting import Metrics
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.plausibility import labels_are_implausible
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.slice_checkpoints import SliceCheckpoints
from sqlrec_runtime.tasks.training.tower_fitting import lists_for, measure_on_lists


def train_online(
    recipe: Recipe, family: RowFamily, training: Training, dataset: Dataset, journal: Journal | None
) -> list[dict[str, Any]]:
    """Returns a row for each slice."""
    column = str(training.settings.train.online_by)
    label = training.label
    base = training.base
    found = slices.find_slices(dataset, column)
    learned = LearnedRows.load(base, column, found)
    # A fixed number of steps would go over a few late rows again and again.
    only_whole = training.settings.train.max_steps is not None and not training.settings.train.epoch
    to_do = pending_slices(dataset, label, found, learned, only_whole)
    if not to_do:
        emit(Notice("There is no new slice, so no version was saved."))
        return []
    typical_rows = max(sum(each.labelled for each in to_do) // len(to_do), 1)
    settings = training.settings_for(typical_rows)
    options = settings.train
    team = training.team
    checkpoints = SliceCheckpoints(
        recipe, journal, options.keep_checkpoint_max, team.checkpoint_seconds
    )
    previous = recipe.saved_before or base
    start = checkpoints.furthest(previous)
    done: list[str] = []
    if start is not base:  # An earlier attempt at this job got so far.
        seen_before = learned.counts
        learned = LearnedRows.load(start, column, found)
        names_done = {*learned.of_this_job, *(learned.counts.keys() - seen_before.keys())}
        done = [each.name for each in to_do if each.name in names_done]
    learned.of_this_job = list(done)
    results = checkpoints.results(len(done), recipe.saved_before)
    left = [each for each in to_do if each.name not in done]
    if not left:
        return results
    if done:
        emit(Notice(f"Going on after the slice {done[-1]}."))
    # Hashes would let someone test whether a user had an item.
    keeps_hashes = settings.group(KeptEvents).keep_events
    training = replace(training, settings=settings, base=start, checkpoints=None)
    assert isinstance(family, TrainsOnline)
    recipe.log = EventLog.load(start) if start else None
    learner = family.learner(training, len(to_do), typical_rows)
    names = metrics_for(label, settings.validation.metrics, settings.validation.group)
    rows = sum(each["rows"] for each in results)
    steps = start.metadata.steps if start else 0
    kept_step = learner.clock

    def save(fitted: Fitted, facts: dict[str, Any]) -> None:
        nonlocal previous

        def write(upload: Upload) -> None:
            family.save(upload, fitted, previous)
            learned.save(upload, previous)

        previous = recipe.save(write, settings, base, **facts)
        results[-1]["version"] = previous.metadata.version
        checkpoints.note(results)

    fitted = None
    facts = {}
    last_part = None
    with tempfile.TemporaryDirectory(dir=training.folder) as folder:
        parts = slices.datasets(
            dataset, [Slice(each.name, each.rows) for each in left], Path(folder)
        )
        for each, part in zip(left, parts, strict=True):
            scorer = learner.scorer()
            started = time.monotonic()
            try:
                examples = recipe.read(part, settings)
            except NoPositives as error:
                emit(Notice(f"{error} It is passed over."))
                continue
            metrics: dict[str, Any] = dict.fromkeys(["loss", *names])
            if _must_wait(examples, label, scorer):
                emit(Notice(f"The slice {each.name} waits for a later run."))
                continue
            if scorer is not None and not each.repeats:  # Learned rows would flatter the model.
                encoded = encode_rows(learner.encoder, [examples], training.folder, Tally())
                if recipe.log is None:
                    metrics = measure_examples(scorer, encoded, names, quiet=True)
                else:
                    metrics = _measure_towers(
                        recipe, settings, scorer, part, encoded, fitted or start
                    )
                if training.board is not None:
                    training.board.validation(metrics, learner.clock)
            fitted = learner.learn(examples)
            recipe.keep_events(part, settings)
            if last_part is not None:  # Saving reads the last slice that was learned.
                last_part.path.unlink()
            last_part = part
            hashes = each.hashes if keeps_hashes else None
            learned.add(each.name, each.slice_size, each.digest, hashes)
            rows += fitted.rows
            steps += fitted.steps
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

            known = (base.metadata.slices if base else {}) | {learned.column: learned.counts}
            facts = {"metrics": metrics, "rows": rows, "steps": steps, "slices": known}
            facts["summary"] = fitted.prepared.summary
            checkpoints.note(results)
            if each is left[-1]:
                break
            reshapes = team.is_asked_to_reshape()
            is_due = checkpoints.is_due(
                learner.clock - kept_step,
                options.save_checkpoints_steps,
                options.save_checkpoints_secs,
            )
            if len(results) % (options.save_model_every or len(to_do)) == 0:
                save(fitted, facts)
            # Only counting the next slice shows whether the servers suit it, and by then the
            # vocabularies are no longer those of the tables.
            elif is_due or reshapes or team.is_elastic:
                checkpoints.keep(learner, fitted, learned, settings, base, facts)
                kept_step = learner.clock
            if reshapes:
                raise ReshapeRequest
        if results and results[-1]["version"] is None:
            if fitted is not None:
                save(fitted, facts)
            elif start is not None:  # All that was left since the checkpoint has to wait.
                results[-1]["version"] = recipe.save_unchanged(start).metadata.version
    return results


def _measure_towers(
    recipe: Recipe,
    settings: TrainSettings,
    scorer: Scorer,
    part: Dataset,
    examples: Examples,
    latest: Fitted | StoredModel | None,
) -> Metrics:
    """By the lists that the model would serve before it learns this slice."""
    assert recipe.log is not None and latest is not None
    names = validation_policy(settings).metric_names(recipe.label)
    if (is_goal := examples.targets.is_barring) is not None:
        examples = examples._replace(rows=examples.rows[is_goal[examples.rows]])
    if not len(examples.rows):
        return dict.fromkeys(["loss", *names])
    background = (
        latest.prepared.background if isinstance(latest, Fitted) else load_background(latest)
    )
    lists = lists_for(recipe.log, part, examples, settings)
    return measure_on_lists(scorer, background, examples, lists, names)


def _must_wait(examples: Rows, label: Label, scorer: Scorer | None) -> bool:
    """Whether some outcomes seem not to have arrived. An untrained model cannot tell."""
    return scorer is not None and labels_are_implausible(examples, label, lambda: scorer)


def _summary(result: dict[str, Any], metric: str) -> str:
    score = "" if result[metric] is None else f"{metric} {result[metric]:.4f} before training, "
    return (
        f"Slice {result['slice']}: {score}{result['admitted']:,} ids admitted, "
        f"{result['evicted']:,} evicted."
    )
