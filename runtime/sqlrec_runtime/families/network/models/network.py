"""Builds and runs the dense part of a model: everything but the embedding tables.

`Network` takes the tables' outputs and the numbers, arranges them as inputs.py describes, and runs
the model on them. The model is built in or a user's own, and is either a plain Keras model or an
`Estimator`, which defines its own loss. `Network` gives training, scoring and exports one interface
to all of these.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network import custom_model
from sqlrec_runtime.families.network.layout import Layout, RowShape
from sqlrec_runtime.families.network.model_type import NetworkType
from sqlrec_runtime.families.network.models.estimator import Estimator, EstimatorSpec, Mode
from sqlrec_runtime.families.network.models.inputs import Inputs, ModelInputs
from sqlrec_runtime.families.network.models.layers import flatten_inputs
from sqlrec_runtime.families.network.models.losses import TensorObjective
from sqlrec_runtime.metrics.objective import Objective

_PROBE_ROWS = 3  # The size of the batch of zeros on which a new network creates its weights
_TINY = 1e-30  # It keeps the logarithm of a probability finite.


class Architecture(NamedTuple):
    """What decides a network's layers, beside its inputs and its label."""

    kind: NetworkType
    keywords: dict[str, object]  # The model.* options, for its constructor
    dim: int  # The width to which embeddings of several widths are projected


class Scored(NamedTuple):
    # (batch, outputs). When an estimator is given labels, this is only a placeholder.
    outputs: tf.Tensor
    losses: tf.Tensor | None  # One for each row, if labels were given


