"""Fitted first weights, averaged weights, and the baseline beside a model's metric."""

import re

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from parts import all_weights, untrained
from sqlrec_runtime.families.linear import fit_linear
from sqlrec_runtime.families.network.training.average import Average
from sqlrec_runtime.families.network.training.feed import Feed
from sqlrec_runtime.families.network.training.schedule import LoopState, Plan, Verdict
from sqlrec_runtime.families.network.training.start import Start, apply_start
from sqlrec_runtime.families.network.training.step import LocalTrainer
from sqlrec_runtime.families.pair_factors import fit_factors
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.columns import Category, Embedding, Label, Number
from support import CLICKS

FEATURES = [*(Embedding(Category(name), 4) for name in "abc"), Number("x")]
LABEL = Label("y", "binary", (0, 1))


def planted(strength, rows=20_000):
    """The logit is a product of a's and b's hidden numbers, which no linear model can see."""
    random = np.random.default_rng(0)
    a, b, c = random.integers(50, size=(3, rows))
    left, right = random.choice([-1.0, 1.0], (2, 50))
    x = random.normal(size=rows)
    logits = strength * left[a] * right[b] + 0.5 * x
    y = (random.logistic(size=rows) < logits) * 1
    columns = {"a": a, "b": b, "c": c, "x": x, "y": y}
    return {name: pa.array(values) for name, values in columns.items()}, logits


def start_of(columns):
    model, examples = untrained(columns, FEATURES, LABEL, {"model.hidden_units": [8]})
    linear = fit_linear(model.encoder, model.objective, examples)
    return model, examples, Start(linear, fit_factors(linear, examples, 4))


def test_the_network_starts_as_the_linear_model_plus_the_planted_product():
    columns, logits = planted(1.0)
    model, examples, start = start_of(columns)
    single = examples.data.by_field(examples.rows)
    found = sum(f.left[single[f.places[0]]] * f.right[single[f.places[1]]] for f in start.factors)
    assert {frozenset(each.places) for each in start.factors} == {frozenset({0, 1})}
    apply_start(model, start)
    expected = start.linear.outputs(examples.data, examples.rows)[:, 0] + found
    assert np.corrcoef(expected - found, logits)[0, 1] < 0.7
    assert np.corrcoef(expected, logits)[0, 1] > 0.95
    # The other dimensions keep their small random values.
    assert np.abs(model.outputs(examples.data, examples.rows)[:, 0] - expected).max() < 0.01


def test_a_numbers_rare_values_borrow_from_their_neighbours(monkeypatch):
    """The logit is a wave, which neither a straight line nor 400 separate values can follow."""
    random = np.random.default_rng(0)
    x = random.integers(400, size=3000)
    logits = np.sin(x / 30)
    columns = {"x": pa.array(x), "y": pa.array((random.logistic(size=3000) < logits) * 1)}
    model, examples = untrained(columns, [Number("x"), Embedding(Category("x"), 4)], LABEL)
    errors = []
    for pieces in (12, 1):
        monkeypatch.setattr("sqlrec_runtime.families.linear._CURVE_PIECES", pieces)
        linear = fit_linear(model.encoder, model.objective, examples)
        errors.append(np.std(linear.outputs(examples.data, examples.rows)[:, 0] - logits))
    assert errors[0] < 0.25 < 0.4 < errors[1]


@pytest.mark.parametrize(
    ("losses", "stops"),
    [([0.5] * 5 + [0.4998], True), ([0.5] * 5 + [0.49], False), ([0.5, 0.49] + [0.5] * 5, False)],
)
def test_steps_that_do_not_improve_on_the_fitted_start_end_soon(losses, stops):
    plan = Plan(4000, 32, patience=4, open_ended=True, checks_slow_down=True, averages=True)
    state = LoopState()
    for loss in losses:
        verdict = plan.verdict(state, loss)
        state.updates += 32
    assert (verdict is Verdict.STOP) == stops


def test_noise_gives_no_factors():
    assert start_of(planted(0.0)[0])[2].factors == []


def test_the_average_weighs_each_sample_by_its_place_and_leaves_training_alone():
    model, examples = untrained(planted(1.0, 500)[0], FEATURES, LABEL, {"model.hidden_units": [8]})
    trainer, steps = LocalTrainer(model, 50, False), Feed(model, examples, 50, 0).steps(0)
    average, samples = Average(model, examples), []
    for _ in range(6):
        trainer.train(next(steps))
        average.sample()
        samples.append(all_weights(model))
    with average.swapped_in():
        expected = np.average(samples, 0, [k * (k + 1) for k in range(1, 7)])
        np.testing.assert_allclose(all_weights(model), expected, atol=1e-6)
    np.testing.assert_array_equal(all_weights(model), samples[-1])


@pytest.mark.parametrize("model", ["DeepFM", "XGBClassifier"])
def test_the_baseline_is_what_a_logistic_regression_gets_and_the_model_beats_it(db, model):
    table = pa.table(planted(1.5, 8000)[0])
    db.register("rows", table.slice(0, 6000))
    db.register("held", table.slice(6000))
    options = "validation.select = 'FROM held'" + ", max_depth = 12" * (model != "DeepFM")
    auc = db.row(f"""FROM rows TO TRAIN {model} WITH {options}
        COLUMN CATEGORY(a), CATEGORY(b), CATEGORY(c) LABEL y INTO m""")["auc"]
    shown = re.search(r"Validation auc is (\S+); a linear model gets (\S+)\.", db.events.notices)
    ids = [np.eye(50)[table[name]] for name in "abc"]
    inputs, y = np.column_stack([*ids, table["x"]]), table["y"].to_numpy()
    peer = LogisticRegression(C=0.02).fit(inputs[:6000], y[:6000]).decision_function(inputs[6000:])
    assert float(shown[1]) == pytest.approx(auc, abs=1e-4)
    assert float(shown[2]) == pytest.approx(roc_auc_score(y[6000:], peer), abs=0.015)
    assert model != "DeepFM" or auc > float(shown[2]) + 0.2


def test_a_warm_start_keeps_the_settings_that_the_first_rows_chose(db):
    kept = [
        "optimizer.learning_rate",
        "embedding.learning_rate",
        "embedding.l2",
        "train.batch_size",
        "train.average",
    ]
    db.sql(f"{CLICKS}; FROM clicks TO TRAIN DeepFM LABEL clicked INTO m")
    assert db.events.of(events.Validated)[0].step == 0
    again = "FROM clicks LIMIT 300 TO TRAIN DeepFM WITH train.epoch = 1"
    db.sql(f"{again} LABEL clicked USING m INTO m; {again} LABEL clicked INTO cold")
    first, warm, cold = (
        [db.load(name)._scorer.stored.metadata.options[each] for each in kept]
        for name in ("m@1", "m@2", "cold")
    )
    assert first == warm and (first[-1], cold[-1]) == (True, False) and first[2] != cold[2]
    db.sql("""SELECT *, user_id % 2 AS day FROM clicks
        TO TRAIN DeepFM WITH train.online_by = day, train.start = random
        LABEL clicked USING m INTO m""")
    assert db.events.notices.count("train.start has no effect") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("train.start = fitted, model.loss = hinge", "train.start = fitted needs"),
        ("train.average = true, train.num_workers = 2", "keep their last weights"),
    ],
)
def test_what_cannot_be_had_is_refused(db, options, message):
    db.sql(CLICKS)
    assert message in db.error(f"FROM clicks TO TRAIN DeepFM WITH {options} LABEL clicked INTO m")
