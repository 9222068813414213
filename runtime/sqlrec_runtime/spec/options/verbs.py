"""The options of the statements that use a stored model."""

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

Repeat = bool | Literal["only"]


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
    if len(pair := as_list(value)) != 2:
        raise ValueError("give a column and a count, as in [genre, 3]")
    return pair


class WorkerOptions(OptionGroup):
    num_workers: Annotated[int, Field(ge=1, le=100_000), Numeric] | None = option(
        None, "Processes that score, also in TO RECOMMEND; by default one. On Spark, its tasks."
    )


class PredictOptions(WorkerOptions):
    output: Annotated[Literal["probability", "class"], Folded] | None = option(
        None, "What to write for a label with classes."
    )
    mode: Annotated[Literal["replace", "append"], Folded] | None = option(
        None, "append adds to the table. replace replaces any table, and keeps no copy of its rows."
    )
    partition_by: ColumnName | None = option(
        None, "Replace only the rows whose value in this column occurs in the result."
    )
    extra_outputs: Annotated[Names, Field(max_length=1)] = option(
        [], "A column for the distance to the cluster, OneClassSVM's score or ScoreCard's points."
    )
    batch_size: Count = option(8192, "Rows scored at a time.")


class SummaryOptions(OptionGroup):
    plot_type: Annotated[Literal["bar", "dot", "violin", "decision"], Folded] = option(
        "bar", "The picture. All but bar show single rows; a terminal always gets bars."
    )
    max_display: Annotated[int, Field(ge=1, le=200), Numeric] = option(20, "Columns in the plot.")
    sort: bool = option(True, "Order them by importance, rather than as in the query.")
    alpha: Annotated[float, Field(gt=0, le=1), Numeric] = option(1.0, "The picture's opacity.")
    file: Annotated[str, AfterValidator(_picture_file)] | None = option(
        None, "Also save the picture, as .png, .svg or .pdf."
    )


class ExplainOptions(OptionGroup):
    label_col: ColumnName | None = option(None, "The label, if it is not named as in training.")
    label_column: ColumnName | None = option(None, "The same as label_col.")

    @property
    def label(self) -> str | None:
        if self.label_col and self.label_column:
            raise OptionError("label_column", "Give label_col or label_column, not both.", False)
        return self.label_col or self.label_column


class ExportOptions(OptionGroup):
    format: Annotated[Literal["savedmodel", "onnx", "delta"], Folded] = option(
        "savedmodel",
        "A model to serve, its dense graph and tables, or the embeddings that changed.",
    )
    since: Count | None = option(None, "For a delta: the version that the reader already has.")
    if_exists: Annotated[Literal["fail", "skip"], Folded] = option(
        "fail", "What to do if the version's folder exists."
    )


class RecommendOptions(OptionGroup):
    label: ColumnName | None = option(
        None, "Of several labels, the one to rank by. By default, the first."
    )
    repeat: Annotated[Repeat | None, BeforeValidator(_repeat_choice)] = option(
        None,
        "Whether a user's own items may be listed: true, false, or only those. By default, as the "
        "model's model.repeat says.",
    )
    given: Annotated[Literal["replace", "add"], Folded] | None = option(
        None, "Whether GIVEN replaces a user's stored events, as by default, or is added to them."
    )
    candidates: Annotated[int, Field(ge=1, le=100_000), Numeric] | None = option(
        None,
        "The first stage's items that are ordered again. For THEN and diversity, 200 by default.",
    )
    where: str | None = option(
        None,
        "Lists only the pairs for which this holds: DuckDB's SQL over the user's and item's columns.",
    )
    score: str | None = option(None, "Replaces the score: such SQL, in which score is the model's.")
    max_per: Annotated[tuple[ColumnName, Count], BeforeValidator(_column_and_count)] | None = (
        option(
            None,
            "[column, n]: at most n items with one value. A list counts under each of its values.",
        )
    )
    diversity: Annotated[float, Field(ge=0, le=1), Numeric] = option(
        0.0, "How much an item's likeness to those above it counts against it, from 0 to 1."
    )

    @property
    def adds_given(self) -> bool:
        return self.given == "add"


class ExploreOptions(OptionGroup):
    explore: Annotated[float, Field(ge=0, le=1), Numeric] | None = option(
        None, "The chance that a place goes to a random item. It adds the column propensity."
    )
    seed: Annotated[int, Field(ge=0, lt=2**63), Numeric] | None = option(
        None, "Makes each user's random items the same in every run."
    )

    def check(self) -> None:
        if self.seed is not None and self.explore is None:
            message = "recommend.seed is for recommend.explore. Add that, or leave the seed out."
            raise OptionError("recommend.seed", message, in_value=False)


class DetailOptions(OptionGroup):
    reasons: bool = option(
        False, "Add why each item is listed, and the item of the user's history that led to it."
    )
    signals: bool = option(
        False, "In TO RECOMMEND, add the columns that a ranker with train.signals reads."
    )


class MonitorOptions(OptionGroup):
    by: ColumnName | None = option(None, "Report each value of this column by itself.")
    threshold: Positive = option(0.2, "The PSI above which a column has drifted.")
    fail: bool = option(False, "Make drift an error.")


class EvaluateOptions(OptionGroup):
    mode: Annotated[Literal["replace", "append"], Folded] | None = option(
        None, "append adds to the table. replace replaces any table, and keeps no copy of its rows."
    )


class EmbedOptions(OptionGroup):
    side: Annotated[Literal["user", "item"], Folded] | None = option(
        None, "Whose vector to write, if the query has the columns of both."
    )


class PromoteOptions(OptionGroup):
    metric: str | None = option(
        None, "What must be better. By default auc, rmse or ndcg@10, and for TwoTower recall@10."
    )
    min_gain: Annotated[float, Numeric] = option(
        0.0, "The gain that the 95% interval must lie above. It may be negative."
    )
