"""Runs the hyperparameter search of a TO TRAIN: reports each trial, and keeps the best.

The *space* is the values to try for each option, and a *point* is one value for each. Optuna
proposes the points. Finished trials are noted in the *journal*, from which an interrupted job
resumes.
"""

import json
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from sqlrec_runtime.data.split import DEFAULT_SPLIT
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.loop import Measured, Proposal, Search
from sqlrec_runtime.search.trials import Trial, Trials
from sqlrec_runtime.spec.events import Notice, Stoppable
from sqlrec_runtime.spec.models.reading import settings_at
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.search import RETRAIN_FILE, lower_is_better
from sqlrec_runtime.spec.values.sql import quote_text
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe

Model = TypeVar("Model")
_DEFAULT_TRIALS = 20  # If neither tune.trials nor tune.seconds is set
# These metrics move with the validation loss, so a trial with a poor loss can be stopped early.
_FOLLOW_THE_LOSS = ("loss", "logloss", "auc", "gauc", "rmse", "mse", "r2", "recall@10")


def search(
    recipe: Recipe,
    settings: TrainSettings,
    defaults: Mapping[str, object],
    fit: Callable[[TrainSettings, str], tuple[float | None, Model]],
    journal: Journal | None,
) -> tuple[TrainSettings, Model]:
    """Runs the search, and returns the best trial's settings and model.

    `fit` trains one trial, and returns its value of the named metric and its model. `defaults` are
    the options' values in a run without a search.
    """
    # Optuna takes a while to import, and most trainings have no search.
    from sqlrec_runtime.search.proposals import Proposals, is_poor

    metric = search_policy(settings).tuned_metric(recipe.label)
    trials = Trials.of(settings.tune, metric, time.monotonic())
    if not (settings.tune.trials or settings.tune.seconds):
        trials.limit = _DEFAULT_TRIALS
    loop = Search[Model](trials)
    noted_trials = journal.read("trials") if journal else None
    loop.recall(Trial(**fields) for fields in noted_trials or [])
    if trials.done:
        emit(Notice(f"Going on after {count_of(len(trials.done), 'trial')}."))
    defaults_in_space = {
        name: defaults[name]
        for name, values in settings.space.items()
        if name in defaults and defaults[name] in values
    }
    prunes = not search_policy(settings).searches_the_loss and metric in _FOLLOW_THE_LOSS

    def options_to_set(point: dict[str, object], is_first: bool) -> dict[str, object]:
        # Setting a default is not quite leaving it out: other defaults may follow from it.
        return {
            name: value
            for name, value in point.items()
            if not (is_first and name in defaults_in_space)
        }

    def run_trial(options: dict[str, object]) -> Measured[Model]:
        return Measured(*fit(settings_at(settings, options), metric))

    def proposals() -> Iterator[Proposal[Model]]:
        """Yields the trials. The first uses each option's default, if the space holds it."""
        optuna = Proposals(settings.space, settings.train.seed, lower_is_better(metric))
        while not trials.are_over:
            point = optuna.after(trials.done)
            if point is None:
                return
            is_first = not trials.done
            had_a_result = trials.has_a_result
            yield Proposal(
                f"Trial {len(trials.done) + 1}",
                (point | defaults_in_space) if is_first else point,
                partial(run_trial, options_to_set(point, is_first)),
                is_poor=lambda losses: prunes and is_poor(losses, trials.done),
            )
            if journal is not None:
                journal.note("trials", list(map(asdict, trials.done)))
            if trials.has_a_result and not had_a_result and not recipe.job.resumable:
                emit(Stoppable())
            emit(Notice(_trial_notice(trials, loop.has_improved)))

    recipe.endings.enter_context(_stoppable(trials, recipe))
    loop.run(proposals())
    best = loop.best.get("")  # The loop keeps a best for each kind of trial. These have no kind.
    if best is None:
        raise Error(f"No trial succeeded. The first one failed with: {trials.done[0].error}")
    best.best = True
    number = trials.done.index(best) + 1
    emit(Notice(f"The best of {len(trials.done)} is trial {number}: {_shown(best)}."))
    chosen = options_to_set(best.settings, is_first=number == 1)
    winner = settings_at(settings, chosen)
    # The search held rows out. Without it the winning statement might not, so it is told to.
    split = {} if validation_policy(winner).validates else {"validation.split": DEFAULT_SPLIT}
    recipe.trials = trials
    recipe.statement = _winning_statement(recipe, chosen | split)
    if loop.outcomes:
        return winner, loop.outcomes.pop("")
    # The best trial ran in an earlier attempt at this job, which left only its settings.
    _, model = fit(winner, metric)
    return winner, model


def _trial_notice(trials: Trials, is_best: bool) -> str:
    trial = trials.done[-1]
    outcome = trial.state if trial.value is None else f"{trials.metric} {trial.value:.5g}"
    if is_best:
        outcome += ", the best so far"
    text = f"Trial {len(trials.done)}, {trial.seconds:.1f} s: {outcome}. {_shown(trial)}"
    return f"{text}. {trial.error}" if trial.error else text


@contextmanager
def _stoppable(trials: Trials, recipe: Recipe) -> Iterator[None]:
    """Lets Ctrl-C end the search, so that the best trial so far is saved.

    A second Ctrl-C, or one before any trial has a result, raises KeyboardInterrupt as usual.
    """

    def stop(*_: object) -> None:
        if recipe.is_interrupted or not trials.has_a_result:
            raise KeyboardInterrupt
        recipe.is_interrupted = True
        trials.deadline = -math.inf

    with ExitStack() as undo:
        with suppress(ValueError):  # Only the main thread gets signals.
            previous_handler = signal.signal(signal.SIGINT, stop)
            undo.callback(signal.signal, signal.SIGINT, previous_handler)
        yield


def _winning_statement(recipe: Recipe, chosen: dict[str, object]) -> str | None:
    """The statement that trains the `chosen` options without a search, or None without its file.

    RETRAIN_FILE has the SQL before WITH, the options that are not searched, and the SQL after them.
    """
    file = recipe.job.folder / RETRAIN_FILE
    if not file.exists():
        return None
    before, fixed, after = json.loads(file.read_bytes())
    options = ", ".join(filter(None, [*fixed, _spelled_all(chosen)]))
    with_clause = f" WITH {options}" if options else ""
    return f"{before}{with_clause}{after}"


def _shown(trial: Trial) -> str:
    """A trial's options as text. Floats are cut to six digits, since a computed default has many."""
    short = {
        name: float(f"{value:.6g}")
        for name, value in trial.settings.items()
        if isinstance(value, float)
    }
    return _spelled_all(trial.settings | short)


def _spelled_all(values: dict[str, object]) -> str:
    return ", ".join(f"{name} = {_spelled(value)}" for name, value in values.items())


def _spelled(value: object) -> str:
    """An option's value as a statement would write it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return quote_text(value) if isinstance(value, str) else repr(value).lower()
