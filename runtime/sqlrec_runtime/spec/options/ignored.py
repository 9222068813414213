"""Options that are accepted but have no effect on a model, as SQLFlow's scripts often bring.

The user gets a notice for each, with the reason, instead of an error.
"""

import re
from collections.abc import Iterable
from typing import Protocol

# Matches the options that only neural networks use
NETWORK_ONLY_OPTIONS = re.compile(
    r"train\.(epoch|batch_size|max_steps|precision|micro_batches|save_checkpoints_(steps|secs)"
    r"|keep_checkpoint_max|profile_steps|inter_threads|start|average)"
    r"|validation\.(steps|start_delay_secs|throttle_secs)"
)
# Matches the options that only clusters use
CLUSTER_ONLY_OPTIONS = re.compile(
    r"train\.(num_(workers|ps|evaluator)|max_ps|max_restarts|peer_timeout_secs"
    r"|(worker|ps|evaluator)_(cpu|gpu|memory))"
)
# Options that any model or statement ignores unless it takes them itself, each with the reason
_NO_MEANING = {
    "model.n_batches_per_layer": "trees are grown on all rows at once",
    "model.center_bias": "trees always start from the label's mean",
    "model.model_dir": "models are kept by name in the store",
    "train.disk_cache": "rows are always staged on disk",
    "loss.from_logits": "models always give logits",
    "predict.num_workers": "only TO PREDICT and TO RECOMMEND score in several processes",
    "predict.extra_outputs": "only TO PREDICT writes extra outputs",
}


class TakesOptions(Protocol):
    """What a model type says about the options that it does not declare."""

    def takes_undeclared(self, option: str) -> bool:
        """Whether an option that no group declares is passed on to the model, unchecked."""

    def why_ignored(self, option: str) -> str | None:
        """Returns why the option is accepted but has no effect, or None if it is not ignored."""


def ignored_options(names: Iterable[str], model: TakesOptions | None = None) -> dict[str, str]:
    """Maps each option among `names` that has no effect to the reason."""
    reasons = {}
    for name in names:
        if name in _NO_MEANING and not (model and model.takes_undeclared(name)):
            reasons[name] = _NO_MEANING[name]
        elif model:
            reason = model.why_ignored(name)
            if reason:
                reasons[name] = reason
    return reasons
