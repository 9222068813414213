"""An Estimator: … TO TRAIN own_estimator.Costly WITH model.miss_cost = 5 …"""

import keras
from keras import ops

from sqlrec_runtime import Estimator, EstimatorSpec, Mode


class Costly(Estimator):
    """A binary classifier to which a missed positive costs more than a false alarm."""

    def __init__(self, miss_cost=3.0):
        super().__init__()
        self.miss_cost = miss_cost
        self.head = keras.layers.Dense(1)
        self.optimizer = keras.optimizers.Adam(0.01)

    def model_fn(self, features, labels, mode):
        logits = features["linear"] + self.head(ops.sum(features["embeddings"], axis=1))
        chance = ops.sigmoid(logits[:, 0])
        if mode == Mode.PREDICT:
            return EstimatorSpec(mode, predictions=chance)
        loss = ops.binary_crossentropy(labels, logits[:, 0], from_logits=True)
        loss *= 1 + (self.miss_cost - 1) * labels
        return EstimatorSpec(mode, predictions=chance, loss=loss, optimizer=self.optimizer)
