"""STL takes out each season, and ARIMA forecasts what is left.

The forecast is worked out when the model is fitted, so that scoring only looks a date up.
"""

import warnings
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dates import read_date
from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.families.base import Family, Fitted, Training
from sqlrec_runtime.families.classical.declaration import ForecastOptions
from sqlrec_runtime.families.classical.periods import Periods, local_dates, midnight_zones
from sqlrec_runtime.families.classical.seasons import seasons_of
from sqlrec_runtime.families.classical.series import Series, Steps, even_series, spelled_time
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.moments import times_of
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks, load_background
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.store import StoredModel, Upload

_KEPT_STEPS, _MOST_STEPS = 1000, 100_000  # Past the series' end
_SHOWN_STEPS = 10
_PERIODS_FILE = "periods.npy"


@dataclass
class Forecast(Scorer):
    """A value for each step. A row with no date gets the series' mean."""

    encoder: Encoder
    objective: Objective  # Its center is that mean, which the values leave out.
    stamps: np.ndarray  # The time by which the series names each step, and the one after the last
    periods: Periods
    values: np.ndarray

    def score(self, batch: Batch) -> np.ndarray:
        times = times_of(*batch.ids.single.T)
        steps = self.periods.numbers(times)
        is_dated = ~np.isnat(times.utc)
        if (is_outside := is_dated & ((steps < 0) | (steps >= len(self.values)))).any():
            raise Error(
                f"The forecast runs from {spelled_time(self.stamps[0])} to "
                f"{spelled_time(self.stamps[-2])}, and {self.encoder.columns[0]} holds "
                f"{spelled_time(times.utc[is_outside][0])}. Filter that out, or train with a later "
                "model.forecast_end."
            )
        return np.where(is_dated, self.values[np.where(is_dated, steps, 0)], 0.0)[:, None]


class Forecasts(Family):
    def set_up(self, settings: TrainSettings, label: Label) -> None:
        settings.model_type.check_installed()

    def fit(self, training: Training, prepared: Prepared, course: Any = None) -> Fitted:
        options, examples = training.settings.group(ForecastOptions), prepared.training
        dates = times_of(*examples.data.take(examples.rows).ids.single.T)
        labels = examples.targets.labels[examples.rows].astype(np.float64)
        series = even_series(prepared.encoder.columns[0], dates, labels)
        length = len(series.values)
        _require_length(length, options)
        emit(Started("Training"))
        mean = float(series.values.mean())
        seasons = _seasons(series.values - mean, series.steps, options)
        usual_count = max((period for period, _ in seasons), default=_SHOWN_STEPS)
        shown = _shown_steps(series, usual_count, options)
        count = max(shown.stop, length + _KEPT_STEPS)
        values = _forecast(series.values - mean, seasons, count, options)
        values[series.is_closed(count)] = -mean
        times = series.steps.stamps(count + 1)
        periods = series.steps.periods(count, series.zones)
        scorer = Forecast(prepared.encoder, Objective(training.label, mean), times, periods, values)
        is_daily = (times == times.astype("datetime64[D]")).all()
        report = {
            "time": times[shown].astype("datetime64[D]" if is_daily else "datetime64[us]"),
            "prediction": values[shown] + mean,
        }
        return Fitted(scorer, prepared, len(examples.rows), 1, report=pa.table(report))

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(Forecast, fitted.scorer)
        add_array(upload, "times.npy", scorer.stamps)
        add_array(upload, _PERIODS_FILE, scorer.periods.starts)
        add_array(upload, "values.npy", scorer.values)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Forecast:
        stamps = map_array(stored, "times.npy")
        if _PERIODS_FILE in stored.manifest.files:
            periods = Periods(map_array(stored, _PERIODS_FILE))
        else:
            periods = _periods_of_format_2(stamps, encoder, load_background(stored))
        return Forecast(encoder, objective, stamps, periods, map_array(stored, "values.npy"))


def _periods_of_format_2(stamps: np.ndarray, encoder: Encoder, typical: pa.Table) -> Periods:
    """It stored only stamps in UTC. Its typical values show whether they were local midnights."""
    steps = Steps.of(stamps)
    dates = typical[encoder.columns[0]].combine_chunks()
    times = times_of(*(each.indexer.index(dates) for each in encoder.single))
    zones = midnight_zones(times) if steps.is_whole_days else []
    if zones:
        steps = Steps.of(local_dates(stamps, zones[0]))
    return steps.periods(len(stamps) - 1, zones)


def _seasons(
    values: np.ndarray, steps: Steps, options: ForecastOptions
) -> list[tuple[int, np.ndarray]]:
    if options.period is not None:
        return seasons_of(values, options.period, only_if_present=False)
    seasons = seasons_of(values, steps.usual_seasons, only_if_present=True)
    emit(Notice(f"Chose model.period = {[period for period, _ in seasons]}."))
    return seasons


def _require_length(length: int, options: ForecastOptions) -> None:
    if length < 2 * (longest := max(options.period or [], default=0)):
        raise Error(
            f"A season of {longest:,} steps must occur twice, and the series has {length:,}. "
            "Select more dates, or shorten model.period."
        )
    if length < (least := sum(options.order) + 4):
        raise Error(
            f"model.order = {options.order} needs {least} steps, and the series has {length}. "
            "Select more dates, or lower it."
        )


def _shown_steps(series: Series, usual_count: int, options: ForecastOptions) -> slice:
    steps = series.steps
    length = len(series.values)

    def step_of(text: str) -> int:
        time = np.array([read_date(text, options.date_format)], "datetime64[s]")
        if series.zones and time != time.astype("datetime64[D]"):
            time = local_dates(time, series.zones[0])
        return int(steps.numbers(time)[0])

    first = step_of(options.forecast_start) if options.forecast_start else length
    end = step_of(options.forecast_end) + 1 if options.forecast_end else first + usual_count
    if first < 0:
        start = spelled_time(steps.stamps(1)[0])
        raise Error(f"The series starts at {start}, after model.forecast_start. Give a later one.")
    if end <= first:
        raise Error("model.forecast_end lies within the series. Give model.forecast_start too.")
    if end > length + _MOST_STEPS:
        raise Error(f"A forecast goes at most {_MOST_STEPS:,} steps ahead. Give earlier dates.")
    return slice(first, end)


def _forecast(
    series: np.ndarray, seasons: list[tuple[int, np.ndarray]], count: int, options: ForecastOptions
) -> np.ndarray:
    """For `count` steps from the series' start. Within the series, ARIMA looks one step ahead."""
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
            values = fitted.predict(0, count - 1) * spread
    except (ValueError, np.linalg.LinAlgError) as error:
        raise Error(f"ARIMA could not be fitted ({error}). Lower model.order.") from None
    if not np.isfinite(values).all():
        raise Error(f"ARIMA's forecast is not finite{NOT_SAVED}. Lower model.order.")
    if not fitted.mle_retvals["converged"]:
        emit(Notice("ARIMA's fit did not converge. A lower model.order may.", warning=True))
    values[:differences] = rest[:differences]  # These have no past to be predicted from.
    return values + seasonal
