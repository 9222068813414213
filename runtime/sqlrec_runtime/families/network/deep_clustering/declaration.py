"""Its options, and what they mean."""

import re
from typing import Annotated

from pydantic import Field

from sqlrec_runtime.families.network.options import Activation, Units
from sqlrec_runtime.spec.columns import Initializer, Label
from sqlrec_runtime.spec.models.plain_models import (
    PlainColumnPolicy,
    PlainSettings,
    PlainType,
    cluster_label,
)
from sqlrec_runtime.spec.options.declaration import (
    Count,
    Folded,
    Numeric,
    OptionGroup,
    Positive,
    Rate,
    Whole,
    option,
)
from sqlrec_runtime.spec.options.shared import MAX_CLASSES

MAX_PRETRAIN_RATE = 0.01
_NO_MEANING = {
    "loss": "the loss is always the paper's divergence",
    "run_pretrain|existed_pretrain_model": "the autoencoder is always trained anew",
    r"pretrain_use_callbacks|pretrain_cb\w+": "the autoencoder trains for model.pretrain_epochs",
}


class DeepClusteringOptions(OptionGroup):
    n_clusters: Annotated[int, Field(ge=2, le=MAX_CLASSES), Numeric] = option(
        10, "The number of clusters."
    )
    pretrain_dims: Annotated[Units, Field(min_length=1)] = option(
        [100, 100, 10], "The encoder's layers. The last is the code, which is clustered."
    )
    pretrain_epochs: Count = option(30, "The autoencoder's passes over the rows.")
    pretrain_lr: Positive = option(0.003, f"Its step size under Adam, up to {MAX_PRETRAIN_RATE}.")
    pretrain_activation_func: Activation = option("relu", "Its hidden layers' activation.")
    pretrain_initializer: Annotated[Initializer, Folded] = option(
        "glorot_uniform", "Its first weights."
    )
    kmeans_init: Annotated[int, Field(ge=1, le=1000), Numeric] = option(
        20, "Runs of k-means on the codes, of which the best gives the first centers."
    )
    train_lr: Positive = option(0.01, "The refinement's step size, under SGD with momentum.")
    train_max_iters: Whole = option(8000, "Its most steps.")
    update_interval: Count = option(100, "Steps between two updates of its targets.")
    train_use_tol: bool = option(True, "Stop once the clusters have settled.")
    tol: Rate = option(0.0001, "They have, when at most this share of the rows has moved.")


class DeepClusteringSettings(PlainSettings):
    weighs_rows = False


class DeepClusteringColumnPolicy(PlainColumnPolicy):
    @property
    def own_label(self) -> Label:
        return cluster_label(self.settings.group(DeepClusteringOptions).n_clusters)


class DeepClusteringType(PlainType):
    extra_output = "distance"
    settings_class = DeepClusteringSettings
    column_policy = DeepClusteringColumnPolicy

    def why_ignored(self, option: str) -> str | None:
        for names, reason in _NO_MEANING.items():
            if re.fullmatch(rf"model\.({names})", option):
                return reason
        return None if option == "train.batch_size" else super().why_ignored(option)


DEEP_CLUSTERING = DeepClusteringType(
    "DeepEmbeddingClusterModel",
    DeepClusteringOptions,
    "Clusters of an autoencoder's codes. It needs no label.",
)
