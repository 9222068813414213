"""The `Family` of the XGBoost models: fits, saves and loads them."""

from typing import Any

from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.boosters import xgboost
from sqlrec_runtime.families.trees.booster_file import BOOSTER_FILE, booster_json, load_booster
from sqlrec_runtime.families.trees.boosting import fit_booster
from sqlrec_runtime.families.trees.scorer import TreeScorer
from sqlrec_runtime.families.trees.settings import TreeSettings
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


class Trees(RowFamily):
    def warm_up(self) -> None:
        xgboost()

    def scales_numbers(self, training: Training) -> bool:
        """Only the linear booster needs scaled numbers, since trees compare values by their order."""
        assert isinstance(training.settings, TreeSettings)
        return training.settings.booster == "gblinear"

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        # The schedule is the one that `fit_booster` returned: [{"updates": the number of rounds}].
        fixed_rounds = refit_schedule[0]["updates"] if refit_schedule else None
        return fit_booster(training, prepared, fixed_rounds)

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        assert isinstance(fitted.scorer, TreeScorer)
        upload.add(BOOSTER_FILE, booster_json(fitted.scorer.booster))

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> TreeScorer:
        return TreeScorer(encoder, objective, load_booster(stored))
