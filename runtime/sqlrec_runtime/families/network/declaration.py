"""The networks that a statement can name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sqlrec_runtime.families.network import options as zoo
from sqlrec_runtime.families.network.custom_model import require_module
from sqlrec_runtime.families.network.deep_clustering.declaration import (
    DeepClusteringOptions,
    DeepClusteringType,
)
from sqlrec_runtime.spec.columns import DEEP_GROUP, DEFAULT_GROUP, LINEAR_GROUP
from sqlrec_runtime.spec.models.event_models import Budget, EventModelType
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Groups, ModelType, Purpose
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import OptionGroup, only, read_group
from sqlrec_runtime.spec.options.losses import LOSSES, LossOptions
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS

_LINEAR_ONLY = (DEFAULT_GROUP, LINEAR_GROUP)
_DEEP_ONLY = (DEFAULT_GROUP, DEEP_GROUP)


@dataclass(frozen=True)
class NetworkType(ModelType):
    groups: tuple[str, ...] = (DEFAULT_GROUP, LINEAR_GROUP, DEEP_GROUP)
    factory: str = ""  # module.Name, under models/. Its keywords are the model's options.
    optimizer: str = "Adam"

    family = "sqlrec_runtime.families.network.family:Networks"
    optimizer_choice: ClassVar[type[OptionGroup]] = declared.OneOptimizer
    flags_nulls: ClassVar[bool] = True  # Whether the network is told which numbers were NULL

    @property
    def settings_class(self) -> type[TrainSettings]:
        from sqlrec_runtime.families.network.settings import NetworkSettings

        return NetworkSettings

    @property
    def help_groups(self) -> Groups:
        shared: Groups = [("model.", self.optimizer_choice), ("model.", declared.LossChoice)]
        shared.append(("train.", zoo.StartOptions))
        return list(dict.fromkeys([*self.own_groups, *shared, *super().help_groups]))

    @property
    def parts(self) -> tuple[str, ...]:
        """The groups among which a column without a group is divided."""
        return (DEFAULT_GROUP,)

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        chosen = read_group(self.optimizer_choice, "model.", values).model_dump()
        loss = read_group(declared.LossChoice, "model.", values).loss
        return [
            ("model.", self.optimizer_choice),
            ("model.", declared.LossChoice),
            *((f"{part}.", OPTIMIZERS[name or self.optimizer]) for part, name in chosen.items()),
            ("loss.", LOSSES[loss].options if loss else LossOptions),
            ("embedding.", declared.EmbeddingOptions),
            ("train.", declared.ClusterOptions),
            ("train.", zoo.StartOptions),
        ]

    def why_ignored(self, option: str) -> str | None:
        if option in ("embedding.dim", "embedding.dynamic_dim") and self.groups == _LINEAR_ONLY:
            return "a linear model has one weight for each id"
        return None

    def reaches(self, group: str, part: str) -> bool:
        """Whether the columns of `group` reach the model's linear or deep `part`."""
        return part in self.groups and (group == part or group not in (LINEAR_GROUP, DEEP_GROUP))


class CombinedType(NetworkType):
    """Its linear and deep parts have an optimizer each."""

    optimizer_choice = declared.TwoOptimizers

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("model.", declared.TwoOptimizers)]

    @property
    def parts(self) -> tuple[str, ...]:
        return LINEAR_GROUP, DEEP_GROUP


class HistoryType(NetworkType):
    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        example = "COLUMN SEQUENCE(history, 50, share = item_id)"
        return None if has_history else f"{self.name} needs a history, such as {example}."


class SequenceType(NetworkType):
    @property
    def settings_class(self) -> type[TrainSettings]:
        from sqlrec_runtime.families.network.recurrent_settings import SequenceSettings

        return SequenceSettings


class WindowType(NetworkType):
    flags_nulls = False

    @property
    def settings_class(self) -> type[TrainSettings]:
        from sqlrec_runtime.families.network.recurrent_settings import WindowSettings

        return WindowSettings

    def why_ignored(self, option: str) -> str | None:
        return "a window has no embeddings" if option.startswith("embedding.") else None


class MultitaskType(NetworkType):
    takes_several_labels = True


class TowersType(NetworkType):
    learns_from_positives = True

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("model.", declared.KeptEvents)]

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return [("model.", declared.KeptEvents), *super().family_groups(values)]

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        if set(groups) - {"time"} == {"user", "item"}:
            return None
        return f"{self.name} needs each column on a side: COLUMN … FOR user COLUMN … FOR item."

    def reaches(self, group: str, part: str) -> bool:
        return part == DEEP_GROUP


class CustomModel(NetworkType):
    """A user's own, named by its import path."""

    @classmethod
    def named(cls, name: str) -> "CustomModel":
        return cls(name, OptionGroup, "A model of your own.", factory=name)

    @property
    def module(self) -> str:
        return self.name.partition(".")[0]

    def takes_undeclared(self, option: str) -> bool:
        return option.startswith("model.")

    def check_installed(self) -> None:
        require_module(self.name)


