"""The forecasting model: STL takes each season out of a series, and ARIMA forecasts what is left.

A series has even *steps*, such as days or hours (series.py). A step is *closed* if it recurs and
never has a row, as a shop's Sundays do. The forecast is worked out when the model is fitted, so
that scoring only looks a date up.

A step's *stamp* is the time by which the series names it. A season's *period* is its length in
steps, whereas `Periods` holds when each step starts.
"""

import warnings
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dates import read_date
from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.classical.declaration import ForecastOptions
from sqlrec_runtime.families.classical.periods import Clock, Periods
from sqlrec_runtime.families.classical.seasons import seasons_of
from sqlrec_runtime.families.classical.series import Series, Steps, even_series, spelled_time
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.moments import Times, has_zone, times_of
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks, load_background
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_KEPT_STEPS = 1000  # At least this many steps past the series' end are stored.
_MOST_STEPS = 100_000  # The furthest past the series' end that a forecast may go
_SHOWN_STEPS = 10  # How many steps TO TRAIN shows of a series with no season
_STARTS_FILE = "starts.npy"
_CLOCK_FILE = "clock.json"


@dataclass
class Forecast(Scorer):
    """Looks up the stored forecast for each row's date.

    A row with no date gets the series' mean.
    """

    encoder: Encoder
    objective: Objective  # Its center is the series' mean.
    periods: Periods
    values: np.ndarray  # For each step: the forecast less that mean, or NaN if the step is closed

    def score(self, batch: Batch) -> np.ndarray:
        """Returns the forecast at each row's time, less the series' mean, as (rows, 1).

        Raises an Error for a time outside the forecast's range.
        """
        times = times_of(*batch.ids.single.T)
        steps = self.periods.numbers(times)
        is_dated = ~np.isnat(times.utc)
        is_outside = is_dated & ((steps < 0) | (steps >= len(self.values)))
        if is_outside.any():
            stamps = self.periods.stamps
            raise Error(
                f"The forecast runs from {spelled_time(stamps[0])} to "
                f"{spelled_time(stamps[-2])}, and {self.encoder.columns[0]} holds "
                f"{self._first_of(times, is_outside)}. Filter that out or, if it lies after the "
                "end, train with a later model.forecast_end."
            )
        return np.where(is_dated, self.values[np.where(is_dated, steps, 0)], 0.0)[:, None]

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the loss of each of `rows`. Raises an Error for a time that has no forecast."""
        losses = super().losses(data, rows, labels, outputs)
        is_closed = np.isnan(losses)
        if is_closed.any():
            times = times_of(*data.take(rows).ids.single.T)
            raise Error(
                f"There is no forecast to measure for {self._first_of(times, is_closed)}, since "
                "the series never had a row at such a time. Filter these times out, or train with "
                "rows for them."
            )
        return losses

    def _first_of(self, times: Times, is_chosen: np.ndarray) -> str:
        """Returns the first of the chosen times as text, for a message."""
        return spelled_time(self.periods.clock.local(times)[is_chosen][0])


class Forecasts(RowFamily):
    def set_up(self, settings: TrainSettings, label: Label) -> None:
        settings.model_type.check_installed()

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        options = training.settings.group(ForecastOptions)
        examples = prepared.training
        dates = times_of(*examples.data.take(examples.rows).ids.single.T)
        labels = examples.targets.labels[examples.rows].astype(np.float64)
        series = even_series(prepared.encoder.columns[0], dates, labels, options.time_zone)
        length = len(series.values)
        _require_length(length, options)
        emit(Started("Training"))
        mean = float(series.values.mean())
        seasons = _seasons(series.values - mean, series.steps, options)
        usual_count = max((period for period, _ in seasons), default=_SHOWN_STEPS)
        shown = _shown_steps(series, usual_count, options)
        count = max(shown.stop, length + _KEPT_STEPS)
        values = _forecast(series.values - mean, seasons, count, options)
        values[series.is_closed(count)] = np.nan
        periods = series.steps.periods(count, series.clock)
        scorer = Forecast(prepared.encoder, Objective(training.label, mean), periods, values)
        report = _report(periods, values + mean, shown, are_instants=bool(dates.is_zoned.any()))
        return Fitted(scorer, prepared, len(examples.rows), steps=1, report=report)

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(Forecast, fitted.scorer)
        add_array(upload, "times.npy", scorer.periods.stamps)
        add_array(upload, _STARTS_FILE, scorer.periods.starts)
        upload.add(_CLOCK_FILE, scorer.periods.clock.model_dump_json().encode())
        add_array(upload, "values.npy", scorer.values)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Forecast:
        stamps = map_array(stored, "times.npy")
        if _CLOCK_FILE in stored.manifest.files:
            clock = Clock.model_validate_json(stored.read(_CLOCK_FILE))
            periods = Periods(clock, map_array(stored, _STARTS_FILE), stamps)
        else:
            periods = _periods_of_format_2(stamps, load_background(stored)[encoder.columns[0]])
        return Forecast(encoder, objective, periods, map_array(stored, "values.npy"))


def _periods_of_format_2(stamps: np.ndarray, typical_dates: pa.ChunkedArray) -> Periods:
    """Returns the periods of a model in store format 2.

    That format stored no time zone, and its steps began at their stamps, in UTC.
    """
    are_instants = has_zone(typical_dates.combine_chunks()).any()
    clock = Clock(stamps_may_move=bool(are_instants and Steps.of(stamps).is_whole_days))
    return Periods(clock, stamps, stamps)


def _report(periods: Periods, values: np.ndarray, shown: slice, are_instants: bool) -> pa.Table:
    """Returns the table of times and predictions that TO TRAIN shows. Midnights become dates."""
    stamps = periods.stamps[shown]
    if (periods.stamps == periods.stamps.astype("datetime64[D]")).all():
        times = pa.array(stamps.astype("datetime64[D]"))
    elif are_instants and periods.clock.zone != "UTC":
        instants = periods.clock.instants(stamps).astype("datetime64[us]")
        times = pa.array(instants, pa.timestamp("us", "UTC"), mask=np.isnat(instants))
    else:
        times = pa.array(stamps.astype("datetime64[us]"))
    predictions = pa.array(values[shown], from_pandas=True)
    return pa.table({"time": times, "prediction": predictions}).filter(times.is_valid())


def _seasons(
    values: np.ndarray, steps: Steps, options: ForecastOptions
) -> list[tuple[int, np.ndarray]]:
    """Returns the seasons that model.period names, or else the usual ones that the series shows."""
    if options.period is not None:
        return seasons_of(values, options.period, only_if_present=False)
    seasons = seasons_of(values, steps.usual_seasons, only_if_present=True)
    emit(Notice(f"Chose model.period = {[period for period, _ in seasons]}."))
    return seasons


def _require_length(length: int, options: ForecastOptions) -> None:
    longest = max(options.period or [], default=0)
    if length < 2 * longest:
        raise Error(
            f"A season of {longest:,} steps must occur twice, and the series has {length:,}. "
            "Select more dates, or shorten model.period."
        )
    # A step for each of p, d and q, and a few more for the constant and the noise
    least = sum(options.order) + 4
    if length < least:
        raise Error(
            f"model.order = {options.order} needs {least} steps, and the series has {length}. "
            "Select more dates, or lower it."
        )


def _shown_steps(series: Series, usual_count: int, options: ForecastOptions) -> slice:
    """Returns the steps from model.forecast_start to model.forecast_end, or their defaults."""
    steps = series.steps
    length = len(series.values)

    def step_of(text: str) -> int:
        time = np.array([read_date(text, options.date_format)], "datetime64[s]")
        local = series.clock.local(Times(time, has_zone(pa.array([text]))))
        return int(steps.numbers(local)[0])

    first = step_of(options.forecast_start) if options.forecast_start else length
    end = step_of(options.forecast_end) + 1 if options.forecast_end else first + usual_count
    if first < 0:
        start = spelled_time(steps.stamps(count=1)[0])
        raise Error(f"The series starts at {start}, after model.forecast_start. Give a later one.")
    if end <= first:
        raise Error("model.forecast_end is not after the series. Give model.forecast_start too.")
    if end > length + _MOST_STEPS:
        raise Error(f"A forecast goes at most {_MOST_STEPS:,} steps ahead. Give earlier dates.")
    return slice(first, end)


def _forecast(
    series: np.ndarray, seasons: list[tuple[int, np.ndarray]], count: int, options: ForecastOptions
) -> np.ndarray:
    """Returns the values of `count` steps from the series' start.

    Within the series, each is ARIMA's prediction from one step earlier.
    """
    from statsmodels.tsa.arima.model import ARIMA

    differences = options.order[1]
    rest = series
    seasonal = np.zeros(count)
    for period, season in seasons:
        seasonal += np.append(season, np.resize(season[-period:], count - len(series)))
        rest = rest - season
    spread = rest.std() or 1.0  # The optimizer's tolerances suit numbers near 1.
    try:
        with warnings.catch_warnings(action="ignore"):
            # A constant in the differenced series: its mean, or its drift
            model = ARIMA(rest / spread, order=options.order, trend=[0] * differences + [1])
            fitted = model.fit(method_kwargs={"maxiter": 500}, cov_type="none")
            values = fitted.predict(start=0, end=count - 1) * spread
    except (ValueError, np.linalg.LinAlgError) as error:
        raise Error(f"ARIMA could not be fitted ({error}). Lower model.order.") from None
    if not np.isfinite(values).all():
        raise Error(f"ARIMA's forecast is not finite{NOT_SAVED}. Lower model.order.")
    if not fitted.mle_retvals["converged"]:
        emit(Notice("ARIMA's fit did not converge. Try a lower model.order.", warning=True))
    values[:differences] = rest[:differences]  # The first steps have no past to be predicted from.
    return values + seasonal
