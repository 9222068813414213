"""Declares the options of the statements that use a stored model, such as TO PREDICT.

Each class is a group of options under one prefix. groups.py says which statement takes which
groups. The descriptions appear in help and in docs/options.md.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from sqlrec_runtime.spec.options.declaration import (
    ColumnName,
    Count,
    Folded,
    Names,
    Numeric,
    OptionError,
    OptionGroup,
    Positive,
    as_list,
    option,
)

Repeat = bool | Literal["only"]  # The values of recommend.repeat
_MODE_DESCRIPTION = (
    "How to write to a table that exists. append adds the rows to it. replace replaces any table, "
    "and keeps no copy of its rows."
)


def _repeat_choice(value: object) -> object:
    word = str(value).lower()
    if value is not None and word not in ("true", "false", "1", "0", "yes", "no", "only"):
        raise ValueError("it should be true, false or only")
    return word if isinstance(value, str) else value


def _picture_file(name: str) -> str:
    if not name.lower().endswith((".png", ".svg", ".pdf")):
        raise ValueError("it should end in .png, .svg or .pdf")
    return name


def _column_and_count(value: object) -> object:
    pair = as_list(value)
    if len(pair) != 2:
        raise ValueError("give a column and a count, as in [genre, 3]")
    return pair


class WorkerOptions(OptionGroup):
    num_workers: Annotated[int, Field(ge=1, le=100_000), Numeric] | None = option(
        None,
        "The number of processes that score, in TO PREDICT and TO RECOMMEND. The default is one. "
        "On Spark, it is the number of tasks.",
    )


class PredictOptions(WorkerOptions):
    output: Annotated[Literal["probability", "class"], Folded] | None = option(
        None, "Whether to write the probability or the predicted class, for a label with classes."
    )
    mode: Annotated[Literal["replace", "append"], Folded] | None = option(None, _MODE_DESCRIPTION)
    partition_by: ColumnName | None = option(
        None,
        "Replace only those rows of the table whose value in this column occurs in the result.",
    )
    extra_outputs: Annotated[Names, Field(max_length=1)] = option(
        [],
        "The name of an extra column, which gets the distance to the cluster, OneClassSVM's score "
        "or ScoreCard's points.",
    )
    batch_size: Count = option(8192, "The number of rows that are scored at a time.")


class SummaryOptions(OptionGroup):
    plot_type: Annotated[Literal["bar", "dot", "violin", "decision"], Folded] = option(
        "bar", "The kind of plot. All kinds but bar show single rows. A terminal always shows bars."
    )
    max_display: Annotated[int, Field(ge=1, le=200), Numeric] = option(
        20, "The largest number of columns that the plot shows."
    )
    sort: bool = option(
        True, "Order the plot's columns by importance, rather than as in the query."
    )
    alpha: Annotated[float, Field(gt=0, le=1), Numeric] = option(
        1.0, "The plot's opacity, up to 1."
    )
    file: Annotated[str, AfterValidator(_picture_file)] | None = option(
        None, "Also save the plot to this file, whose name ends in .png, .svg or .pdf."
    )


class ExplainOptions(OptionGroup):
    label_col: ColumnName | None = option(
        None, "The label's column, if it has another name than in training."
    )
    label_column: ColumnName | None = option(None, "Another name for label_col.")

    @property
    def label(self) -> str | None:
        """The label's column, under either option's name. Raises an OptionError if both are set."""
        if self.label_col and self.label_column:
            raise OptionError(
                "label_column", "Give label_col or label_column, not both.", in_value=False
            )
        return self.label_col or self.label_column


class ExportOptions(OptionGroup):
    format: Annotated[Literal["savedmodel", "onnx", "delta"], Folded] = option(
        "savedmodel",
        "What to export. savedmodel is a model for TensorFlow Serving, onnx is the dense graph "
        "with its tables, and delta is the embeddings that changed.",
    )
    since: Count | None = option(
        None, "For a delta, the earlier version that the receiver already has."
    )
    if_exists: Annotated[Literal["fail", "skip"], Folded] = option(
        "fail", "What to do if the folder for this version already exists."
    )


class RecommendOptions(OptionGroup):
    label: ColumnName | None = option(
        None, "The label to rank items by, if the model has several. The default is the first."
    )
    repeat: Annotated[Repeat | None, BeforeValidator(_repeat_choice)] = option(
        None,
        "Whether a list may hold items that the user already has: true, false, or only for "
        "nothing but those. The default is the model's model.repeat.",
    )
    given: Annotated[Literal["replace", "add"], Folded] | None = option(
        None,
        "Whether the events of GIVEN replace a user's stored events, which is the default, or are "
        "added to them.",
    )
    candidates: Annotated[int, Field(ge=1, le=100_000), Numeric] | None = option(
        None,
        "How many of the first model's best items are ordered again by THEN, recommend.score or "
        "recommend.diversity. For THEN and diversity, the default is 200.",
    )
    where: str | None = option(
        None,
        "List only the items for which this condition holds. It is DuckDB's SQL over the user's "
        "and the item's columns.",
    )
    score: str | None = option(
        None,
        "Rank by this expression instead. It is DuckDB's SQL over the user's and the item's "
        "columns, and score, which is the model's score.",
    )
    max_per: Annotated[tuple[ColumnName, Count], BeforeValidator(_column_and_count)] | None = (
        option(
            None,
            "With [column, n], a list has at most n items with the same value in that column. An item "
            "with several values counts toward each.",
        )
    )
    diversity: Annotated[float, Field(ge=0, le=1), Numeric] = option(
        0.0,
        "How strongly an item is penalized for being similar to those above it in the list, from "
        "0 to 1.",
    )

    @property
    def adds_given(self) -> bool:
        return self.given == "add"


class ExploreOptions(OptionGroup):
    explore: Annotated[float, Field(ge=0, le=1), Numeric] | None = option(
        None,
        "The chance that each position in a list goes to a random item. It adds the column "
        "propensity.",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63), Numeric] | None = option(
        None,
        "The random seed of recommend.explore, which makes each user's random items the same in "
        "every run.",
    )

    def check(self) -> None:
        if self.seed is not None and self.explore is None:
            message = "recommend.seed is for recommend.explore. Add that, or leave the seed out."
            raise OptionError("recommend.seed", message, in_value=False)


class DetailOptions(OptionGroup):
    reasons: bool = option(
        False,
        "Add columns that say why each item is listed, and which item of the user's history led "
        "to it.",
    )
    signals: bool = option(
        False, "In TO RECOMMEND, add the columns that a ranker with train.signals reads."
    )


class MonitorOptions(OptionGroup):
    by: ColumnName | None = option(None, "Report separately for each value of this column.")
    threshold: Positive = option(
        0.2, "The population stability index (PSI) above which a column counts as drifted."
    )
    fail: bool = option(False, "Make the statement fail if it finds drift.")


class EvaluateOptions(OptionGroup):
    mode: Annotated[Literal["replace", "append"], Folded] | None = option(None, _MODE_DESCRIPTION)


class EmbedOptions(OptionGroup):
    side: Annotated[Literal["user", "item"], Folded] | None = option(
        None,
        "Whether to write the user's or the item's vector, if the query has the columns of both.",
    )


class PromoteOptions(OptionGroup):
    metric: str | None = option(
        None,
        "The metric on which the candidate must be better. The default is auc, rmse or ndcg@10, "
        "depending on the model, and recall@10 for TwoTower.",
    )
    min_gain: Annotated[float, Numeric] = option(
        0.0,
        "Promote only if the whole 95% interval of the candidate's gain lies above this. It may "
        "be negative.",
    )
