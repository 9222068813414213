"""Traces a network's functions into TensorFlow graphs, and shares those among networks of one shape.

Tracing and compiling can take longer than a short fit. So all trials of a search with the same
`graph_key` use the graphs of the first, each with its own variables.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.updates import ALIGNMENT
from sqlrec_runtime.families.network.layout import Layout, RowShape
from sqlrec_runtime.spec.models.reading import resolved_options
from sqlrec_runtime.spec.models.settings import TrainSettings

Function = Callable[..., tf.Tensor]

_LENT_FROM_BYTES = 2**18  # A smaller array is simply copied into a tensor.
# Options whose names end like this do not change a graph: they are variables, or only the tables
# use them.
_NOT_IN_GRAPHS = ("optimizer.learning_rate", "embedding.learning_rate", "embedding.l2")


class Graphs:
    """A cache of traced graphs, by name.

    A graph takes its variables as arguments, so it also serves another network of the same shape.
    """

    def __init__(self) -> None:
        # With each graph, the handles of the variables that it was traced with
        self._traced: dict[str, tuple[tf.types.experimental.ConcreteFunction, list[tf.Tensor]]] = {}

    def function(
        self,
        name: str,
        function: Function,
        specs: Sequence[tf.TensorSpec],
        variables: Sequence[tf.Variable],
    ) -> Function:
        """Returns `function` as a graph, whose calls skip tf.function's millisecond of checks.

        `variables` are all that it uses, in the same order for every network of this shape.
        """
        handles = [variable.handle for variable in variables]
        if name not in self._traced:
            graph = tf.function(function, autograph=False).get_concrete_function(*specs)
            self._traced[name] = graph, handles
        graph, first_handles = self._traced[name]
        # Swap the variables that the graph was traced with for this network's.
        replacements = dict(zip(map(id, first_handles), handles, strict=True))
        captured = [replacements.get(id(each), each) for each in graph.captured_inputs]

        def call(*arguments: object) -> tf.Tensor:
            tensors = map(_as_tensor, arguments)
            return graph.inference_fn.call_preflattened([*tensors, *captured])

        return call


def _as_tensor(values: object) -> tf.Tensor:
    """Converts to a tensor. A large, aligned array lends its memory, and is not copied."""
    if isinstance(values, np.ndarray) and values.nbytes >= _LENT_FROM_BYTES:
        is_aligned = values.flags.c_contiguous and values.ctypes.data % ALIGNMENT == 0
        if is_aligned and values.flags.writeable:
            return tf.experimental.dlpack.from_dlpack(values.__dlpack__())
    return tf.convert_to_tensor(values)


def graph_key(settings: TrainSettings, layout: Layout[RowShape]) -> Hashable:
    """Returns a key that is equal for built-in networks that can share their graphs.

    It is valid only among networks that use the same encoder. A dropout rate is a variable, so it
    only matters whether there is any.
    """
    options = {
        name: bool(value) if name.endswith("dropout") else value
        for name, value in resolved_options(settings).items()
        if not name.endswith(_NOT_IN_GRAPHS)
    }
    tables = [
        (table.kind.dim, table.kind.linear, [each.name for each in table.fields])
        for table in layout.tables
    ]
    return repr((settings.model_type.name, sorted(options.items()), tables))
