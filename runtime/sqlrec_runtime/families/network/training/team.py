"""The team of a network's training: the processes that share it, as the learner sees them.

`NetworkTeam` itself is one process that trains alone. Its subclasses in cluster/ decide where the
weights lie and how a step is run. The chief is the process that validates, reports and writes.
"""

from contextlib import AbstractContextManager, nullcontext

from sqlrec_runtime.families.base import Team
from sqlrec_runtime.families.network.embedding.storage import ArrayStorage, NewStorage
from sqlrec_runtime.families.network.training.loop import Loop
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.step import LocalTrainer, Trainer
from sqlrec_runtime.store.blobs import Blobs


class NetworkTeam(Team):
    batches = 1  # One update uses this many times train.batch_size rows.

    @property
    def new_storage(self) -> NewStorage:
        """The constructor of the storage for the embedding tables."""
        return ArrayStorage

    def dense_device(self) -> AbstractContextManager[object]:
        """Returns the context in which the dense variables must be created."""
        return nullcontext()

    def trainer(self, model: NeuralModel, batch_size: int, is_long: bool) -> Trainer:
        """Returns what runs the steps. `is_long` says whether the job is worth compiling for."""
        return LocalTrainer(model, batch_size, is_long)

    def shared(self, blobs: Blobs) -> Blobs:
        """Returns a view of the chief's blobs. All processes must make the same reads in the same
        order.
        """
        return blobs

    def run_loop(self, loop: Loop) -> None:
        """Plays this process's role in the training loop."""
        loop.run()

    def finish(self) -> None:
        """Lets the other processes exit, whether or not the training succeeded."""
