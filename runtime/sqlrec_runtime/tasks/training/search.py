"""A statement's search: tries its space, says how it goes, and keeps the best."""

import gc
import json
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from sqlrec_runtime.data.split import DEFAULT_SPLIT
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.proposals import Proposals, is_poor
from sqlrec_runtime.search.trials import Trial, Trials
from sqlrec_runtime.spec.events import Notice, Stoppable
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.search import RETRAIN_FILE, lower_is_better
from sqlrec_runtime.spec.values.sql import quote_text
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe

Model = TypeVar("Model")
_TRIALS = 20
_FOLLOW_THE_LOSS = ("loss", "logloss", "auc", "gauc", "rmse", "mse", "r2")


def search(
    recipe: Recipe,
    settings: TrainSettings,
    defaults: Mapping[str, object],
    fit: Callable[[TrainSettings, str], tuple[float | None, Model]],
    journal: Journal | None,
) -> tuple[TrainSettings, Model]:
    """`fit` gives a metric and a model. `defaults` are the values of a run with no search."""
    tune, metric = settings.tune, settings.tuned_metric(recipe.label)
    trials = Trials.of(tune, metric, time.monotonic())
    trials.limit = trials.limit if tune.trials or tune.seconds else _TRIALS
    trials.done = [Trial(**each) for each in (journal and journal.read("trials")) or []]
    if trials.done:
        emit(Notice(f"Going on after {count_of(len(trials.done), 'trial')}."))
    trials.deadline -= sum(each.seconds for each in trials.done)
    usual = {
        k: defaults[k]
        for k, each in settings.space.items()
        if k in defaults and defaults[k] in each
    }
    proposals = Proposals(settings.space, settings.train.seed, lower_is_better(metric))
    prunes = not settings.searches_the_loss and metric in (*_FOLLOW_THE_LOSS, "recall@10")

    def typed(trial: Trial) -> dict[str, Any]:
        # Setting a default is not quite leaving it out: other defaults may follow from it.
        left_out = usual if trial is trials.done[0] else ()
        return {name: value for name, value in trial.settings.items() if name not in left_out}

    kept = None
    recipe.endings.enter_context(_stoppable(trials, recipe))
    while not trials.are_over and (point := proposals.after(trials.done)) is not None:
        is_first, had_a_result = not trials.done, trials.has_a_result
        given = {k: v for k, v in point.items() if not (is_first and k in usual)}
        model = trials.run(
            f"Trial {len(trials.done) + 1}",
            (point | usual) if is_first else point,
            partial(lambda values: fit(settings.at(values), metric), given),
            is_poor=lambda losses: prunes and is_poor(losses, trials.done),
        )
        if _best(trials) is trials.done[-1]:
            kept = model
        del model
        gc.collect()  # A network's tables lie in cycles.
        if journal is not None:
            journal.note("trials", list(map(asdict, trials.done)))
        if trials.has_a_result and not had_a_result and not recipe.job.resumable:
            emit(Stoppable())
        emit(Notice(_line(trials)))

    if (best := _best(trials)) is None:
        raise Error(f"No trial succeeded. The first one's fault: {trials.done[0].error}")
    best.best, chosen = True, typed(best)
    number, shown = trials.done.index(best) + 1, _shown(best)
    emit(Notice(f"The best of {len(trials.done)} is trial {number}: {shown}."))
    winner = settings.at(chosen)
    split = {} if winner.validates else {"validation.split": DEFAULT_SPLIT}
    recipe.trials, recipe.statement = trials, _retraining(recipe, chosen | split)
    # An earlier attempt's best is known by its settings alone.
    return winner, fit(winner, metric)[1] if kept is None else kept


def _best(trials: Trials) -> Trial | None:
    complete = [each for each in trials.done if each.state == "complete"]
    choose = min if lower_is_better(trials.metric) else max
    return choose(complete, key=lambda each: each.value or 0.0, default=None)


def _line(trials: Trials) -> str:
    trial = trials.done[-1]
    outcome = trial.state if trial.value is None else f"{trials.metric} {trial.value:.5g}"
    outcome += ", the best so far" * (trial is _best(trials))
    text = f"Trial {len(trials.done)}, {trial.seconds:.1f} s: {outcome}."
    return f"{text} {_shown(trial)}{trial.error and '. '}{trial.error}"


@contextmanager
def _stoppable(trials: Trials, recipe: Recipe) -> Iterator[None]:
    """Once there is a best, a first Ctrl-C ends the trials and lets it be saved."""

    def stop(*_: object) -> None:
        if recipe.is_interrupted or not trials.has_a_result:
            raise KeyboardInterrupt
        recipe.is_interrupted, trials.deadline = True, -math.inf

    with ExitStack() as undo:
        with suppress(ValueError):  # Only the main thread gets signals.
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, stop))
        yield


def _retraining(recipe: Recipe, chosen: dict[str, Any]) -> str | None:
    file = recipe.job.folder / RETRAIN_FILE
    if not file.exists():
        return None
    before, fixed, after = json.loads(file.read_bytes())
    options = ", ".join(filter(None, [*fixed, _spelled_all(chosen)]))
    return f"{before}{options and ' WITH '}{options}{after}"


def _shown(trial: Trial) -> str:
    """A default that follows from the rows has more digits than anyone needs to read."""
    short = {k: float(f"{v:.6g}") for k, v in trial.settings.items() if isinstance(v, float)}
    return _spelled_all(trial.settings | short)


def _spelled_all(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {_spelled(value)}" for name, value in values.items())


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return quote_text(value) if isinstance(value, str) else repr(value).lower()
