"""Declares the validation.* options, which say on which rows and how a model is measured.

TO TRAIN takes ValidationOptions, TO EVALUATE takes IntervalOptions, and TO PROMOTE takes
GroupOptions. The descriptions appear in help and in docs/options.md.
"""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from sqlrec_runtime.spec.options.declaration import (
    ColumnName,
    Count,
    InSeconds,
    Names,
    Numeric,
    OptionGroup,
    option,
)
from sqlrec_runtime.spec.options.metrics import canonical_metric

_Delay = Annotated[float, Field(ge=0), InSeconds]


def _none_as_null(value: object) -> object:
    return None if isinstance(value, str) and value.lower() == "none" else value


def _known_metrics(names: list[str]) -> list[str]:
    for name in names:
        canonical_metric(name)
    return names


class GroupOptions(OptionGroup):
    group: ColumnName | None = option(
        None,
        "The column, such as a user or a search query, within whose values gauc, ndcg@k and "
        "recall@k compare rows.",
    )


class MetricOptions(GroupOptions):
    metrics: Annotated[Names, AfterValidator(_known_metrics)] | None = option(
        None,
        "The metrics to report, as a list or one comma-separated string. The default depends on "
        "the label.",
    )
    segment: ColumnName | None = option(
        None, "Report the metrics separately for each value of this column."
    )
    steps: Count | None = option(
        None, "Measure on only this many batches of train.batch_size rows."
    )


class IntervalOptions(MetricOptions):
    interval: bool = option(
        False, "Add each metric's 95% confidence interval, as <metric>_low and <metric>_high."
    )


class ValidationOptions(MetricOptions):
    select: str | None = option(None, "A query that gives the validation rows.")
    split: Annotated[float, Field(ge=0, lt=1), Numeric] | None = option(
        None,
        "The share of the rows to hold out for validation. If validation is needed, the default "
        "is 0.1.",
    )
    by: Annotated[ColumnName | None, BeforeValidator(_none_as_null)] = option(
        None,
        "Hold out the rows that are latest by this column. none holds out random rows instead. "
        "The default is the column FOR time, or else the only timestamp or date column.",
    )
    refit: bool | None = option(
        None,
        "After validating, train again on all rows. This is the default if the latest rows were "
        "held out.",
    )

    start_delay_secs: _Delay = option(
        0.0, "How many seconds to train before the first validation check."
    )
    throttle_secs: _Delay = option(
        0.0, "The shortest time between two validation checks, in seconds."
    )