class Network(keras.Model):
    """A model together with the layer that arranges its inputs, and with its loss."""

    def __init__(
        self, inputs: Inputs, model: keras.Layer, objective: Objective, kind: NetworkType
    ) -> None:
        super().__init__(dtype="float32")
        self.arrange = inputs
        self.model = model
        self.objective = TensorObjective(objective)
        self.kind = kind
        self.own_optimizers = _Untracked()  # An estimator's, each with its variables
        self.has_row_losses = True  # False once an estimator has given one loss for a whole batch

    def call(
        self,
        tables: list[tf.Tensor],
        numbers: tf.Tensor,
        labels: tf.Tensor | None = None,
        training: bool = False,
    ) -> Scored:
        inputs = self.arrange(tables, numbers)
        with self.users_code():
            if isinstance(self.model, Estimator):
                return self._estimate(self.model, inputs, labels, training)
            outputs = self._checked_outputs(
                self.model(self._declared_inputs(inputs), training=training)
            )
        return Scored(outputs, None if labels is None else self.objective.losses(outputs, labels))

    def vectors(self, tables: list[tf.Tensor], numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a retrieval model's user vectors and item vectors."""
        return self.model.vectors(self.arrange(tables, numbers))

    @property
    def has_own_loss(self) -> bool:
        """Whether the loss is the model's own, as with a user's estimator or two towers.

        The other built-in estimators use the statement's loss.
        """
        is_users_estimator = self.kind.module is not None and isinstance(self.model, Estimator)
        return is_users_estimator or bool(self.kind.sides)

    def input_specs(self, with_labels: bool, rows: int | None = None) -> list[tf.TensorSpec]:
        """Returns the specs of the inputs: each table's output, the numbers, and any labels."""
        layout = self.arrange.layout
        label_width = self.objective.label.width
        shapes = [[len(table.single) + table.cells, table.kind.width] for table in layout.tables]
        shapes.append([layout.dense_width])
        if with_labels:
            shapes.append([label_width] if label_width > 1 else [])
        return [tf.TensorSpec([rows, *shape], tf.float32) for shape in shapes]

    def named_outputs(self, inputs: Sequence[tf.Tensor], with_labels: bool) -> dict[str, tf.Tensor]:
        """Returns what a stored graph gives for the inputs of `input_specs`: see ../graphs.py."""
        if with_labels:
            return {"losses": self.call(list(inputs[:-2]), *inputs[-2:]).losses}
        tables = list(inputs[:-1])
        numbers = inputs[-1]
        if not self.kind.sides:
            return {"outputs": self.call(tables, numbers).outputs}
        user, item = self.vectors(tables, numbers)
        return {
            "outputs": tf.reduce_sum(user * item, axis=1, keepdims=True),
            "user": user,
            "item": item,
        }

    def users_code(self) -> AbstractContextManager[None]:
        """Returns a context that reports exceptions as failures of the user's model, if it is one."""
        return custom_model.users_code(self.kind.name) if self.kind.module else nullcontext()

    def _declared_inputs(self, inputs: Mapping[str, Any]) -> object:
        """Returns the inputs in the form that the model takes.

        A Sequential or functional model takes only the inputs that it declares.
        """
        declared = getattr(self.model, "_inputs_struct", None)
        if isinstance(declared, dict):
            selected = {}
            for key, part in declared.items():
                if isinstance(part, dict):
                    selected[key] = {name: inputs[key][name] for name in part}
                else:
                    selected[key] = inputs[key]
            return selected
        if declared is not None or isinstance(self.model, keras.Sequential):
            return flatten_inputs(inputs["embeddings"], inputs["numbers"])
        return inputs

    def _estimate(
        self, estimator: Estimator, inputs: ModelInputs, labels: tf.Tensor | None, training: bool
    ) -> Scored:
        """Calls an estimator's model_fn. It gives outputs without labels, and losses with them."""
        if labels is None:
            mode = Mode.PREDICT
        elif training:
            mode = Mode.TRAIN
        else:
            mode = Mode.EVAL
        task = self.objective.label.task
        if labels is not None and task == "multiclass":
            labels = tf.cast(labels, tf.int32)
        spec = estimator.model_fn(inputs, labels, mode)
        if not isinstance(spec, EstimatorSpec):
            raise self._model_error(
                f"must return an EstimatorSpec from model_fn, not {type(spec).__name__}"
            )
        if mode is Mode.TRAIN:
            self.own_optimizers.pairs = list(spec.optimizers)
            if spec.optimizer:
                self.own_optimizers.pairs.append((spec.optimizer, estimator.trainable_variables))
        if labels is None:
            return Scored(self._logits(spec), losses=None)
        if spec.loss is None:
            raise self._model_error(f"gives no loss in {mode.name} mode")
        losses = tf.cast(spec.loss, tf.float32)
        rows = tf.shape(labels)[0]
        if losses.shape.rank == 0:
            self.has_row_losses = False
            losses = tf.fill([rows], losses)
        elif losses.shape.rank > 1 and losses.shape[1] != 1:
            raise self._model_error(
                f"gives a loss of shape {losses.shape}: expected one number for each row"
            )
        return Scored(inputs["linear"], tf.reshape(losses, [-1]))

    def _logits(self, spec: EstimatorSpec) -> tf.Tensor:
        """Returns an estimator's logits, or else derives raw outputs from its predictions."""
        predictions = spec.predictions
        if isinstance(predictions, dict):  # As TensorFlow's own estimators gave them
            logits = predictions.get("logits")
            predictions = predictions.get("probabilities", predictions.get("predictions"))
        else:
            logits = spec.logits
        if logits is not None:
            return self._checked_outputs(logits)
        if predictions is None:
            raise self._model_error("gives neither predictions nor logits")
        values = self._checked_outputs(predictions)
        task = self.objective.label.task
        if task == "regression":
            return values
        # Anything but a probability becomes NaN, which is reported.
        logs = tf.math.log(values + _TINY)
        return logs - tf.math.log(1 - values + _TINY) if task == "binary" else logs

    def _checked_outputs(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the outputs as (batch, outputs) in float32, or raises if they have another shape."""
        width = self.objective.label.outputs
        if tf.is_tensor(outputs):
            shape = tuple(outputs.shape)
            is_matrix = shape[1:] == (width,)
            is_vector = len(shape) == 1 and width == 1
            if is_matrix or is_vector:
                return tf.reshape(tf.cast(outputs, tf.float32), (-1, width))
            actual = f"the shape {('batch', *shape[1:])}".replace("'batch'", "batch")
        else:
            actual = type(outputs).__name__
        raise self._model_error(
            f"must give (batch, {width}), as `outputs` says, but gives {actual}"
        )

    def _model_error(self, text: str) -> Error:
        return Error(f"The model {self.kind.name} {text}.")


class _Untracked:
    """Keeps optimizers out of the network's own weights."""

    def __init__(self) -> None:
        self.pairs: list[tuple[keras.Optimizer, Sequence[keras.Variable]]] = []


def scales_labels(kind: NetworkType) -> bool:
    """Whether a regression's labels are standardized for this model. A user's own can opt out."""
    if not kind.module:
        return True
    return getattr(custom_model.import_factory(kind.factory), "scales_labels", True)


def build_network(
    architecture: Architecture,
    layout: Layout[RowShape],
    objective: Objective,
    bfloat16: bool = False,
) -> Network:
    """Constructs a network, and runs it once on zeros so that all its weights exist."""
    kind, keywords, dim = architecture
    label = objective.label
    outputs = [part.outputs for part in label.parts] if kind.takes_several_labels else label.outputs
    with _precision(bfloat16):
        model = _construct(kind, outputs, keywords)
        if isinstance(model, Estimator):
            model.objective = TensorObjective(objective)
            model.built = True
        network = Network(Inputs(layout, kind, dim, label.outputs), model, objective, kind)
        specs = network.input_specs(with_labels=True, rows=_PROBE_ROWS)
        *tables, numbers, labels = (tf.zeros(each.shape) for each in specs)
        # This uses `call` directly, because `__call__` would rewrap a user's error in Keras's words.
        network.call(tables, numbers)
        network.built = True
        if isinstance(model, Estimator):
            # Only a call in training mode shows its optimizers. That call must leave no trace.
            before = [(variable, variable.numpy()) for variable in network.variables]
            network.call(tables, numbers, labels, training=True)
            for variable, value in before:
                variable.assign(value)
    return network


def _construct(
    kind: NetworkType, outputs: int | list[int], keywords: dict[str, object]
) -> keras.Layer:
    """Calls the constructor of the built-in model or of the user's own."""
    if not kind.module:
        module, _, name = kind.factory.rpartition(".")
        factory = getattr(import_module(f"sqlrec_runtime.families.network.models.{module}"), name)
        return factory(outputs=outputs, **keywords)
    with custom_model.users_code(kind.name):
        model = custom_model.constructor(kind.factory, outputs, keywords)()
    if not isinstance(model, keras.Layer):
        raise Error(
            f"{kind.name} must give a keras.Model or an Estimator, not {type(model).__name__}."
        )
    return model


@contextmanager
def _precision(bfloat16: bool) -> Iterator[None]:
    """Sets the precision of the Keras layers that are created within the block."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
