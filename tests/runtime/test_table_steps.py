"""The compiled loops of a step, against NumPy and against TensorFlow's own gather and gradients."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from parts import all_rows, all_weights, fit, take_steps, untrained
from sqlrec_runtime.families.network.embedding import updates
from sqlrec_runtime.families.network.embedding.in_graphs import embed, row_gradients
from sqlrec_runtime.families.network.embedding.lookup import LookupPlanner
from sqlrec_runtime.families.network.embedding.optimizers import TENSOR_OPS
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import TableLayout
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.families.network.training.graphs import graph_key
from sqlrec_runtime.features.encoded import Indexes
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.spec.columns import Category, Embedding, Label, Number
from sqlrec_runtime.spec.options import optimizers as specs

ROWS = 300
EXAMPLES = 64
COMPILED = [
    specs.Adam(learning_rate=0.1, beta_1=0.8),
    specs.AdamW(learning_rate=0.1, weight_decay=0.3, clipvalue=0.5),
    specs.Adagrad(),
    specs.Ftrl(l1_regularization_strength=0.1, l2_shrinkage_regularization_strength=0.2, beta=0.3),
]


@pytest.fixture(autouse=True)
def compile_small_batches(monkeypatch):
    monkeypatch.setattr(updates, "_COMPILED_FROM_FLOATS", 0)


def new_table(spec, singles=3, pooled=2):
    kind = TableKind(16, 1, spec, 0.1)
    field = Field("u", Embedding(Category("u"), 16), None)
    layout = TableLayout(kind, single=[field] * singles, pooled=[field] * pooled, capacity=ROWS)
    table = Table(kind, ROWS)
    table.reset(np.arange(ROWS), np.random.default_rng(0))
    return table, layout


def batches(layout):
    """Each has a lookup, and a gradient of its embeddings."""
    random = np.random.default_rng(1)
    for _ in range(4):
        lengths = random.integers(4, size=(EXAMPLES, layout.cells))
        items = random.integers(ROWS, size=lengths.sum(), dtype=np.int32)
        single = random.integers(ROWS, size=(EXAMPLES, len(layout.single)), dtype=np.int32)
        ids = Indexes(single, lengths, items, random.random(len(items), np.float32))
        shape = EXAMPLES, len(layout.single) + layout.cells, 17
        yield LookupPlanner(layout).plan(ids), random.standard_normal(shape, np.float32)


@pytest.mark.parametrize("is_long", [False, True], ids=["NumPy", "compiled"])
@pytest.mark.parametrize("fields", [(3, 2), (3, 0), (0, 1)], ids=["both", "single", "lists"])
@pytest.mark.parametrize("spec", COMPILED, ids=lambda spec: spec.name)
def test_a_step_equals_that_of_a_clusters_graph(spec, fields, is_long):
    table, layout = new_table(spec, *fields)
    twin, _ = new_table(spec, *fields)
    steps = updates.table_steps(table, layout, EXAMPLES, is_long)
    assert isinstance(steps, updates.CompiledTableSteps) == is_long
    for number, (lookup, gradient) in enumerate(batches(layout), 1):
        fetched = tf.constant(twin.read(lookup.rows))
        expected = embed(partial(tf.gather, fetched[:, :17]), lookup, layout)
        np.testing.assert_allclose(steps.embedded(lookup), expected, atol=1e-4)
        steps.update(lookup, gradient, 0.5, number)
        sums = row_gradients(tf.constant(gradient), lookup, layout)
        parts = twin.updated(TENSOR_OPS, fetched, sums, 0.5, tf.constant(float(number)))
        twin.write(lookup.rows, tf.concat(parts, axis=1))
    np.testing.assert_allclose(all_rows(table), all_rows(twin), rtol=1e-4, atol=1e-4)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(updates, "THREADS", threads)
        table, layout = new_table(COMPILED[0])
        steps = updates.table_steps(table, layout, EXAMPLES, is_long=True)
        for number, (lookup, gradient) in enumerate(batches(layout), 1):
            steps.update(lookup, gradient + steps.embedded(lookup), 1.0, number)
        results.append(all_rows(table))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("spec", [specs.Adam(amsgrad=True), specs.Adam(clipnorm=1), specs.Lamb()])
def test_other_optimizers_stay_in_numpy(spec):
    assert type(updates.table_steps(*new_table(spec), EXAMPLES, True)) is updates.TableSteps


def network_with(**options):
    ids = np.arange(32) % 8
    columns = {"u": pa.array(ids), "x": pa.array(np.sin(np.arange(32))), "y": pa.array(ids % 2)}
    features = [Embedding(Category("u"), 4), Number("x")]
    usual = {"model.hidden_units": [8], "model.dropout": 0.1, "model.batch_norm": True}
    options = {name.replace("__", "."): value for name, value in options.items()}
    return untrained(columns, features, Label("y", "binary", [0, 1]), usual | options)


@pytest.mark.parametrize("is_long", [False, True])
def test_a_trial_on_anothers_graphs_gives_the_model_that_it_gives_alone(is_long):
    other = {"model__dropout": 0.5, "optimizer__learning_rate": 0.03, "embedding__l2": 0.01}
    first, examples = network_with()
    take_steps(first, examples, 16, 5, is_long)
    first_weights = all_weights(first)
    first_outputs = first.outputs(examples.data)
    results = []
    for shares_graphs in (True, False):
        model, _ = network_with(**other)
        assert graph_key(model.settings, model.layout) == graph_key(first.settings, first.layout)
        if shares_graphs:
            model.graphs = first.graphs
        take_steps(model, examples, 16, 5, is_long)
        results.append(np.append(all_weights(model), model.outputs(examples.data)))
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(all_weights(first), first_weights)
    np.testing.assert_array_equal(first.outputs(examples.data), first_outputs)


@pytest.mark.parametrize(("dropout", "xla"), [(0.1, False), (0, True)])
def test_a_step_with_many_random_draws_is_not_compiled(dropout, xla):
    model, examples = network_with(model__hidden_units=[2048], model__dropout=dropout)
    take_steps(model, examples, 32, 1, is_long=True)
    assert list(model.graphs._traced) == [f"step of 32 rows, xla={xla}"]


def test_options_that_a_graph_holds_keep_trials_apart():
    changes = [{}, {"model__dropout": 0}, {"optimizer__beta_1": 0.5}, {"model__hidden_units": [9]}]
    models = [network_with(**each)[0] for each in changes]
    assert len({graph_key(each.settings, each.layout) for each in models}) == len(changes)


def test_a_step_that_was_compiled_while_the_rows_were_encoded_gives_the_same_model(monkeypatch):
    ids = np.arange(64) % 8
    columns = {"u": pa.array(ids), "tags": pa.array([[n, 9] for n in ids]), "y": pa.array(ids % 2)}
    features = [Embedding(Category("u"), 4), Embedding(Category("tags", pooled=True), 4)]
    options = {"model.hidden_units": [8], "model.dropout": 0.2, "train.max_steps": 400}
    # A model that trained in bfloat16 is scored by a float32 copy, which has graphs of its own.
    options["train.precision"] = "float32"
    results = []
    for least_values in (0, 10**9):
        name = "sqlrec_runtime.families.network.family._REHEARSED_FROM_VALUES"
        monkeypatch.setattr(name, least_values)
        model = fit(columns, features, Label("y", "binary", [0, 1]), options).scorer
        _, handles = model.graphs._traced["step of 8 rows, xla=True"]
        assert (handles[0] is model.variables[0].handle) == bool(least_values)
        results.append(all_weights(model))
    np.testing.assert_array_equal(*results)
