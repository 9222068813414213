"""Declares the networks that TO TRAIN can name, with each one's options, summary and policies.

The catalog reads `MODELS` and `SASREC`. Checking a statement imports this file, so it must import
nothing heavy: `factory` names each network's class under models/ only as text. A policy says how a
model treats its columns, validation, a search or a warm start. A column's group is what follows FOR
in a COLUMN clause, such as linear, deep, user or item.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from sqlrec_runtime.families.network import options as zoo
from sqlrec_runtime.families.network.custom_model import require_module
from sqlrec_runtime.families.network.model_type import LINEAR_ONLY, NetworkType
from sqlrec_runtime.families.network.policies import (
    NetworkColumnPolicy,
    NetworkSearchPolicy,
    NetworkValidationPolicy,
    NetworkWarmStartPolicy,
    TowersColumnPolicy,
    TowersValidationPolicy,
)
from sqlrec_runtime.families.network.recurrent_settings import (
    SequenceColumnPolicy,
    WindowColumnPolicy,
    WindowSettings,
)
from sqlrec_runtime.families.network.settings import NetworkSettings, TowersSettings
from sqlrec_runtime.spec.columns import DEEP_GROUP, DEFAULT_GROUP, LINEAR_GROUP
from sqlrec_runtime.spec.lists.event_options import EVENT_GROUPS, IndexOptions
from sqlrec_runtime.spec.models.event_models import Budget, EventModelType
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Groups, OptionGroup, only

_DEEP_ONLY = (DEFAULT_GROUP, DEEP_GROUP)  # The column groups of a model without a linear part


class _Network(NetworkType):
    """A network with the usual settings and policies."""

    settings_class: ClassVar[type[NetworkSettings]] = NetworkSettings
    column_policy = NetworkColumnPolicy
    validation_policy = NetworkValidationPolicy
    search_policy = NetworkSearchPolicy
    warm_start_policy = NetworkWarmStartPolicy


class CombinedType(_Network):
    """A network whose linear and deep parts have an optimizer each."""

    optimizer_choice = declared.TwoOptimizers

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("model.", declared.TwoOptimizers)]

    @property
    def parts(self) -> tuple[str, ...]:
        return LINEAR_GROUP, DEEP_GROUP


class HistoryType(_Network):
    """A network that attends over a user's history, and so needs a SEQUENCE column for it."""

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        example = "COLUMN SEQUENCE(history, 50, share = item_id)"
        return None if has_history else f"{self.name} needs a history, such as {example}."


class SequenceType(_Network):
    """A recurrent network over sequences of ids."""

    column_policy = SequenceColumnPolicy


class WindowType(_Network):
    """A recurrent network that reads a row's numbers as a window of a time series."""

    flags_nulls = False

    settings_class = WindowSettings
    column_policy = WindowColumnPolicy

    def why_ignored(self, option: str) -> str | None:
        return "a window has no embeddings" if option.startswith("embedding.") else None


class MultitaskType(_Network):
    """A network that predicts several labels at once."""

    takes_several_labels = True


class TowersType(_Network):
    """A retrieval network, which has one tower for the user's columns and one for the item's."""

    settings_class = TowersSettings
    column_policy = TowersColumnPolicy
    validation_policy = TowersValidationPolicy
    sides = ("user", "item")

    @property
    def validates_by_time(self) -> bool:
        return False

    def option_groups(self, values: Mapping[str, Any]) -> Groups:
        """Leaves out the options for sampling negatives: the other items of a batch serve as those."""
        groups = super().option_groups(values)
        return [
            (prefix, group) for prefix, group in groups if group is not declared.NegativeOptions
        ]

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("model.", IndexOptions), *EVENT_GROUPS]

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return [("model.", IndexOptions), *EVENT_GROUPS, *super().family_groups(values)]

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        if set(groups) - {"time", "kind"} == {"user", "item"}:
            return None
        return f"{self.name} needs a role for each column: COLUMN … FOR user COLUMN … FOR item."

    def reaches(self, group: str, part: str) -> bool:
        return part == DEEP_GROUP


