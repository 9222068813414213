"""Declares the options of training that many models share.

Each class is a group of options under one prefix, such as train. or embedding. A model's type
chooses its groups (see spec/models/types.py). The descriptions appear in help and in
docs/options.md.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from sqlrec_runtime.spec.columns import MAX_DIM, LabelValue
from sqlrec_runtime.spec.options.declaration import (
    ColumnName,
    Count,
    Folded,
    InSeconds,
    Listed,
    Names,
    NonNegative,
    Numeric,
    OptionGroup,
    Positive,
    Seconds,
    Whole,
    option,
)
from sqlrec_runtime.spec.options.losses import LossName
from sqlrec_runtime.spec.options.optimizers import OptimizerName

MAX_CLASSES = 10_000  # The most classes of a label, and the most numbers in a vector label
# The embedding.* options that can remove ids
EVICTING = ("evict_after_steps", "evict_below_l2", "max_ids")


def _step_range(steps: list[int]) -> list[int]:
    if len(steps) not in (1, 2) or steps != sorted(steps):
        raise ValueError("give a count, or [first, last]")
    return steps


def _block_counts(value: object) -> object:
    """Expands the short forms of embedding.dynamic_dim: n blocks become [10, 100, …, 10**(n-1)]."""
    if isinstance(value, bool):
        value = 4 if value else 1
    if not isinstance(value, int):
        return value
    if not 1 <= value <= 16:
        raise ValueError("give true, 1 to 16 blocks, or a list of counts")
    return [10**power for power in range(1, value)]


def _rising(counts: list[int]) -> list[int]:
    if counts != sorted(set(counts)):
        raise ValueError("the counts should rise")
    return counts


_Gpus = Annotated[int, Field(ge=0, multiple_of=100), Numeric]  # 100 is one GPU.
_Threads = Annotated[int, Field(ge=1, le=1024), Numeric]


class TrainOptions(OptionGroup):
    epoch: Count | None = option(
        None,
        "A network's number of passes over the rows. Without this and train.max_steps, training stops "
        "once the validation loss no longer improves.",
    )
    batch_size: Count | None = option(
        None,
        "The number of rows in a training step. By default it grows with the data, up to 2,048. A "
        "warm start without early stopping uses at least the earlier version's size.",
    )
    max_steps: Count | None = option(None, "Stop training after this many steps.")
    seed: Annotated[int, Field(ge=0, lt=2**31), Numeric] = option(
        0,
        "The random seed, which fixes the validation split, the shuffle, the initial weights and "
        "dropout.",
    )
    ignore: Names = option([], "The columns of the query that should not become features.")
    weight: ColumnName | None = option(None, "The column that holds each row's weight.")
    positive_label: LabelValue | None = option(
        None, "The value of a binary label that counts as positive."
    )
    patience: Count | None = option(
        None,
        "Stop training after this many validation checks without an improvement. Setting it turns "
        "on early stopping even with train.epoch.",
    )
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Folded] = option(
        "auto",
        "The number format in which the dense layers train. auto uses bfloat16 where that is "
        "faster.",
    )
    micro_batches: Annotated[int, Field(ge=1, le=4096), Numeric] = option(
        1,
        "Combine the gradients of this many batches into one update, as if they were one large "
        "batch.",
    )
    save_checkpoints_steps: Count | None = option(
        None, "In a job or a cluster, a network writes a checkpoint every this many steps."
    )
    save_checkpoints_secs: Seconds | None = option(
        None,
        "In a job or a cluster, a network writes a checkpoint every this many seconds. "
        "Without this and "
        "train.save_checkpoints_steps, the interval is 600 seconds, or 60 in a cluster.",
    )
    keep_checkpoint_max: Count = option(
        2, "How many checkpoints to keep, in case the newest is damaged."
    )
    negative_sample_rate: Annotated[float, Field(gt=0, le=1), Numeric] = option(
        1.0,
        "Train on only this share of a binary label's negative rows. The predicted probabilities "
        "are corrected for it.",
    )
    online_by: ColumnName | None = option(
        None,
        "Train online: cut the rows into a slice for each value of this column, such as a day. In "
        "order, each slice is scored and then trained on.",
    )
    save_model_every: Count | None = option(
        None, "With train.online_by, also save a version every this many slices."
    )
    keep_versions: Count | None = option(
        None,
        "After saving, keep only this many of the newest versions, and any version with an alias.",
    )
    log_every_n_iter: Count | None = option(None, "Also report the loss every this many steps.")
    verbose: Annotated[int, Field(ge=0, le=2)] = option(
        1,
        "How much training reports. 0 shows only notices and warnings; 1 and 2 add the features "
        "and progress.",
    )

    tensorboard: str | None = option(None, "The folder to write TensorBoard's logs to.")
    profile_steps: Annotated[list[Count], Listed, AfterValidator(_step_range)] | None = option(
        None,
        "Profile this many steps, or the steps [first, last]. The trace goes to the folder "
        "train.tensorboard, or else to ./profile.",
    )
    intra_threads: _Threads | None = option(
        None, "The number of threads that one operation may use."
    )
    inter_threads: _Threads | None = option(
        None, "The number of TensorFlow operations that may run at once."
    )


def _cpu_option(role: str) -> Any:
    return option(None, f"On Kubernetes or PAI, each {role}'s CPU. 100 is one core.")


def _gpu_option(role: str) -> Any:
    return option(None, f"On Kubernetes or PAI, each {role}'s GPUs. 100 is one GPU.")


def _memory_option(role: str) -> Any:
    return option(None, f"On Kubernetes or PAI, each {role}'s memory in MiB.")


class ClusterOptions(OptionGroup):
    num_workers: Annotated[int, Field(ge=1, le=1024), Numeric] | None = option(
        None, "The number of processes that train, each on batches of train.batch_size rows."
    )
    num_ps: Annotated[int, Field(ge=0, le=1024), Numeric] = option(
        0,
        "The number of parameter servers. With any, training is asynchronous and the embedding "
        "tables are divided among them.",
    )
    max_ps: Annotated[int, Field(ge=1, le=1024), Numeric] | None = option(
        None,
        "Add parameter servers, up to this many, when the embedding tables outgrow "
        "train.ps_memory. They are removed again, down to train.num_ps or 1.",
    )
    num_evaluator: Annotated[int, Field(ge=0, le=1), Numeric] = option(
        0, "Set this to 1 to validate each checkpoint in a separate process."
    )
    max_restarts: Whole = option(
        3,
        "How many times a cluster restarts from its checkpoint after one of its processes is lost.",
    )
    peer_timeout_secs: Annotated[float, Field(ge=5), InSeconds] = option(
        600.0,
        "How many seconds a process of a cluster waits for the others before it counts them as "
        "lost.",
    )
    worker_cpu: Count | None = _cpu_option("worker")
    worker_gpu: _Gpus | None = _gpu_option("worker")
    worker_memory: Count | None = _memory_option("worker")
    ps_cpu: Count | None = _cpu_option("parameter server")
    ps_gpu: _Gpus | None = _gpu_option("parameter server")
    ps_memory: Count | None = option(
        None,
        "Each parameter server's memory in MiB. Kubernetes and PAI reserve it, and train.max_ps "
        "scales by it.",
    )
    evaluator_cpu: Count | None = _cpu_option("evaluator")
    evaluator_gpu: _Gpus | None = _gpu_option("evaluator")
    evaluator_memory: Count | None = _memory_option("evaluator")


class NegativeOptions(OptionGroup):
    negatives: Annotated[int, Field(ge=1, le=1000), Numeric] | None = option(
        None,
        "Train from positive rows alone, by drawing this many other items as negatives for each "
        "row.",
    )
    negatives_from: str | None = option(
        None,
        "Draw the negatives from the candidates that this stored model recommends. By default, "
        "items are drawn by their popularity.",
    )
    signals: bool | None = option(
        None,
        "Also learn from statistics of each user, item and pair, counted from the events of the "
        "model in train.negatives_from.",
    )


class RoundOptions(OptionGroup):
    num_boost_round: Count | None = option(
        None, "The number of boosting rounds of a tree model. The default is 100."
    )


class OneOptimizer(OptionGroup):
    optimizer: OptimizerName | None = option(
        None,
        "The optimizer, whose arguments optimizer.* sets. The default is Adam, or Ftrl for a "
        "linear estimator.",
    )


class TwoOptimizers(OptionGroup):
    dnn_optimizer: OptimizerName = option(
        "Adam", "The optimizer of the deep part, whose arguments dnn_optimizer.* sets."
    )
    linear_optimizer: OptimizerName = option(
        "Ftrl", "The optimizer of the linear part, whose arguments linear_optimizer.* sets."
    )


class LossChoice(OptionGroup):
    loss: LossName | None = option(
        None,
        "The loss function, whose arguments loss.* sets. The default is cross-entropy for "
        "classes, and squared error for numbers.",
    )


class TaskOptions(OptionGroup):
    """The model.* options that describe the label and the rows' weights."""

    n_classes: Annotated[int, Field(ge=2, le=MAX_CLASSES), Numeric] | None = option(
        None, "The number of classes. Whole-number labels are then taken to run from 0."
    )
    label_vocabulary: Annotated[list[LabelValue], Field(min_length=2)] | None = option(
        None, "The label's classes, in order. If there are two, the second is the positive one."
    )
    label_dimension: Annotated[int, Field(ge=1, le=MAX_CLASSES), Numeric] | None = option(
        None,
        "How many numbers a regression predicts for each row. The label is then a list, or "
        "comma-separated text.",
    )
    weight_column: ColumnName | None = option(None, "SQLFlow's name for train.weight.")


