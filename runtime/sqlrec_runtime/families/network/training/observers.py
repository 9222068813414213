"""What watches a training without changing it: the log, TensorBoard and the profiler."""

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

_BOARD_STEPS = 10
_HISTOGRAM_STEPS = 100


class Observer:
    def before_step(self, number: int, step: Step) -> None: ...

    def after_step(self, number: int, loss: float) -> None: ...

    def validated(self, number: int, examples: Examples) -> None: ...

    def evaluated(self, number: int, metrics: dict[str, float | None]) -> None: ...

    def close(self) -> None: ...


@contextmanager
def observing(
    model: NeuralModel, options: TrainOptions, board: Board | None
) -> Iterator[list[Observer]]:
    observers: list[Observer] = []
    if options.log_every_n_iter:
        observers.append(_Log(options.log_every_n_iter))
    if board is not None:
        observers.append(_TensorBoard(model, board))
    if options.profile_steps:
        observers.append(
            _Profiler(options.profile_steps, board.folder if board else Path("profile"))
        )
    with ExitStack() as stack:
        yield [stack.enter_context(closing(each)) for each in observers]


class _Log(Observer):
    def __init__(self, every: int) -> None:
        self._every = every

    def after_step(self, number: int, loss: float) -> None:
        if number % self._every == 0:
            emit(Notice(f"Step {number:,}: loss {loss:.5g}"))


class _TensorBoard(Observer):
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
        """Runs the batch once outside any graph, with each innermost layer's output noted."""
        network = self._model.network
        found = {}
        layers = [each for each in network.model._flatten_layers() if not each._layers]

        def noting(name: str, call: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
            def noted(*arguments: object, **keywords: object) -> tf.Tensor:
                found[name] = call(*arguments, **keywords)
                return found[name]

            return noted

        originals = [(layer, layer.call) for layer in layers]
        for index, (layer, call) in enumerate(originals, 1):
            layer.call = noting(f"{index}_{type(layer).__name__}", call)
        try:
            tables = zip(self._model.tables, self._model.layout.tables, step.lookups, strict=True)
            embedded = [
                tf.constant(TableSteps(table, layout).embedded(lookup))
                for table, layout, lookup in tables
            ]
            found["output"] = network.call(embedded, tf.constant(step.numbers)).outputs
        finally:
            for layer, call in originals:
                layer.call = call
        found |= {f"table_{index}": each for index, each in enumerate(embedded)}
        tensors = {name: each for name, each in found.items() if tf.is_tensor(each)}
        return {
            name: keras.ops.convert_to_numpy(tf.cast(t, tf.float32)) for name, t in tensors.items()
        }


class _Profiler(Observer):
    def __init__(self, steps: list[int], folder: Path) -> None:
        # One number is a count. The first step, which compiles, is left out.
        self._first, self._last = steps if len(steps) == 2 else (2, steps[0] + 1)
        self._folder = folder.absolute()
        self._running = self._ran = False

    def before_step(self, number: int, step: Step) -> None:
        if self._first <= number <= self._last and not self._ran:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                tf.profiler.experimental.start(str(self._folder))
            except tf.errors.OpError as error:
                raise Error(f"The profiler cannot start: {error.message}") from None
            self._running = self._ran = True

    def after_step(self, number: int, loss: float) -> None:
        if number >= self._last and self._running:
            self.close()

    def close(self) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
            emit(Notice(f"The trace is in {self._folder}, for XProf or TensorBoard's profiler."))
        elif not self._ran:
            emit(Notice(f"Training ended before step {self._first:,}: there is no trace.", True))
