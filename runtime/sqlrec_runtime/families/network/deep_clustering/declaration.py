"""Declares DeepEmbeddingClusterModel, which clusters rows by the codes of an autoencoder.

A statement is checked against this declaration, so it imports nothing heavy. family.py fits the
model.
"""

import re

from sqlrec_runtime.families.network.options import DeepClusteringOptions
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.plain_models import (
    PlainColumnPolicy,
    PlainSettings,
    PlainType,
    cluster_label,
)

# Options of SQLFlow's model that are accepted and ignored: a regex of their names, and the reason
_IGNORED_OPTIONS = {
    "loss": "the loss is always the paper's divergence",
    "run_pretrain|existed_pretrain_model": "the autoencoder is always trained anew",
    r"pretrain_use_callbacks|pretrain_cb\w+": "the autoencoder trains for model.pretrain_epochs",
}


class DeepClusteringSettings(PlainSettings):
    weighs_rows = False


class DeepClusteringColumnPolicy(PlainColumnPolicy):
    @property
    def own_label(self) -> Label:
        """The model takes no LABEL. What it predicts is the cluster's number."""
        return cluster_label(self.settings.group(DeepClusteringOptions).n_clusters)


class DeepClusteringType(PlainType):
    extra_output = "distance"
    settings_class = DeepClusteringSettings
    column_policy = DeepClusteringColumnPolicy

    def why_ignored(self, option: str) -> str | None:
        for names, reason in _IGNORED_OPTIONS.items():
            if re.fullmatch(rf"model\.({names})", option):
                return reason
        return None if option == "train.batch_size" else super().why_ignored(option)


DEEP_CLUSTERING = DeepClusteringType(
    "DeepEmbeddingClusterModel",
    DeepClusteringOptions,
    "Clusters of an autoencoder's codes. It needs no label.",
)
