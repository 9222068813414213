"""A function: … TO TRAIN own_function.tower WITH model.sizes = [32, 16] …"""

import keras


def tower(outputs, sizes=(64,)):
    # A Sequential model gets the embeddings and the numbers as one flat vector.
    hidden = [keras.layers.Dense(size, "gelu") for size in sizes]
    return keras.Sequential([*hidden, keras.layers.Dense(outputs)])
