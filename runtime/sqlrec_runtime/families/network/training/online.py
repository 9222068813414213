"""Online training of a network: it learns from one slice of rows after another, with the same tables.

`OnlineNetwork` implements the `OnlineLearner` protocol of families/base.py.
"""

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.network.table_kinds import table_bytes
from sqlrec_runtime.families.network.training.learner import Learner
from sqlrec_runtime.families.network.training.saving import save_state
from sqlrec_runtime.features.preparing import prepare
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


class OnlineNetwork:
    """The learner for a job of `slices` slices, each of about `rows` rows."""

    def __init__(self, family: RowFamily, training: Training, slices: int, rows: int) -> None:
        self._family = family
        self._training = training
        self.encoder, chunks = training.new_encoder()
        self._learner = Learner(training, self.encoder, chunks, job=(slices, rows))
        self.clock = self._learner.clock
        self._is_first = True
        if training.base is not None:
            # A warm start's tables are loaded before any slice is counted, and need room already.
            size = table_bytes(self._learner.layout, training.settings)
            training.team.make_room(size, may_shrink=False)

    def scorer(self) -> Scorer | None:
        return self._learner.scorer()

    def learn(self, rows: Rows) -> Fitted:
        """Counts and encodes one slice, and trains on it."""
        training = self._training
        prepared = prepare(
            self.encoder,
            training.label,
            [rows],
            validation=None,
            folder=training.folder,
            scaled=True,
            dims_of=lambda: self._family.embedding_dims(training, self.encoder),
            announce=self._is_first,
        )
        self._is_first = False
        fitted = self._learner.run(prepared)
        self.clock = self._learner.clock
        return fitted

    def save_checkpoint(self, upload: Upload, fitted: Fitted, previous: StoredModel | None) -> None:
        """Saves what training needs to go on, without the ONNX graphs that only scoring needs."""
        self._family.save_encoding(upload, fitted, save_state(upload, fitted, previous))
