"""Fits one XGBoost model (a booster) on encoded rows.

The rounds are run one by one here, and not by `xgboost.train`, so that each can report progress, be
measured by sqlrec's own metrics, and stop early.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.families.base import Fitted, Training
from sqlrec_runtime.families.boosters import xgboost
from sqlrec_runtime.families.trees.booster_file import load_booster
from sqlrec_runtime.families.trees.options import XGBOOST_METRIC
from sqlrec_runtime.families.trees.plan import TreePlan
from sqlrec_runtime.families.trees.scorer import TreeScorer, as_outputs, matrix_of
from sqlrec_runtime.families.trees.settings import TreeSettings
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.rows import measure
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice, Validated
from sqlrec_runtime.spec.options.search import lower_is_better

if TYPE_CHECKING:
    from xgboost import Booster

_HIGHER_IS_BETTER = ("aucpr", "pre", "ndcg", "map")  # How the names of such XGBoost metrics begin
# Users can do nothing about this warning: pyproject.toml allows only versions of XGBoost that
# still have dart and gblinear.
_DEPRECATED_BOOSTER = r".*`booster=(dart|gblinear)` is deprecated"


def fit_booster(training: Training, prepared: Prepared, fixed_rounds: int | None) -> Fitted:
    """Fits a booster. A refit gives `fixed_rounds`, the number of rounds that validation chose."""
    settings = training.settings
    encoder = prepared.encoder
    examples = prepared.training
    assert isinstance(settings, TreeSettings)
    plan = TreePlan.of(settings, training.label)
    if settings.ranks and settings.validation.group is None and fixed_rounds is None:
        text = "All rows are ranked as one list. Name each user or query in validation.group."
        emit(Notice(text, warning=True))
    if fixed_rounds is None:
        for option, winner in settings.overruled_options().items():
            emit(Notice(f"{option} has no effect here: {winner} takes its place."))
        for option in settings.unused_dropout_options():
            emit(
                Notice(
                    f"{option} has no effect here. Train xgboost.dart for dropout.", warning=True
                )
            )
    if (rate := settings.train.negative_sample_rate) < 1:
        # The kept negatives are weighted up, so that the booster needs no correction wherever it is
        # exported to.
        sampled = examples.with_fewer_negatives(rate)
        weights = np.where(sampled.targets.labels == 0, 1 / rate, 1.0)
        if sampled.targets.weights is not None:
            weights *= sampled.targets.weights
        examples = sampled._replace(targets=replace(sampled.targets, weights=weights))
    objective = Objective(training.label, link=plan.link)
    with _relaying_xgboost_messages():
        fitted_on = _XGBoostRows(encoder, objective, examples, settings.ranks)
        held_out = None
        if prepared.validation is not None:
            held_out = _XGBoostRows(encoder, objective, prepared.validation, settings.ranks)
        booster, rounds = _boost(training, plan, fitted_on, held_out, fixed_rounds)
        metrics = (held_out or fitted_on).measure(booster, plan.metrics)
    if held_out is None and metrics:
        values = ", ".join(
            f"{name} {value:.5g}" for name, value in metrics.items() if value is not None
        )
        emit(Notice(f"On the training rows: {values}. Set validation.split to hold some out."))
    scorer = TreeScorer(encoder, objective, booster)
    return Fitted(scorer, prepared, len(examples.rows), rounds, [{"updates": rounds}], metrics)


def _boost(
    training: Training,
    plan: TreePlan,
    fitted_on: "_XGBoostRows",
    held_out: "_XGBoostRows | None",
    fixed_rounds: int | None,
) -> tuple["Booster", int]:
    """Runs the rounds, and returns the booster with the number of new rounds that it keeps."""
    matrices = [part.matrix for part in (fitted_on, held_out) if part]
    earlier = load_booster(training.base) if training.base else None
    booster = xgboost().Booster(plan.parameters, matrices, model_file=earlier)
    first = booster.num_boosted_rounds()  # Above 0 in a warm start
    rounds = fixed_rounds or plan.rounds
    patience = training.settings.patience
    log_every = training.settings.train.log_every_n_iter
    watched = plan.metrics[-1] if plan.metrics else "loss"
    best_score = np.inf
    best_round = 0
    best_copy: Booster | None = None  # Only where later rounds cannot simply be cut off
    rows = fitted_on.matrix.num_row()
    meter = Meter("Training", rounds * rows)
    for done in range(1, rounds + 1):
        booster.update(fitted_on.matrix, first + done - 1)
        loss = fitted_on.measure(booster, ["loss"])["loss"]
        if loss is None:
            raise Error(f"The loss turned NaN or infinite{NOT_SAVED}. Lower eta.")
        meter.advance(rows, loss, done)
        if log_every and done % log_every == 0:
            emit(Notice(f"Round {done:,}: loss {loss:.5g}"))
        if training.board is not None:
            training.board.training(loss, done)
        if held_out is None:
            continue
        values = held_out.measure(booster, ["loss"] if watched == "loss" else ["loss", watched])
        if training.board is not None:
            training.board.validation(values, done)
        # A metric that these rows leave undefined cannot choose the round.
        judge = "loss" if values[watched] is None else watched
        score = (values[judge] or 0.0) * (1 if _lower_is_better(judge) else -1)
        is_best = bool(patience) and score < best_score
        if is_best:
            best_score = score
            best_round = done
            best_copy = booster.copy() if plan.rewrites_trees else None
        emit(Validated(done, done, loss, values["loss"] or 0.0, is_best, is_round=True))
        if patience and done - best_round >= patience:
            break
    if best_round:
        return best_copy or booster[: first + best_round], best_round
    return booster, rounds


class _XGBoostRows:
    """Rows as XGBoost holds them, so that it can keep their predictions from round to round."""

    def __init__(
        self, encoder: Encoder, objective: Objective, examples: Examples, ranks: bool
    ) -> None:
        data, targets, rows = examples[:3]
        info = {"weight": targets.take(rows).weights}
        if ranks and targets.groups is not None:
            # XGBoost needs the rows of each group together.
            rows = rows[np.argsort(targets.groups[rows], kind="stable")]
            info = {"qid": np.unique(targets.groups[rows], return_inverse=True)[1]}
        self._targets: Targets = targets.take(rows)
        self._objective = objective
        self.matrix = matrix_of(encoder, data.take(rows), label=self._targets.labels, **info)

    def measure(self, booster: "Booster", names: list[str]) -> dict[str, float | None]:
        """Returns the named metrics on these rows. A name may be XGBoost's, sqlrec's, or 'loss'."""
        if not names:
            return {}
        margins = booster.predict(self.matrix, output_margin=True, strict_shape=True)
        outputs = as_outputs(margins, self._objective.label.outputs)
        xgboost_names = [name for name in names if XGBOOST_METRIC.fullmatch(name.lower())]
        sqlrec_names = [name for name in names if name not in (*xgboost_names, "loss")]
        values = measure(self._objective, outputs, self._targets, sqlrec_names, quiet=True)
        if xgboost_names:
            printed = booster.eval(self.matrix).split("\t")[1:]
            printed_values = dict(entry.removeprefix("eval-").rsplit(":", 1) for entry in printed)
            values |= {name: float(printed_values[name.lower()]) for name in xgboost_names}
        return {name: values[name] for name in names}


def _lower_is_better(name: str) -> bool:
    if XGBOOST_METRIC.fullmatch(name.lower()):
        return not name.lower().startswith(_HIGHER_IS_BETTER)
    return lower_is_better(name)


@contextmanager
def _relaying_xgboost_messages() -> Iterator[None]:
    """Passes on XGBoost's warnings and errors, without their times, source files and stack."""

    def tidy(message: object) -> str:
        text = str(message).partition("Stack trace")[0]
        # Removes prefixes such as "[12:34:56] WARNING: src/learner.cc:740:".
        return " ".join(re.sub(r"\[[\d:]+\] (WARNING: )?\S+:\d+:", "", text).split())

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", _DEPRECATED_BOOSTER)
        try:
            yield
        except xgboost().core.XGBoostError as error:
            raise Error(f"XGBoost refused: {tidy(error)}") from None
    texts = [tidy(warning.message) for warning in caught if "WARNING" in str(warning.message)]
    for text in dict.fromkeys(texts):
        emit(Notice(f"XGBoost: {text}", warning=True))
