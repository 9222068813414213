"""Options that a script may bring and that mean nothing for its model. Each gets a notice."""

import re
from collections.abc import Iterable

from sqlrec_runtime.spec.catalog import ModelType
from sqlrec_runtime.spec.columns import DEFAULT_GROUP, LINEAR_GROUP

_NO_MEANING = {
    "model.n_batches_per_layer": "trees are grown on all rows at once",
    "model.center_bias": "trees always start from the label's mean",
    "model.model_dir": "models are kept by name in the store",
    "train.disk_cache": "rows are always staged on disk",
    "loss.from_logits": "models always give logits",
    "predict.num_workers": "one process scores the rows",
    "predict.extra_outputs": "a model has one output",
}
_NETWORKS_ONLY = (
    "train.epoch train.batch_size train.max_steps train.precision train.micro_batches "
    "train.save_checkpoints_steps train.save_checkpoints_secs train.keep_checkpoint_max "
    "train.profile_steps train.inter_threads validation.steps validation.start_delay_secs "
    "validation.throttle_secs"
)
_CLUSTERS = (
    "train.num_workers",
    "train.num_ps",
    "train.num_evaluator",
    "train.max_restarts",
    "train.peer_timeout_secs",
)
_VECTORS_ONLY = ("embedding.dim", "embedding.dynamic_dim")
_RESOURCE = re.compile(r"train\.(worker|ps|evaluator)_(cpu|gpu|memory)")


def moot_options(names: Iterable[str], model: ModelType | None = None) -> dict[str, str]:
    """Those of `names` that change nothing, each with the reason."""
    reasons = {}
    for name in names:
        if name in _NO_MEANING and not (model and model.is_own and name.startswith("model.")):
            reasons[name] = _NO_MEANING[name]
        elif model and model.trees and name in _NETWORKS_ONLY.split():
            reasons[name] = "a tree model runs its rounds on all rows"
        elif model and model.trees and (name in _CLUSTERS or _RESOURCE.fullmatch(name)):
            reasons[name] = "a tree model trains in one process"
        elif model and name in _VECTORS_ONLY and model.groups == (DEFAULT_GROUP, LINEAR_GROUP):
            reasons[name] = "a linear model has one weight for each id"
    return reasons
