"""Online training (train.online_by), which learns the query's rows one slice at a time.

A *slice* is the rows with one value of that column, such as one day. Each slice is first scored,
which measures the model on rows that it has not seen. Then the slice's new ids are admitted, the
model trains on it, and stale ids are evicted. The *base* is the version after USING. A job that was
interrupted resumes from its last checkpoint or saved version.
"""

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
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.tasks.training.fitting import Metrics
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.plausibility import labels_are_implausible
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.slice_checkpoints import SliceCheckpoints
from sqlrec_runtime.tasks.training.tower_fitting import held_out_lists_of, measure_on_lists


def train_online(
    recipe: Recipe, family: RowFamily, training: Training, dataset: Dataset, journal: Journal | None
) -> list[dict[str, Any]]:
    """Learns the slices that the model has not learned yet, and returns a result row for each."""
    column = str(training.settings.train.online_by)
    label = training.label
    base = training.base
    all_slices = slices.find_slices(dataset, column)
    learned = LearnedRows.load(base, column, all_slices)
    # A fixed number of steps would go over a few late rows again and again.
    only_whole = training.settings.train.max_steps is not None and not training.settings.train.epoch
    pending = pending_slices(dataset, label, all_slices, learned, only_whole)
    if not pending:
        emit(Notice("There is no new slice, so no version was saved."))
        return []
    typical_rows = max(sum(planned.labelled for planned in pending) // len(pending), 1)
    settings = training.settings_for(typical_rows)
    options = settings.train
    team = training.team
    checkpoints = SliceCheckpoints(
        recipe, journal, options.keep_checkpoint_max, team.checkpoint_seconds
    )

    # Find where to start, which is further on than the base if the job is being resumed.
    previous = recipe.saved_before or base
    start = checkpoints.furthest(previous)
    done: list[str] = []
    if start is not base:  # An earlier attempt at this job got so far.
        seen_before = learned.counts
        learned = LearnedRows.load(start, column, all_slices)
        names_done = {*learned.of_this_job, *(learned.counts.keys() - seen_before.keys())}
        done = [planned.name for planned in pending if planned.name in names_done]
    learned.of_this_job = list(done)
    results = checkpoints.results(len(done), recipe.saved_before)
    remaining = [planned for planned in pending if planned.name not in done]
    if not remaining:
        return results
    if done:
        emit(Notice(f"Going on after the slice {done[-1]}."))

    # Stored hashes of the rows would let someone test whether a user had an item.
    keeps_hashes = settings.group(KeptEvents).keep_events
    training = replace(training, settings=settings, base=start, checkpoints=None)
    assert isinstance(family, TrainsOnline)
    recipe.log = EventLog.load(start) if start else None
    learner = family.learner(training, len(pending), typical_rows)
    metric_names = metrics_for(label, settings.validation.metrics, settings.validation.group)
    total_rows = sum(result["rows"] for result in results)
    total_steps = start.metadata.steps if start else 0
    checkpoint_step = learner.clock  # The count of training steps at the last checkpoint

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
    last_learned = None
    with tempfile.TemporaryDirectory(dir=training.folder) as folder:
        slice_datasets = slices.datasets(
            dataset, [Slice(planned.name, planned.rows) for planned in remaining], Path(folder)
        )
        for planned, slice_rows in zip(remaining, slice_datasets, strict=True):
            scorer = learner.scorer()
            started = time.monotonic()
            try:
                examples = recipe.read(slice_rows, settings)
            except NoPositives as error:
                emit(Notice(f"{error} The slice is skipped."))
                continue

            # Score the slice before the model learns it.
            metrics: dict[str, Any] = dict.fromkeys(["loss", *metric_names])
            if _must_wait(examples, label, scorer):
                emit(Notice(f"The slice {planned.name} waits for a later run."))
                continue
            if scorer is not None and not planned.repeats:  # Learned rows would flatter the model.
                encoded = encode_rows(learner.encoder, [examples], training.folder, Tally())
                if recipe.log is None:
                    metrics = measure_examples(scorer, encoded, metric_names, quiet=True)
                else:
                    metrics = _measure_towers(
                        recipe, settings, scorer, slice_rows, encoded, fitted or start
                    )
                if training.board is not None:
                    training.board.validation(metrics, learner.clock)

            # Learn the slice, and record that it is learned.
            fitted = learner.learn(examples)
            recipe.keep_events(slice_rows, settings)
            if last_learned is not None:  # Saving reads the last slice that was learned.
                last_learned.path.unlink()
            last_learned = slice_rows
            hashes = planned.hashes if keeps_hashes else None
            learned.add(planned.name, planned.slice_size, planned.digest, hashes)
            total_rows += fitted.rows
            total_steps += fitted.steps
            result = {
                "model": recipe.name,
                "version": None,
                "rows": fitted.rows,
                "seconds": round(time.monotonic() - started, 2),
                "slice": planned.name,
                "admitted": fitted.admitted,
                "evicted": fitted.evicted,
            }
            results.append(result | metrics)
            emit(Notice(_summary(results[-1], metric_names[0])))

            # Save a version or a checkpoint if one is due. The last slice is saved after the loop.
            learned_slices = (base.metadata.slices if base else {}) | {
                learned.column: learned.counts
            }
            facts = {
                "metrics": metrics,
                "rows": total_rows,
                "steps": total_steps,
                "slices": learned_slices,
            }
            facts["summary"] = fitted.prepared.summary
            checkpoints.note(results)
            if planned is remaining[-1]:
                break
            reshapes = team.is_asked_to_reshape()  # Whether the cluster is to change its size
            is_due = checkpoints.is_due(
                learner.clock - checkpoint_step,
                options.save_checkpoints_steps,
                options.save_checkpoints_secs,
            )
            if len(results) % (options.save_model_every or len(pending)) == 0:
                save(fitted, facts)
            # An elastic cluster needs a checkpoint after every slice. Only counting the next
            # slice's ids shows whether it needs more servers, and by then the vocabularies no
            # longer match the tables.
            elif is_due or reshapes or team.is_elastic:
                checkpoints.keep(learner, fitted, learned, settings, base, facts)
                checkpoint_step = learner.clock
            if reshapes:
                raise ReshapeRequest
        if results and results[-1]["version"] is None:
            if fitted is not None:
                save(fitted, facts)
            elif start is not None:  # All that was left since the checkpoint has to wait.
                results[-1]["version"] = recipe.save_unchanged(start, settings).metadata.version
    return results


def _measure_towers(
    recipe: Recipe,
    settings: TrainSettings,
    scorer: Scorer,
    part: Dataset,
    examples: Examples,
    latest: Fitted | StoredModel | None,
) -> Metrics:
    """Measures a two-tower model by the lists that it would serve before it learns this slice."""
    assert recipe.log is not None and latest is not None
    names = validation_policy(settings).metric_names(recipe.label)
    is_goal = examples.targets.is_barring  # Where events have kinds, those of the predicted kind
    if is_goal is not None:
        examples = examples._replace(rows=examples.rows[is_goal[examples.rows]])
    if not len(examples.rows):
        return dict.fromkeys(["loss", *names])
    background = (
        latest.prepared.background if isinstance(latest, Fitted) else load_background(latest)
    )
    lists = held_out_lists_of(recipe.log, part, examples, settings)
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
