"""The observers of the training loop, which watch without changing it: the printed loss,
TensorBoard and the profiler.

A run is one training or one online slice.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.families.network.embedding.updates import TableSteps
from sqlrec_runtime.families.network.training.feed import Step
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.shared import TrainOptions

_BOARD_STEPS = 10  # The steps between two losses that TensorBoard gets
_HISTOGRAM_STEPS = 100  # The steps between two histograms of the activations


class Observer:
    """The hooks that the loop calls. `number` is the step's number within this run, from 1."""

    def before_step(self, number: int, step: Step) -> None: ...

    def after_step(self, number: int, loss: float) -> None: ...

    def validated(self, number: int, examples: Examples) -> None:
        """Called when the loop checks the model on these validation examples."""

    def evaluated(self, number: int, metrics: dict[str, float | None]) -> None:
        """Called with the metrics that a cluster's evaluator has measured."""

    def close(self) -> None: ...


@contextmanager
def observing(
    model: NeuralModel, options: TrainOptions, board: Board | None
) -> Iterator[list[Observer]]:
    """Creates the observers that the options ask for, and closes them after the block."""
    observers: list[Observer] = []
    if options.log_every_n_iter:
        observers.append(_Log(options.log_every_n_iter))
    if board is not None:
        observers.append(_TensorBoard(model, board))
    if options.profile_steps:
        folder = board.folder if board else Path("profile")
        observers.append(_Profiler(options.profile_steps, folder))
    with ExitStack() as stack:
        yield [stack.enter_context(closing(each)) for each in observers]


class _Log(Observer):
    def __init__(self, every: int) -> None:
        self._every = every

    def after_step(self, number: int, loss: float) -> None:
        if number % self._every == 0:
            emit(Notice(f"Step {number:,}: loss {loss:.5g}"))


class _TensorBoard(Observer):
    """Writes to TensorBoard. It adds the model's `clock`, so that steps count on through all runs."""

    def __init__(self, model: NeuralModel, board: Board) -> None:
        self._model = model
        self._board = board

    def before_step(self, number: int, step: Step) -> None:
        if number == 1 or number % _HISTOGRAM_STEPS == 0:
            for name, values in self._activations(step).items():
                self._board.histogram(f"activations/{name}", values, self._model.clock + number)

    def after_step(self, number: int, loss: float) -> None:
        if number == 1 or number % _BOARD_STEPS == 0:
            self._board.training(loss, self._model.clock + number)

    def validated(self, number: int, examples: Examples) -> None:
        self._board.validation(self._model.measure(examples), self._model.clock + number)

    def evaluated(self, number: int, metrics: dict[str, float | None]) -> None:
        self._board.validation(metrics, self._model.clock + number)

    def _activations(self, step: Step) -> dict[str, np.ndarray]:
        """Runs the batch once outside any graph, and returns each innermost layer's output."""
        network = self._model.network
        outputs = {}
        layers = [each for each in network.model._flatten_layers() if not each._layers]

        def recording(name: str, call: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
            def recorded(*arguments: object, **keywords: object) -> tf.Tensor:
                outputs[name] = call(*arguments, **keywords)
                return outputs[name]

            return recorded

        originals = [(layer, layer.call) for layer in layers]
        for index, (layer, call) in enumerate(originals, start=1):
            layer.call = recording(f"{index}_{type(layer).__name__}", call)
        try:
            tables = zip(self._model.tables, self._model.layout.tables, step.lookups, strict=True)
            embedded = [
                tf.constant(TableSteps(table, layout).embedded(lookup))
                for table, layout, lookup in tables
            ]
            outputs["output"] = network.call(embedded, tf.constant(step.numbers)).outputs
        finally:
            for layer, call in originals:
                layer.call = call
        outputs |= {f"table_{index}": each for index, each in enumerate(embedded)}
        tensors = {name: each for name, each in outputs.items() if tf.is_tensor(each)}
        return {
            name: keras.ops.convert_to_numpy(tf.cast(tensor, tf.float32))
            for name, tensor in tensors.items()
        }


class _Profiler(Observer):
    def __init__(self, steps: list[int], folder: Path) -> None:
        # Two numbers are the first and the last step. One is a count of steps from step 2 on, since
        # the first step compiles.
        self._first, self._last = steps if len(steps) == 2 else (2, steps[0] + 1)
        self._folder = folder.absolute()
        self._running = False
        self._ran = False

    def before_step(self, number: int, step: Step) -> None:
        if self._first <= number <= self._last and not self._ran:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                tf.profiler.experimental.start(str(self._folder))
            except tf.errors.OpError as error:
                raise Error(f"The profiler cannot start: {error.message}") from None
            self._running = True
            self._ran = True

    def after_step(self, number: int, loss: float) -> None:
        if number >= self._last and self._running:
            self.close()

    def close(self) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
            emit(Notice(f"The trace is in {self._folder}, for XProf or TensorBoard's profiler."))
        elif not self._ran:
            text = f"Training ended before step {self._first:,}: there is no trace."
            emit(Notice(text, warning=True))