class KeptEvents(OptionGroup):
    keep_events: bool = option(
        True,
        "Store each user's events in the model. Without them, a statement must supply the events "
        "with GIVEN.",
    )
    repeat: bool = option(
        False,
        "Let lists hold items that the user already has. This applies to validation, and is the "
        "default wherever the model is used.",
    )


class AdmissionOptions(OptionGroup):
    """The embedding.* options that decide when an id is admitted, which gives it its own table row."""

    min_count: Whole = option(
        2,
        "How many times an id must occur before it is admitted, which gives it its own embedding "
        "or weight.",
    )
    admission: Annotated[Literal["exact", "bloom"], Folded] = option(
        "exact",
        "How ids are counted until they are admitted: exactly, or approximately in a counting "
        "Bloom filter.",
    )
    bloom_capacity: Annotated[int, Field(ge=1, le=10**10), Numeric] = option(
        1_000_000, "The number of ids that each column's Bloom filter is sized for."
    )
    bloom_error: Annotated[float, Field(ge=1e-9, lt=1), Numeric] = option(
        0.01, "The share of ids that a full Bloom filter admits too early."
    )
    pending_runs: Annotated[int, Field(ge=1, le=10**6), Numeric] = option(
        10,
        "For how many training runs or online slices the count of an id that is not yet admitted "
        "is kept.",
    )


