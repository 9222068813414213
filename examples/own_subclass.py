"""A Keras subclass: … TO TRAIN own_subclass.Residual WITH model.units = 32 …"""

import keras


class Residual(keras.Model):
    def __init__(self, outputs, units=64):
        super().__init__()
        self.first = keras.layers.Dense(units, "relu")
        self.block = keras.layers.Dense(units, "relu")
        self.head = keras.layers.Dense(outputs)
        self.flatten = keras.layers.Flatten()

    def call(self, inputs, training=False):
        flat = self.flatten(inputs["embeddings"])
        hidden = self.first(keras.ops.concatenate([flat, inputs["numbers"]], axis=1))
        return inputs["linear"] + self.head(hidden + self.block(hidden))
