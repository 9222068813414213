"""Declares the classical models, with their options: k-means, a one-class SVM, a score card, a
forecast.

A model's column policy says how it reads the query's columns. The compiler reads this module too,
so it imports no heavy library. Each model is fitted by a module beside this one.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from sqlrec_runtime.errors import Error, listing, require_extra
from sqlrec_runtime.spec.columns import Bins, Code, Feature, Label, Moment, Number, columns_of
from sqlrec_runtime.spec.models.plain_models import (
    PlainColumnPolicy,
    PlainSettings,
    PlainType,
    cluster_label,
)
from sqlrec_runtime.spec.options.declaration import (
    ColumnName,
    Count,
    Folded,
    Groups,
    Listed,
    Numeric,
    OptionError,
    OptionGroup,
    Positive,
    option,
)
from sqlrec_runtime.spec.options.shared import MAX_CLASSES
from sqlrec_runtime.spec.values.zones import find_zone


def _table_name(name: str) -> str:
    if not all(name.split(".")):
        raise ValueError("it should be a table's name")
    return name


class KMeansOptions(OptionGroup):
    center_count: Annotated[int, Field(ge=2, le=MAX_CLASSES), Numeric] = option(
        3, "The number of clusters."
    )
    idx_table_name: Annotated[str, AfterValidator(_table_name)] | None = option(
        None, "A table to write the query's rows to, each with its cluster_index and distance."
    )


class SVMOptions(OptionGroup):
    kernel: Annotated[Literal["rbf", "linear", "poly", "sigmoid"], Folded] = option(
        "rbf", "The function that measures how alike two rows are."
    )
    nu: Annotated[float, Field(gt=0, lt=1), Numeric] = option(
        0.5, "Roughly the share of the training rows that will count as outliers."
    )
    gamma: Annotated[Literal["scale", "auto"] | Positive, Folded] = option(
        "scale", "The kernel's coefficient. scale is 1 / (inputs * variance), auto 1 / inputs."
    )
    degree: Annotated[int, Field(ge=1, le=16), Numeric] = option(
        3, "The degree of the poly kernel."
    )
    coef0: Annotated[float, Numeric] = option(0.0, "The constant of the poly and sigmoid kernels.")
    tol: Positive = option(0.001, "The solver's tolerance.")
    shrinking: bool = option(True, "Use the solver's shrinking heuristic.")
    cache_size: Annotated[float, Field(gt=0, le=10**6), Numeric] = option(
        200.0, "The solver's cache, in MB."
    )
    max_iter: Annotated[int, Field(ge=-1, lt=2**31), Numeric] = option(
        -1, "The most iterations that the solver may take. -1 means no limit."
    )
    max_rows: Count = option(
        50_000,
        "The most rows to fit. If there are more, a random sample is used, because the time grows "
        "with the square of the rows.",
    )


class ScoreCardOptions(OptionGroup):
    pf_bin_size: Annotated[int, Field(ge=2, le=10_000), Numeric] = option(
        5, "How many bins each numeric column is cut into. The bins hold equally many rows."
    )


_Lag = Annotated[int, Field(ge=0, le=64), Numeric]
_Period = Annotated[int, Field(ge=2), Numeric]


class ForecastOptions(OptionGroup):
    order: Annotated[list[_Lag], Field(min_length=3, max_length=3), Listed] = option(
        [1, 1, 1], "ARIMA's [p, d, q]: past values, differences and past errors."
    )
    period: Annotated[list[_Period], Field(max_length=8), Listed] | None = option(
        None,
        "The length of each season, in steps. [] means no seasons. By default, the calendar's "
        "cycles that show in the series.",
    )
    date_format: str | None = option(
        None,
        "How dates are written as text, for Python's strptime. Dates like 05/02/2026 need it.",
    )
    time_zone: str | None = option(
        None,
        "The time zone in which days and hours are counted, such as 'Europe/Berlin'. By default, "
        "the column's or the session's.",
    )
    forecast_start: ColumnName | None = option(
        None, "The first date to show. By default, the one after the series."
    )
    forecast_end: ColumnName | None = option(
        None,
        "The last date to show. By default, the forecast is as long as the longest season, or else "
        "10 steps.",
    )


class KMeansColumnPolicy(PlainColumnPolicy):
    @property
    def own_label(self) -> Label:
        return cluster_label(self.settings.group(KMeansOptions).center_count)

    @property
    def assignments_table(self) -> str | None:
        return self.settings.group(KMeansOptions).idx_table_name


class SVMColumnPolicy(PlainColumnPolicy):
    @property
    def own_label(self) -> Label:
        # The label has no column. Its classes are -1 for an outlier and 1 for a usual row.
        return Label("", "outliers", [-1, 1])


class ScoreCardColumnPolicy(PlainColumnPolicy):
    def adapted(self, feature: Feature) -> list[Feature]:
        """Makes every feature categorical: a number is cut into bins."""
        if isinstance(feature, Number):
            count = self.settings.group(ScoreCardOptions).pf_bin_size
            feature = Code(Bins(feature.column, count, (), feature.size, feature.delimiter))
        (indicator,) = super().adapted(feature)
        assert not isinstance(indicator, Number)
        return [
            indicator if indicator.pooled else Code(indicator.category, options=indicator.options)
        ]

    def check_label(self, label: Label) -> None:
        """Raises an Error if the label is not binary, or if an option does not suit it."""
        super().check_label(label)
        if label.task != "binary":
            raise Error(
                f"A score card weighs two outcomes, so {label.column} must have two values."
            )


class ForecastColumnPolicy(PlainColumnPolicy):
    def own_features(self, column: str) -> list[Feature]:
        """Encodes the date as two codes, its day and its second, which together give the time."""
        date_format = self.settings.group(ForecastOptions).date_format
        return [
            Code(Moment(column, "day", date_format)),
            Code(Moment(column, "second", date_format)),
        ]

    def adapted(self, feature: Feature) -> list[Feature]:
        """Returns the column of dates unchanged. Raises an Error for any other kind of feature."""
        if isinstance(feature, Number) or not isinstance(feature.category, Moment):
            raise Error(
                f"{self.settings.model_type.name} reads {feature.column} as a date. Leave COLUMN out."
            )
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        columns = columns_of(features)
        if len(columns) != 1:
            raise Error(
                f"{self.settings.model_type.name} takes one column of dates beside its label, and the query "
                f"has {listing(columns)}. Select only the date and {label.column}."
            )


class ForecastSettings(PlainSettings):
    weighs_rows = False

    def check_family_options(self) -> None:
        from sqlrec_runtime.data.dates import DateError, read_date  # It imports Arrow.

        super().check_family_options()
        options = self.group(ForecastOptions)
        if options.time_zone is not None and find_zone(options.time_zone) is None:
            raise OptionError(
                "model.time_zone",
                f"There is no time zone {options.time_zone!r}. Name one like 'Europe/Berlin'.",
            )
        ends = []
        for name in ("forecast_start", "forecast_end"):
            if (text := getattr(options, name)) is not None:
                try:
                    ends.append(read_date(text, options.date_format))
                except DateError as error:
                    fix = "Write it like 2026-01-31, or say how in model.date_format."
                    raise OptionError(f"model.{name}", f"model.{name}: {error}. {fix}") from None
        if ends != sorted(ends):
            raise OptionError("model.forecast_end", "The forecast ends before it starts.")


class KMeansType(PlainType):
    extra_output = "distance"
    column_policy = KMeansColumnPolicy

    @property
    def prefix(self) -> str:
        return ""


class SVMType(PlainType):
    extra_output = "score"
    column_policy = SVMColumnPolicy

    def why_ignored(self, option: str) -> str | None:
        is_silenced = option == "model.verbose"
        return "the solver's log is not shown" if is_silenced else super().why_ignored(option)


class ScoreCardType(PlainType):
    extra_output = "points"
    has_report = True
    validates = True
    column_policy = ScoreCardColumnPolicy


class ForecastType(PlainType):
    has_report = True
    settings_class = ForecastSettings
    column_policy = ForecastColumnPolicy

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return []

    def check_installed(self) -> None:
        require_extra("statsmodels", "forecast", "Forecasts")


KMEANS = KMeansType(
    "kmeans",
    KMeansOptions,
    "Clusters of rows around their means. It needs no label.",
    renames=(("excluded_columns", "train.ignore"), ("model.n_clusters", "center_count")),
)
SVM = SVMType("OneClassSVM", SVMOptions, "Tells outliers from usual rows. It needs no label.")
SCORE_CARD = ScoreCardType(
    "ScoreCard",
    ScoreCardOptions,
    "Points for each bin of each column, which add up to the odds.",
    purpose="classifier",
)
FORECAST = ForecastType(
    "ARIMAWithSTLDecomposition",
    ForecastOptions,
    "Forecasts one series from its seasons and its past.",
    purpose="regressor",
)
