"""Every option that does not belong to one model."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sqlrec_runtime.spec.columns import MAX_DIM, LabelValue
from sqlrec_runtime.spec.declaration import (
    ColumnName,
    Count,
    Folded,
    Names,
    NonNegative,
    Numeric,
    OptionGroup,
    Positive,
    Whole,
    option,
)
from sqlrec_runtime.spec.metrics import canonical_metric
from sqlrec_runtime.spec.optimizers import OptimizerName

MAX_CLASSES = 10_000


def _known_metrics(names: list[str]) -> list[str]:
    for name in names:
        canonical_metric(name)
    return names


class TrainOptions(OptionGroup):
    epoch: Count | None = option(
        None, "Passes over the rows. With neither this nor max_steps, training stops early."
    )
    batch_size: Count | None = option(
        None, "Rows in a step. By default it grows with the data, up to 2,048."
    )
    max_steps: Count | None = option(None, "Stop after this many steps.")
    seed: Annotated[int, Field(ge=0, lt=2**31), Numeric] = option(
        0, "Fixes the split, the shuffle, the first weights and dropout."
    )
    ignore: Names = option([], "Selected columns that are not features.")
    weight: ColumnName | None = option(None, "The column that holds each row's weight.")
    positive_label: LabelValue | None = option(None, "The positive class of a binary label.")
    patience: Count | None = option(
        None,
        "Validation checks without a gain before training stops. Setting it turns on early "
        "stopping under train.epoch too.",
    )
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Folded] = option(
        "auto", "The dense layers' arithmetic in training. auto is bfloat16 where it is faster."
    )
    save_checkpoints_steps: Count | None = option(
        None, "In a submitted job, write a checkpoint every this many steps."
    )
    save_checkpoints_secs: Positive | None = option(
        None, "The same, by seconds. With neither option, every 600."
    )
    keep_checkpoint_max: Count = option(2, "Checkpoints kept, in case the newest is damaged.")
    log_every_n_iter: Count | None = option(None, "Also report the loss every this many steps.")
    verbose: Annotated[int, Field(ge=0, le=2)] = option(
        1, "0 reports only notices and warnings; 1 and 2 add the features and progress."
    )


class MetricOptions(OptionGroup):
    metrics: Annotated[Names, AfterValidator(_known_metrics)] | None = option(
        None, "A list, or one comma-separated string. The default depends on the label."
    )


class ValidationOptions(MetricOptions):
    select: str | None = option(None, "A query that gives the validation rows.")
    split: Annotated[float, Field(ge=0, lt=1), Numeric] | None = option(
        None, "The share of the rows to hold out; a tenth when validation is needed."
    )
    by: ColumnName | None = option(None, "Hold out the rows that are latest by this column.")
    refit: bool = option(False, "After validating, train again on all rows, for as many epochs.")


class TaskOptions(OptionGroup):
    """The model.* options that every model has."""

    optimizer: OptimizerName = option("Adam", "The optimizer; optimizer.* sets its arguments.")
    n_classes: Annotated[int, Field(ge=2, le=MAX_CLASSES), Numeric] | None = option(
        None, "The number of classes. Whole-number labels are then taken to run from 0."
    )
    label_vocabulary: Annotated[list[LabelValue], Field(min_length=2)] | None = option(
        None, "The classes, in order. Of two, the second is the positive one."
    )
    weight_column: ColumnName | None = option(None, "SQLFlow's name for train.weight.")


class EmbeddingOptions(OptionGroup):
    dim: Annotated[int, Field(ge=1, le=MAX_DIM), Numeric] = option(
        16, "The width of embeddings that state none."
    )
    min_count: Whole = option(2, "Times that an id must occur to get its own row.")
    l2: NonNegative | None = option(
        None,
        "Adds l2 * weight to the gradients of embeddings, and a tenth of that to those of "
        "first-order weights. By default, 20 / training rows.",
    )
    optimizer: OptimizerName | None = option(None, "The tables' optimizer, if not the model's.")
    learning_rate: Positive | None = option(
        None,
        "The tables' step size. By default it is optimizer.learning_rate if that is set, and "
        "else for Adam 0.03 / fields, between 0.001 and 0.01.",
    )


class PredictOptions(OptionGroup):
    output: Annotated[Literal["probability", "class"], Folded] | None = option(
        None, "What to write for a label with classes."
    )
    mode: Annotated[Literal["replace"], Folded] | None = option(
        None, "replace also replaces a table that lacks the target column."
    )
    batch_size: Count = option(8192, "Rows scored at a time.")
