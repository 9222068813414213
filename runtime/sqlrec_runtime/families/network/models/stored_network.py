"""Rebuilds the dense part of a stored network in Keras, and loads its weights.

Scoring normally runs an ONNX graph instead. Keras is needed for a model that has no such graph, and
for exports. A warm start uses `restore_weights` too.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.declaration import find_network
from sqlrec_runtime.families.network.graphs import Graph
from sqlrec_runtime.families.network.layout import Layout, RowShape
from sqlrec_runtime.families.network.models.network import Architecture, Network, build_network
from sqlrec_runtime.families.network.models.to_onnx import Converter, NotConvertible
from sqlrec_runtime.features.encoded import Batch, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.options.declaration import names_in
from sqlrec_runtime.store.stored import StoredModel

WEIGHTS_FILE = "network.weights.h5"


class StoredNetwork:
    def __init__(self, stored: StoredModel, layout: Layout[RowShape], objective: Objective) -> None:
        self._stored = stored
        self.network = build_network(_architecture(stored), layout, objective)
        restore_weights(stored, self.network)

    def graph(self, with_labels: bool) -> Graph:
        """Returns a function that takes and gives the same arrays as the model's ONNX graph would."""

        def outputs(*tensors: tf.Tensor) -> list[tf.Tensor]:
            return list(self.network.named_outputs(tensors, with_labels).values())

        specs = self.network.input_specs(with_labels)
        function = tf.function(outputs, autograph=False).get_concrete_function(*specs)

        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [each.numpy() for each in function(*map(tf.convert_to_tensor, inputs))]

        return run

    def as_onnx(self, encoder: Encoder, inputs_of: Callable[[Batch], list[np.ndarray]]) -> bytes:
        """Converts the network to ONNX, and checks the result on the model's stored typical rows."""
        typical = load_background(self._stored)
        columns = dict(zip(typical.column_names, typical.columns, strict=True))
        sample = inputs_of(encoder.encode(columns, Tally()))
        try:
            return Converter(self.network, with_labels=False).convert(sample)
        except NotConvertible as error:
            raise Error(
                f"{self._stored} does not convert to ONNX: {error}. Export it as a SavedModel."
            ) from None


def restore_weights(stored: StoredModel, network: Network) -> None:
    """Loads the stored dense weights into a network that has just been built."""
    with scratch_folder() as folder, warnings.catch_warnings(action="ignore"):
        (folder / WEIGHTS_FILE).write_bytes(stored.read(WEIGHTS_FILE))
        try:
            network.load_weights(folder / WEIGHTS_FILE)
        except ValueError as error:
            layers = str(error).partition("could not be loaded:")[2] or str(error)
            raise Error(
                f"The weights of {stored} do not fit {network.kind.name} as it is now: its code or "
                f"its model.* options have changed. Restore them, or train anew. {layers.strip()[:300]}"
            ) from None


def _architecture(stored: StoredModel) -> Architecture:
    """Reads the architecture from the options as they were stored, without checking them.

    Today's checks could refuse what an older release accepted.
    """
    kind = find_network(stored.metadata.type)
    options = stored.metadata.options
    # The first group has the constructor's keywords. Other groups also have model.* options.
    shared = names_in(kind.option_groups({})[1:])
    keywords = {
        name.removeprefix("model."): value
        for name, value in options.items()
        if name.startswith("model.") and name not in shared
    }
    return Architecture(kind, keywords, options["embedding.dim"])
