"""The dense half of a model: everything but the tables."""

from importlib import import_module

import keras
import tensorflow as tf

from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.models.inputs import Inputs
from sqlrec_runtime.spec.settings import TrainSettings


class Network(keras.Model):
    def __init__(self, inputs: Inputs, model: keras.Model) -> None:
        super().__init__(dtype="float32")
        self.arrange = inputs
        self.model = model

    def call(
        self, tables: list[tf.Tensor], numbers: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        return tf.cast(self.model(self.arrange(tables, numbers), training=training), tf.float32)


def build_network(
    encoder: Encoder, settings: TrainSettings, outputs: int, bfloat16: bool = False
) -> Network:
    model_type = settings.model_type
    factory = getattr(import_module(f"sqlrec_runtime.models.{model_type.module}"), model_type.name)
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    try:
        inputs = Inputs(encoder, outputs, settings.embedding.dim)
        network = Network(inputs, factory(outputs=outputs, **settings.model.model_dump()))
        tables = [tf.zeros((2, len(each.fields), each.kind.width)) for each in encoder.layouts]
        network(tables, tf.zeros((2, sum(scaler.width for scaler in encoder.scalers))))
    finally:
        keras.config.set_dtype_policy(previous_policy)
    return network
