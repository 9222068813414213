"""The options of the networks. They are their constructors' keywords."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sqlrec_runtime.spec.columns import Initializer
from sqlrec_runtime.spec.options.declaration import (
    Count,
    Folded,
    Listed,
    Numeric,
    OptionGroup,
    Positive,
    Rate,
    Whole,
    option,
)
from sqlrec_runtime.spec.options.shared import MAX_CLASSES

MAX_PRETRAIN_RATE = 0.01

Units = Annotated[
    list[Annotated[int, Field(ge=1, le=65_536), Numeric]], Field(max_length=64), Listed
]
Few = Annotated[int, Field(ge=1, le=64), Numeric]
Width = Annotated[int, Field(ge=1, le=4096), Numeric]
Activation = Annotated[
    Literal["relu", "gelu", "silu", "swish", "elu", "selu", "leaky_relu", "tanh", "sigmoid"],
    # SQLFlow scripts write tf.nn.relu.
    BeforeValidator(lambda name: str(name).lower().rpartition(".")[2]),
]


class StartOptions(OptionGroup):
    start: Annotated[Literal["auto", "fitted", "random"], Folded] = option(
        "auto",
        "A network's first weights, unless it has USING. fitted is a linear model with the "
        "strongest products of two fields; auto is that where training stops early, the model "
        "allows it and no column is a list.",
    )
    average: bool | None = option(
        None,
        "Measure and keep a running average of a network's weights. By default, where one process "
        "stops early.",
    )


class MLPOptions(OptionGroup):
    hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")
    activation_fn: Activation = option("relu", "The hidden layers' activation.")


class DeepFMOptions(MLPOptions):
    final_hidden_units: Units = option(
        [], "If set, the three parts are joined and pass through these layers, as in DeepRec."
    )


class DCNOptions(MLPOptions):
    cross_layers: Few = option(2, "Each adds one to the degree of the interactions.")
    low_rank: Width | None = option(None, "The rank of a cross layer's matrix. By default, full.")
    structure: Annotated[Literal["parallel", "stacked"], Folded] = option(
        "parallel", "Where the hidden layers stand."
    )


class XDeepFMOptions(MLPOptions):
    cin_units: Annotated[Units, Field(min_length=1)] = option(
        [16, 16], "The maps in each interaction layer."
    )


class AutoIntOptions(MLPOptions):
    attention_layers: Few = option(2, "Layers of self-attention.")
    num_heads: Few = option(2, "Heads in each.")
    attention_dim: Width = option(8, "The width of a head.")


class FinalMLPOptions(MLPOptions):
    second_hidden_units: Units = option([128], "The second stream's layers.")
    num_heads: Few = option(4, "The parts in which the streams' outputs are fused.")


class DLRMOptions(MLPOptions):
    bottom_hidden_units: Units = option([64], "The layers over the numbers.")


class DINOptions(MLPOptions):
    attention_hidden_units: Units = option([32], "The layers that weigh each past item.")


class MMoEOptions(MLPOptions):
    hidden_units: Annotated[Units, Field(min_length=1)] = option([128], "Each expert's layers.")
    num_experts: Few = option(4, "The experts that the labels share.")
    tower_hidden_units: Units = option([64], "Each label's own layers.")


class TwoTowerOptions(MLPOptions):
    hidden_units: Units = option([], "Layers in each tower, beside the sum of its embeddings.")


_Layers = Annotated[list[Width], Field(min_length=1, max_length=16), Listed]
_Cell = Annotated[Literal["rnn", "lstm", "gru"], Folded]


class StackedRNNOptions(OptionGroup):
    stack_units: _Layers = option([32], "The sizes of the recurrent layers.")
    hidden_size: Width = option(64, "The size of the dense layer after them.")
    model_type: _Cell = option("rnn", "The kind of recurrent layer.")
    bidirectional: bool = option(False, "Also read each sequence backward.")


class StackedBiLSTMOptions(StackedRNNOptions):
    model_type: _Cell = option("lstm", "The kind of recurrent layer.")
    bidirectional: bool = option(True, "Also read each sequence backward.")


class WindowOptions(OptionGroup):
    n_in: Width = option(7, "The steps in a row's window.")
    n_features: Width = option(1, "The numbers in each step, which stand side by side.")
    stack_units: _Layers = option([500, 500], "The sizes of the recurrent layers.")
    model_type: _Cell = option("rnn", "The kind of recurrent layer.")


class CombinedOptions(OptionGroup):
    dnn_hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dnn_dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    dnn_activation_fn: Activation = option("relu", "The hidden layers' activation.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")


class SASRecOptions(OptionGroup):
    dim: Annotated[int, Field(ge=2, le=1024), Numeric] = option(64, "The width of the vectors.")
    blocks: Annotated[int, Field(ge=1, le=16), Numeric] = option(1, "Blocks of self-attention.")
    heads: Annotated[int, Field(ge=1, le=16), Numeric] = option(
        1, "Heads, each as wide as dim / heads."
    )
    length: Annotated[int, Field(ge=2, le=1024), Numeric] = option(
        50, "The latest events that it reads."
    )
    dropout: Rate | None = option(
        None,
        "The share of units dropped in training. By default 0.5, or 0.2 with 50 events an item.",
    )
    negatives: Whole = option(
        2048,
        "Items that a step samples for its softmax. 0, or a smaller catalogue, takes them all.",
    )
    learning_rate: Positive = option(0.003, "Adam's step size.")


class SequenceBatches(OptionGroup):
    batch_size: Count | None = option(
        None, "Events in a step. By default it grows with the log, up to 4,096."
    )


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