def _pair(
    kind: type[NetworkType], name: str, options: type[OptionGroup], summary: str, **traits: Any
) -> list[ModelType]:
    purposes: tuple[Purpose, ...] = ("classifier", "regressor")
    return [
        kind(
            name + each.title(), options, summary, purpose=each, factory=f"premade.{name}", **traits
        )
        for each in purposes
    ]


_WEIGHTS = "A weight for each id and number."
_DNNS = _pair(NetworkType, "DNN", zoo.MLPOptions, "A deep network.", groups=_DEEP_ONLY)

MODELS: list[ModelType] = [
    NetworkType(
        "DeepFM",
        zoo.DeepFMOptions,
        "A factorization machine beside a deep network.",
        factory="deepfm.DeepFM",
    ),
    NetworkType("LR", OptionGroup, _WEIGHTS, _LINEAR_ONLY, factory="shallow.LR"),
    NetworkType(
        "FM",
        OptionGroup,
        "A factorization machine: every pair of fields interacts.",
        factory="shallow.FM",
    ),
    NetworkType(
        "WideDeep",
        zoo.MLPOptions,
        "A linear model beside a deep network.",
        factory="wide_deep.WideDeep",
    ),
    NetworkType(
        "DCNv2",
        zoo.DCNOptions,
        "Cross layers, which multiply the inputs explicitly.",
        factory="dcn.DCNv2",
    ),
    NetworkType(
        "xDeepFM",
        zoo.XDeepFMOptions,
        "Products of several fields, beside a deep network.",
        factory="xdeepfm.XDeepFM",
    ),
    NetworkType(
        "AutoInt", zoo.AutoIntOptions, "Self-attention among the fields.", factory="autoint.AutoInt"
    ),
    NetworkType(
        "FinalMLP",
        zoo.FinalMLPOptions,
        "Two gated networks, fused by a bilinear form.",
        factory="final_mlp.FinalMLP",
    ),
    NetworkType(
        "DLRM",
        zoo.DLRMOptions,
        "A network over the dot products of all fields.",
        factory="dlrm.DLRM",
    ),
    HistoryType(
        "DIN",
        zoo.DINOptions,
        "Attention of the candidate item over a user's history.",
        factory="din.DIN",
    ),
    MultitaskType(
        "MMoE", zoo.MMoEOptions, "Experts that several labels share.", factory="mmoe.MMoE"
    ),
    TowersType(
        "TwoTower",
        zoo.TwoTowerOptions,
        "A vector for each user and item, for retrieval.",
        ("user", "item", "time"),
        defaults=(("embedding.dim", 64),),
        space=(("choice.embedding.dim", [32, 64, 128]), ("choice.model.hidden_units", [[], [128]])),
        factory="two_tower.TwoTower",
    ),
    EventModelType(
        "SASRec",
        zoo.SASRecOptions,
        "A causal transformer over each user's events.",
        ranking=f"{__package__}.sequences:SASRec",
        space=(
            ("range.model.dropout", [0.1, 0.7]),
            ("range.model.learning_rate", [0.001, 0.01]),
            ("choice.model.dim", [32, 64, 128]),
            ("range.model.blocks", [1, 2]),
        ),
        needs_time=True,
        has_vectors=True,
        train_groups=(
            only(declared.TrainOptions, "epoch", "patience"),
            zoo.SequenceBatches,
            Budget,
        ),
    ),
    replace(
        _DNNS[0],
        aliases=("dnnclassifier_functional_model", "RawDNNClassifier"),
        renames=(("model.learning_rate", "optimizer.learning_rate"),),
    ),
    _DNNS[1],
    *_pair(NetworkType, "Linear", OptionGroup, _WEIGHTS, groups=_LINEAR_ONLY, optimizer="Ftrl"),
    *_pair(
        CombinedType,
        "DNNLinearCombined",
        zoo.CombinedOptions,
        "A linear model beside a deep network, each with its own optimizer.",
    ),
    *(
        SequenceType(
            name, options, summary, _DEEP_ONLY, "classifier", factory="recurrent.StackedRNN"
        )
        for name, options, summary in (
            (
                "StackedRNNClassifier",
                zoo.StackedRNNOptions,
                "Recurrent layers over sequences of ids.",
            ),
            ("StackedBiLSTMClassifier", zoo.StackedBiLSTMOptions, "LSTMs that read ids both ways."),
        )
    ),
    WindowType(
        "RNNBasedTimeSeriesModel",
        zoo.WindowOptions,
        "Recurrent layers over a window of numbers, for the model.n_out that follow.",
        _DEEP_ONLY,
        "regressor",
        renames=(("model.n_out", "model.label_dimension"),),
        factory="recurrent.WindowRNN",
    ),
    DeepClusteringType(
        "DeepEmbeddingClusterModel",
        DeepClusteringOptions,
        "Clusters of an autoencoder's codes. It needs no label.",
    ),
]