class VocabularyOptions(AdmissionOptions):
    """The embedding.* options that apply only to columns with a vocabulary, and so not to hashed ones."""

    evict_after_steps: Whole | None = option(
        None, "Remove the ids that have not occurred for more than this many training steps."
    )
    evict_below_l2: Positive | None = option(
        None, "Remove the ids whose weights w are so small that 0.5 * sum(w²) is below this."
    )
    max_ids: Count | None = option(
        None, "Keep at most this many ids for each column, by removing the least used."
    )
    fallback_buckets: Annotated[int, Field(ge=1, le=10**9), Numeric] = option(
        1,
        "The number of hashed embeddings that ids share until they are admitted. An admitted id "
        "starts from its shared one.",
    )
    dynamic_dim: Annotated[list[Count], BeforeValidator(_block_counts), AfterValidator(_rising)] = (
        option(
            [],
            "Give frequent ids wider embeddings. The embedding is cut into equal blocks, and an id "
            "gains a block at each of these counts. true means [10, 100, 1000], and a number of "
            "blocks continues that series.",
        )
    )

    @property
    def evicts(self) -> bool:
        return any(getattr(self, name) is not None for name in EVICTING)


class EmbeddingOptions(VocabularyOptions):
    dim: Annotated[int, Field(ge=1, le=MAX_DIM), Numeric] = option(
        16,
        "The width of each embedding whose column states none. With early stopping, 100,000 rows "
        "or more and at most 16 fields, the default is 32.",
    )
    l2: NonNegative | None = option(
        None,
        "The strength of L2 regularization. It adds l2 * weight to the gradients of embeddings, "
        "and a tenth of that to those of first-order weights. The default is 20 / training rows. "
        "It falls to 5 / rows on large tables if the weights are averaged, and is 2 / rows for "
        "TwoTower.",
    )
    l2_rows: Annotated[Literal["auto", "batch", "all"], Folded] = option(
        "auto",
        "Which embeddings L2 shrinks in each step: those of the batch, or all of them, at a cost "
        "that grows with the table. auto means all for a small table in its first training, and "
        "otherwise batch.",
    )
    optimizer: OptimizerName | None = option(
        None, "The optimizer of the embedding tables. The default is the model's optimizer."
    )
    learning_rate: Positive | None = option(
        None,
        "The learning rate of the embedding tables. The default is optimizer.learning_rate if "
        "that is set. Otherwise Adam uses 0.03 / fields, or four times that with train.average, "
        "up to 0.01.",
    )