class CustomModel(_Network):
    """A user's own model, named by its import path."""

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


def _classifier_and_regressor(
    kind: type[NetworkType], name: str, options: type[OptionGroup], summary: str, **traits: Any
) -> list[NetworkType]:
    """Declares `name`Classifier and `name`Regressor, which share one class in models/premade.py."""
    purposes: tuple[Purpose, ...] = ("classifier", "regressor")
    return [
        kind(
            name + purpose.title(),
            options,
            summary,
            purpose=purpose,
            factory=f"premade.{name}",
            **traits,
        )
        for purpose in purposes
    ]


_LINEAR_SUMMARY = "A weight for each id and number."
_DNN_CLASSIFIER, _DNN_REGRESSOR = _classifier_and_regressor(
    _Network, "DNN", zoo.MLPOptions, "A deep network.", groups=_DEEP_ONLY
)

DEEPFM = _Network(
    "DeepFM",
    zoo.DeepFMOptions,
    "A factorization machine beside a deep network.",
    factory="deepfm.DeepFM",
)
SASREC = EventModelType(
    "SASRec",
    zoo.SASRecOptions,
    "A causal transformer over each user's events.",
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
)

MODELS: list[NetworkType] = [
    DEEPFM,
    _Network("LR", OptionGroup, _LINEAR_SUMMARY, LINEAR_ONLY, factory="shallow.LR"),
    _Network(
        "FM",
        OptionGroup,
        "A factorization machine: every pair of fields interacts.",
        factory="shallow.FM",
    ),
    _Network(
        "WideDeep",
        zoo.MLPOptions,
        "A linear model beside a deep network.",
        factory="wide_deep.WideDeep",
    ),
    _Network(
        "DCNv2",
        zoo.DCNOptions,
        "Cross layers, which multiply the inputs explicitly.",
        factory="dcn.DCNv2",
    ),
    _Network(
        "xDeepFM",
        zoo.XDeepFMOptions,
        "Products of several fields, beside a deep network.",
        factory="xdeepfm.XDeepFM",
    ),
    _Network(
        "AutoInt", zoo.AutoIntOptions, "Self-attention among the fields.", factory="autoint.AutoInt"
    ),
    _Network(
        "FinalMLP",
        zoo.FinalMLPOptions,
        "Two gated networks, fused by a bilinear form.",
        factory="final_mlp.FinalMLP",
    ),
    _Network(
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
        ("user", "item", "time", "kind"),
        defaults=(("embedding.dim", 64),),
        space=(("choice.embedding.dim", [32, 64, 128]), ("choice.model.hidden_units", [[], [128]])),
        has_vectors=True,
        factory="two_tower.TwoTower",
    ),
    replace(
        _DNN_CLASSIFIER,
        aliases=("dnnclassifier_functional_model", "RawDNNClassifier"),
        renames=(("model.learning_rate", "optimizer.learning_rate"),),
    ),
    _DNN_REGRESSOR,
    *_classifier_and_regressor(
        _Network, "Linear", OptionGroup, _LINEAR_SUMMARY, groups=LINEAR_ONLY, optimizer="Ftrl"
    ),
    *_classifier_and_regressor(
        CombinedType,
        "DNNLinearCombined",
        zoo.CombinedOptions,
        "A linear model beside a deep network, each with its own optimizer.",
    ),
    SequenceType(
        "StackedRNNClassifier",
        zoo.StackedRNNOptions,
        "Recurrent layers over sequences of ids.",
        _DEEP_ONLY,
        "classifier",
        factory="recurrent.StackedRNN",
    ),
    SequenceType(
        "StackedBiLSTMClassifier",
        zoo.StackedBiLSTMOptions,
        "LSTMs that read ids both ways.",
        _DEEP_ONLY,
        "classifier",
        factory="recurrent.StackedRNN",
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
]


def find_network(name: str) -> NetworkType:
    """Returns the type of a stored network, by the name in its metadata."""
    for model in MODELS:
        if model.name == name:
            return model
    return CustomModel.named(name)
