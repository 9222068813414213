"""Seconds for one batch of bucketized columns through tf.feature_column, in DeepCTR's environment.

python feature_columns.py COLUMNS BOUNDARIES DIM BATCH
"""

import sys
import time

import numpy as np
import tensorflow as tf

count, cuts, dim, batch = map(int, sys.argv[1:])
columns = tf.feature_column
boundaries = np.linspace(-1, 1, cuts).tolist()
numbers = (columns.numeric_column(f"x{index}") for index in range(count))
layer = tf.keras.layers.DenseFeatures(
    [columns.embedding_column(columns.bucketized_column(each, boundaries), dim) for each in numbers]
)
inputs = {f"x{index}": tf.random.uniform((batch, 1), -1, 1) for index in range(count)}
forward, times = tf.function(layer, autograph=False).get_concrete_function(inputs), []
for _ in range(12):
    started = time.time()
    forward(inputs).numpy()
    times.append(time.time() - started)
print(np.median(times))
