"""Options that a script may bring and that mean nothing for its model. Each gets a notice."""

import re
from collections.abc import Iterable
from typing import Protocol

OF_NETWORKS = re.compile(
    r"train\.(epoch|batch_size|max_steps|precision|micro_batches|save_checkpoints_(steps|secs)"
    r"|keep_checkpoint_max|profile_steps|inter_threads|start|average)"
    r"|validation\.(steps|start_delay_secs|throttle_secs)"
)
OF_CLUSTERS = re.compile(
    r"train\.(num_(workers|ps|evaluator)|max_ps|max_restarts|peer_timeout_secs"
    r"|(worker|ps|evaluator)_(cpu|gpu|memory))"
)
_NO_MEANING = {
    "model.n_batches_per_layer": "trees are grown on all rows at once",
    "model.center_bias": "trees always start from the label's mean",
    "model.model_dir": "models are kept by name in the store",
    "train.disk_cache": "rows are always staged on disk",
    "loss.from_logits": "models always give logits",
    "predict.num_workers": "only TO PREDICT and TO RECOMMEND score in several processes",
    "predict.extra_outputs": "only TO PREDICT writes them",
}


class TakesOptions(Protocol):
    """What a model type says about the options that it does not declare."""

    def takes_undeclared(self, option: str) -> bool: ...

    def why_ignored(self, option: str) -> str | None: ...


def ignored_options(names: Iterable[str], model: TakesOptions | None = None) -> dict[str, str]:
    """Those of `names` that change nothing, each with the reason."""
    reasons = {}
    for name in names:
        if name in _NO_MEANING and not (model and model.takes_undeclared(name)):
            reasons[name] = _NO_MEANING[name]
        elif model and (reason := model.why_ignored(name)):
            reasons[name] = reason
    return reasons
