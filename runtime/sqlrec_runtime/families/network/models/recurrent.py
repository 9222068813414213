"""Recurrent networks: Elman's, the LSTM (Hochreiter and Schmidhuber, 1997) and the GRU (Cho et al., 2014).

StackedRNN classifies rows by their sequences of ids. WindowRNN forecasts from a window of numbers.

Both take the dict that inputs.py describes, whose `inputs["linear"]` is the bias b.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs, Shapes
from sqlrec_runtime.families.network.models.layers import output_layer

_LAYERS = {"rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}


class Recurrence(keras.layers.Layer):
    """A stack of recurrent layers, from (batch, steps, inputs) to the top layer's last state.

    A step for which `present` is false changes no state.
    """

    def __init__(self, units: Sequence[int], kind: str, bidirectional: bool = False) -> None:
        super().__init__()
        # cuDNN's kernels do not convert to ONNX, and refuse a row with no steps.
        portable = {} if kind == "rnn" else {"use_cudnn": False}
        layers = [
            _LAYERS[kind](size, return_sequences=depth < len(units), **portable)
            for depth, size in enumerate(units, start=1)
        ]
        self.stack = list(map(keras.layers.Bidirectional, layers)) if bidirectional else layers
        if bidirectional:
            layers = [
                direction
                for wrapper in self.stack
                for direction in (wrapper.forward_layer, wrapper.backward_layer)
            ]
        # Without this, Keras warns that the layers do not pass the mask on.
        for layer in {*layers, *self.stack}:
            layer.supports_masking = True

    def call(self, values: tf.Tensor, present: tf.Tensor | None = None) -> tf.Tensor:
        for layer in self.stack:
            values = layer(values, mask=present)
        return values


class StackedRNN(keras.Model):
    """logit = b + W relu(V [the last state over each sequence, the other columns])"""

    def __init__(
        self,
        outputs: int,
        stack_units: Sequence[int],
        hidden_size: int,
        model_type: str,
        bidirectional: bool,
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.arguments = (tuple(stack_units), model_type, bidirectional)
        self.hidden = keras.layers.Dense(hidden_size, "relu")
        self.head = output_layer(outputs)

    def build(self, shapes: Shapes) -> None:
        self.readers = [Recurrence(*self.arguments) for _ in shapes["sequences"]]

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        fields = inputs["fields"]
        sequences = inputs["sequences"]
        parts = [fields[name] for name in sorted(fields) if name not in sequences]
        if inputs["numbers"].shape[1]:
            parts.append(inputs["numbers"])
        for reader, name in zip(self.readers, sorted(sequences), strict=True):
            parts.append(tf.cast(reader(sequences[name], inputs["masks"][name]), tf.float32))
        return inputs["linear"] + self.head(self.hidden(tf.concat(parts, axis=1)))


class WindowRNN(keras.Model):
    """values = b + W dropout(the last state over a row's numbers, as n_in steps of n_features)"""

    def __init__(
        self, outputs: int, n_in: int, n_features: int, stack_units: Sequence[int], model_type: str
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.window = (-1, n_in, n_features)
        self.reader = Recurrence(stack_units, model_type)
        self.dropout = keras.layers.Dropout(rate=0.2)
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        state = self.reader(tf.reshape(inputs["numbers"], self.window))
        return inputs["linear"] + self.head(self.dropout(state, training=training))
