"""The model.* options of each network, with the descriptions that the reference prints.

The options of a group are passed as keywords to the constructor of the network's class in models/.
"""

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

MAX_PRETRAIN_RATE = 0.01  # A higher model.pretrain_lr is lowered to this, with a notice.

# The sizes of a stack of layers
Units = Annotated[
    list[Annotated[int, Field(ge=1, le=65_536), Numeric]], Field(max_length=64), Listed
]
Few = Annotated[int, Field(ge=1, le=64), Numeric]  # A count of layers, heads or experts
Width = Annotated[int, Field(ge=1, le=4096), Numeric]  # The size of one layer or axis
Activation = Annotated[
    Literal["relu", "gelu", "silu", "swish", "elu", "selu", "leaky_relu", "tanh", "sigmoid"],
    # SQLFlow scripts write tf.nn.relu.
    BeforeValidator(lambda name: str(name).lower().rpartition(".")[2]),
]


class StartOptions(OptionGroup):
    start: Annotated[Literal["auto", "fitted", "random"], Folded] = option(
        "auto",
        "How a network's weights start, unless USING gives them. fitted starts from a linear model "
        "and the strongest interactions of two columns. auto means fitted if training stops early, "
        "the model allows it and no column is a list, and otherwise random.",
    )
    average: bool | None = option(
        None,
        "Validate and save a running average of a network's weights, not its last weights. By "
        "default it is on when training stops early, unless it runs online or on a cluster.",
    )


class MLPOptions(OptionGroup):
    hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")
    activation_fn: Activation = option("relu", "The hidden layers' activation.")


class DeepFMOptions(MLPOptions):
    final_hidden_units: Units = option(
        [],
        "If set, the outputs of the linear, pairwise and deep parts are joined and pass through "
        "layers of these sizes, as in DeepRec.",
    )


class DCNOptions(MLPOptions):
    cross_layers: Few = option(
        2, "The number of cross layers. Each raises the degree of the interactions by one."
    )
    low_rank: Width | None = option(
        None, "The rank of a cross layer's matrix. By default the matrix has full rank."
    )
    structure: Annotated[Literal["parallel", "stacked"], Folded] = option(
        "parallel", "Whether the hidden layers stand beside the cross layers or on top of them."
    )


class XDeepFMOptions(MLPOptions):
    cin_units: Annotated[Units, Field(min_length=1)] = option(
        [16, 16], "The number of feature maps in each interaction layer."
    )


class AutoIntOptions(MLPOptions):
    attention_layers: Few = option(2, "The number of self-attention layers.")
    num_heads: Few = option(2, "The number of heads in each self-attention layer.")
    attention_dim: Width = option(8, "The width of each attention head.")


class FinalMLPOptions(MLPOptions):
    second_hidden_units: Units = option([128], "The sizes of the second stream's layers.")
    num_heads: Few = option(
        4, "The number of parts into which each stream's output is split for the bilinear fusion."
    )


class DLRMOptions(MLPOptions):
    bottom_hidden_units: Units = option(
        [64], "The sizes of the layers that read the numeric columns."
    )


class DINOptions(MLPOptions):
    attention_hidden_units: Units = option(
        [32], "The sizes of the layers that weigh each past item."
    )


class MMoEOptions(MLPOptions):
    hidden_units: Annotated[Units, Field(min_length=1)] = option(
        [128], "The sizes of each expert's layers."
    )
    num_experts: Few = option(4, "The number of experts that the labels share.")
    tower_hidden_units: Units = option([64], "The sizes of each label's own layers.")


class TwoTowerOptions(MLPOptions):
    hidden_units: Units = option(
        [], "The sizes of each tower's layers, whose output is added to the sum of its embeddings."
    )


_Layers = Annotated[list[Width], Field(min_length=1, max_length=16), Listed]
_Cell = Annotated[Literal["rnn", "lstm", "gru"], Folded]


class StackedRNNOptions(OptionGroup):
    stack_units: _Layers = option([32], "The sizes of the recurrent layers.")
    hidden_size: Width = option(64, "The size of the dense layer after the recurrent layers.")
    model_type: _Cell = option("rnn", "The kind of recurrent layer.")
    bidirectional: bool = option(False, "Also read each sequence backward.")


class StackedBiLSTMOptions(StackedRNNOptions):
    model_type: _Cell = option("lstm", "The kind of recurrent layer.")
    bidirectional: bool = option(True, "Also read each sequence backward.")


class WindowOptions(OptionGroup):
    n_in: Width = option(7, "The number of time steps in a row's window.")
    n_features: Width = option(
        1, "How many numbers each time step has. A row lists them step by step."
    )
    stack_units: _Layers = option([500, 500], "The sizes of the recurrent layers.")
    model_type: _Cell = option("rnn", "The kind of recurrent layer.")


class CombinedOptions(OptionGroup):
    dnn_hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dnn_dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    dnn_activation_fn: Activation = option("relu", "The hidden layers' activation.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")


class SASRecOptions(OptionGroup):
    dim: Annotated[int, Field(ge=2, le=1024), Numeric] = option(
        64, "The width of the users' and items' vectors."
    )
    blocks: Annotated[int, Field(ge=1, le=16), Numeric] = option(
        1, "The number of self-attention blocks."
    )
    heads: Annotated[int, Field(ge=1, le=16), Numeric] = option(
        1, "The number of attention heads. Each has the width dim / heads."
    )
    length: Annotated[int, Field(ge=2, le=1024), Numeric] = option(
        50, "How many of a user's latest events the model reads."
    )
    dropout: Rate | None = option(
        None,
        "The share of units dropped in training. By default it falls from 0.5, with up to 15 "
        "events for each item, to 0.2 with 50 or more.",
    )
    negatives: Whole = option(
        2048,
        "How many items each step samples for its softmax. With 0, or if there are no more items "
        "than that, all items are used.",
    )
    learning_rate: Positive = option(0.003, "Adam's step size.")


class SequenceBatches(OptionGroup):
    batch_size: Count | None = option(
        None, "The number of events in a step. By default it grows with the data, up to 4,096."
    )


class DeepClusteringOptions(OptionGroup):
    n_clusters: Annotated[int, Field(ge=2, le=MAX_CLASSES), Numeric] = option(
        10, "The number of clusters."
    )
    pretrain_dims: Annotated[Units, Field(min_length=1)] = option(
        [100, 100, 10],
        "The sizes of the encoder's layers. The last layer's output is the code, which is clustered.",
    )
    pretrain_epochs: Count = option(30, "The autoencoder's passes over the rows.")
    pretrain_lr: Positive = option(
        0.003, f"The autoencoder's learning rate with Adam, up to {MAX_PRETRAIN_RATE}."
    )
    pretrain_activation_func: Activation = option(
        "relu", "The activation of the autoencoder's hidden layers."
    )
    pretrain_initializer: Annotated[Initializer, Folded] = option(
        "glorot_uniform", "How the autoencoder's weights are initialized."
    )
    kmeans_init: Annotated[int, Field(ge=1, le=1000), Numeric] = option(
        20, "How many times k-means runs on the codes. The best run gives the first centers."
    )
    train_lr: Positive = option(
        0.01, "The learning rate for refining the clusters, by SGD with momentum."
    )
    train_max_iters: Whole = option(8000, "The most steps for refining the clusters.")
    update_interval: Count = option(
        100, "The number of refining steps between two updates of the target distribution."
    )
    train_use_tol: bool = option(
        True, "Stop refining once the clusters have settled, as model.tol defines."
    )
    tol: Rate = option(
        0.0001,
        "The clusters have settled when at most this share of the rows changes cluster in an update.",
    )
