"""The dense half of a model: everything but the tables. Both paths meet here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network import custom_model as own
from sqlrec_runtime.families.network.layout import Layout, RowShape
from sqlrec_runtime.families.network.model_type import NetworkType
from sqlrec_runtime.families.network.models.estimator import Estimator, EstimatorSpec, Mode
from sqlrec_runtime.families.network.models.inputs import Inputs, ModelInputs
from sqlrec_runtime.families.network.models.layers import flatten_inputs
from sqlrec_runtime.families.network.models.losses import TensorObjective
from sqlrec_runtime.metrics.objective import Objective

_PROBE_ROWS = 3
_TINY = 1e-30


class Architecture(NamedTuple):
    kind: NetworkType
    keywords: dict[str, object]
    dim: int  # To which embeddings of several widths are projected


class Scored(NamedTuple):
    outputs: tf.Tensor
    losses: tf.Tensor | None  # One for each row, if labels were given


class Network(keras.Model):
    def __init__(
        self, inputs: Inputs, model: keras.Layer, objective: Objective, kind: NetworkType
    ) -> None:
        super().__init__(dtype="float32")
        self.arrange = inputs
        self.model = model
        self.objective = TensorObjective(objective)
        self.kind = kind
        self.own_optimizers = _Untracked()  # An estimator's, each with its variables
        self.has_row_losses = True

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
            outputs = self._shaped(self.model(self._accepted(inputs), training=training))
        return Scored(outputs, None if labels is None else self.objective.losses(outputs, labels))

    def vectors(self, tables: list[tf.Tensor], numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A retrieval model's user and item vectors."""
        return self.model.vectors(self.arrange(tables, numbers))

    @property
    def has_own_loss(self) -> bool:
        """The built-in estimators use the statement's, except for retrieval."""
        is_users = self.kind.module is not None and isinstance(self.model, Estimator)
        return is_users or bool(self.kind.sides)

    def input_specs(self, with_labels: bool, rows: int | None = None) -> list[tf.TensorSpec]:
        layout = self.arrange.layout
        size = self.objective.label.width
        shapes = [[len(each.single) + each.cells, each.kind.width] for each in layout.tables]
        shapes += [[layout.dense_width], *[[size] * (size > 1)] * with_labels]
        return [tf.TensorSpec([rows, *shape], tf.float32) for shape in shapes]

    def named_outputs(self, inputs: Sequence[tf.Tensor], with_labels: bool) -> dict[str, tf.Tensor]:
        """What a stored graph gives for the inputs of `input_specs`: see graphs.py."""
        if with_labels:
            return {"losses": self.call(list(inputs[:-2]), *inputs[-2:]).losses}
        tables = list(inputs[:-1])
        numbers = inputs[-1]
        if not self.kind.sides:
            return {"outputs": self.call(tables, numbers).outputs}
        user, item = self.vectors(tables, numbers)
        return {"outputs": tf.reduce_sum(user * item, 1, keepdims=True), "user": user, "item": item}

    def users_code(self) -> AbstractContextManager[None]:
        return own.users_code(self.kind.name) if self.kind.module else nullcontext()

    def _accepted(self, inputs: Mapping[str, Any]) -> object:
        """A Sequential or functional model takes only the inputs that it declares."""
        declared = getattr(self.model, "_inputs_struct", None)
        if isinstance(declared, dict):
            return {
                key: {name: inputs[key][name] for name in part}
                if isinstance(part, dict)
                else inputs[key]
                for key, part in declared.items()
            }
        if declared is not None or isinstance(self.model, keras.Sequential):
            return flatten_inputs(inputs["embeddings"], inputs["numbers"])
        return inputs

    def _estimate(
        self, estimator: Estimator, inputs: ModelInputs, labels: tf.Tensor | None, training: bool
    ) -> Scored:
        mode = Mode.PREDICT if labels is None else Mode.TRAIN if training else Mode.EVAL
        task = self.objective.label.task
        if labels is not None and task == "multiclass":
            labels = tf.cast(labels, tf.int32)
        spec = estimator.model_fn(inputs, labels, mode)
        if not isinstance(spec, EstimatorSpec):
            raise self._fault(
                f"must return an EstimatorSpec from model_fn, not {type(spec).__name__}"
            )
        if mode is Mode.TRAIN:
            whole = [(spec.optimizer, estimator.trainable_variables)] if spec.optimizer else []
            self.own_optimizers.pairs = [*spec.optimizers, *whole]
        if labels is None:
            return Scored(self._logits(spec), None)
        if spec.loss is None:
            raise self._fault(f"gives no loss in {mode.name} mode")
        losses = tf.cast(spec.loss, tf.float32)
        rows = tf.shape(labels)[0]
        if losses.shape.rank == 0:
            self.has_row_losses, losses = False, tf.fill([rows], losses)
        elif losses.shape.rank > 1 and losses.shape[1] != 1:
            raise self._fault(
                f"gives a loss of shape {losses.shape}: expected one number for each row"
            )
        return Scored(inputs["linear"], tf.reshape(losses, [-1]))

    def _logits(self, spec: EstimatorSpec) -> tf.Tensor:
        given = spec.predictions
        if isinstance(given, dict):  # As TensorFlow's own estimators gave them
            logits = given.get("logits")
            given = given.get("probabilities", given.get("predictions"))
        else:
            logits = spec.logits
        if logits is not None:
            return self._shaped(logits)
        if given is None:
            raise self._fault("gives neither predictions nor logits")
        values = self._shaped(given)
        task = self.objective.label.task
        if task == "regression":
            return values
        # Anything but a probability becomes NaN, which is reported.
        logs = tf.math.log(values + _TINY)
        return logs - tf.math.log(1 - values + _TINY) if task == "binary" else logs

    def _shaped(self, outputs: tf.Tensor) -> tf.Tensor:
        wanted = self.objective.label.outputs
        shape = tuple(outputs.shape) if tf.is_tensor(outputs) else None
        if shape is None or not shape or shape[1:] not in ((wanted,), () if wanted == 1 else None):
            found = (
                type(outputs).__name__ if shape is None else f"the shape {('batch', *shape[1:])}"
            )
            raise self._fault(f"must give (batch, {wanted}), as `outputs` says, but gives {found}")
        return tf.reshape(tf.cast(outputs, tf.float32), (-1, wanted))

    def _fault(self, text: str) -> Error:
        return Error(f"The model {self.kind.name} {text}.".replace("'batch'", "batch"))


