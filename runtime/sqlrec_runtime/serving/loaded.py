"""A stored model, scoring in the caller's own process."""

from typing import Any, Literal

import numpy as np

from sqlrec_runtime.data.frames import arrays_of
from sqlrec_runtime.families.network.training.saving import load_model
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options import PredictOptions
from sqlrec_runtime.spec.outputs import choose_outputs
from sqlrec_runtime.store.store import StoredModel

_ROWS_AT_A_TIME = 131_072


class LoadedModel:
    def __init__(self, stored: StoredModel) -> None:
        self.metadata: ModelMetadata = stored.metadata
        self._model = load_model(stored)
        self._kinds = choose_outputs(self.metadata, None, "p")
        for _, vocabulary in self._model.encoder.vocabularies():
            vocabulary.prepare_for_small_batches()

    def predict(
        self, frame: Any, output: Literal["probability", "class"] | None = None
    ) -> np.ndarray:
        """What TO PREDICT would write for each row of a pandas, Polars or Arrow frame.

        Several labels give a column each.
        """
        model, kinds = self._model, self._kinds
        if output is not None:
            settings = statement_settings("PREDICT", PredictOptions, {"predict.output": output})
            kinds = choose_outputs(self.metadata, settings.output, "p")
        columns = arrays_of(frame, model.encoder.columns)
        outputs, count = [np.zeros((0, model.objective.label.outputs), np.float32)], len(columns[0])
        for start in range(0, count, _ROWS_AT_A_TIME):
            parts = (
                columns
                if count <= _ROWS_AT_A_TIME
                else [each.slice(start, _ROWS_AT_A_TIME) for each in columns]
            )
            batch = model.encoder.encode(
                dict(zip(model.encoder.columns, parts, strict=True)), Tally()
            )
            outputs.append(model.outputs(Encoded.of(batch)))
        label = model.objective.label
        if label.task == "regression":
            return model.objective.predictions(np.concatenate(outputs))
        found = prediction_columns(model.objective, np.concatenate(outputs), kinds)
        targets = [found[name].to_numpy(zero_copy_only=False, writable=True) for name in kinds]
        return np.column_stack(targets) if label.task == "several" else targets[0]

    def __repr__(self) -> str:
        return f"<{self.metadata.type} {self.metadata.name}@{self.metadata.version}>"