class _Untracked:
    """Keeps optimizers out of the network's own weights."""

    def __init__(self) -> None:
        self.pairs: list[tuple[keras.Optimizer, Sequence[keras.Variable]]] = []


def scales_labels(kind: NetworkType) -> bool:
    return getattr(own.import_factory(kind.factory), "scales_labels", True) if kind.module else True


def build_network(
    architecture: Architecture,
    layout: Layout[RowShape],
    objective: Objective,
    bfloat16: bool = False,
) -> Network:
    (kind, keywords, dim) = architecture
    label = objective.label
    outputs = [part.outputs for part in label.parts] if kind.takes_several_labels else label.outputs
    with _precision(bfloat16):
        model = _construct(kind, outputs, keywords)
        if isinstance(model, Estimator):
            model.objective, model.built = TensorObjective(objective), True
        network = Network(Inputs(layout, kind, dim, label.outputs), model, objective, kind)
        specs = network.input_specs(with_labels=True, rows=_PROBE_ROWS)
        *tables, numbers, labels = (tf.zeros(each.shape) for each in specs)
        # Keras would rewrap a user's error in its own words.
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
    if not kind.module:
        module, _, name = kind.factory.rpartition(".")
        factory = getattr(import_module(f"sqlrec_runtime.families.network.models.{module}"), name)
        return factory(outputs=outputs, **keywords)
    with own.users_code(kind.name):
        model = own.constructor(kind.factory, outputs, keywords)()
    if not isinstance(model, keras.Layer):
        raise Error(
            f"{kind.name} must give a keras.Model or an Estimator, not {type(model).__name__}."
        )
    return model


@contextmanager
def _precision(bfloat16: bool) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
