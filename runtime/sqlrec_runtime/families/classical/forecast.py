"""STL (Cleveland et al., 1990) takes out each season, and ARIMA forecasts what is left.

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
from sqlrec_runtime.families.classical.series import Steps, even_series, spelled_time
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.moments import times_of
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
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


@dataclass
class Forecast(Scorer):
    """values[n] holds from times[n] until times[n + 1]. A row with no date gets the series' mean."""

    encoder: Encoder
    objective: Objective  # Its center is that mean, which the values leave out.
    times: np.ndarray
    values: np.ndarray

    def score(self, batch: Batch) -> np.ndarray:
        times = times_of(*batch.ids.single.T)
        if len(outside := times[(times < self.times[0]) | (times >= self.times[-1])]):
            raise Error(
                f"The forecast runs from {spelled_time(self.times[0])} to "
                f"{spelled_time(self.times[-2])}, and {self.encoder.columns[0]} holds "
                f"{spelled_time(outside[0])}. Filter that out, or train with a later model.forecast_end."
            )
        steps = np.searchsorted(self.times[:-1], times, "right") - 1
        return np.where(np.isnat(times), 0.0, self.values[steps])[:, None]


class Forecasts(Family):
    def set_up(self, settings: TrainSettings, label: Label) -> None:
        settings.model_type.check_installed()

    def fit(self, training: Training, prepared: Prepared, course: Any = None) -> Fitted:
        options, examples = training.settings.group(ForecastOptions), prepared.training
        dates = times_of(*examples.data.take(examples.rows).ids.single.T)
        labels = examples.targets.labels[examples.rows].astype(np.float64)
        steps, series = even_series(prepared.encoder.columns[0], dates, labels)
        _require_length(len(series), options)
        shown = _shown_steps(steps, len(series), options)
        count = max(shown.stop, len(series) + _KEPT_STEPS)
        emit(Started("Training"))
        mean = float(series.mean())
        values, times = _forecast(series - mean, count, options), steps.times(count + 1)
        scorer = Forecast(prepared.encoder, Objective(training.label, mean), times, values)
        is_daily = (times == times.astype("datetime64[D]")).all()
        report = {
            "time": times[shown].astype("datetime64[D]" if is_daily else "datetime64[us]"),
            "prediction": values[shown] + mean,
        }
        return Fitted(scorer, prepared, len(examples.rows), 1, report=pa.table(report))

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(Forecast, fitted.scorer)
        add_array(upload, "times.npy", scorer.times)
        add_array(upload, "values.npy", scorer.values)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Forecast:
        times, values = map_array(stored, "times.npy"), map_array(stored, "values.npy")
        return Forecast(encoder, objective, times, values)


def _require_length(length: int, options: ForecastOptions) -> None:
    if length < 2 * (longest := max(options.period, default=0)):
        raise Error(
            f"A season of {longest:,} steps must occur twice, and the series has {length:,}. "
            "Select more dates, or shorten model.period."
        )
    if length < (least := sum(options.order) + 4):
        raise Error(
            f"model.order = {options.order} needs {least} steps, and the series has {length}. "
            "Select more dates, or lower it."
        )


def _shown_steps(steps: Steps, length: int, options: ForecastOptions) -> slice:
    def step_of(text: str) -> int:
        return int(steps.numbers(np.array(read_date(text, options.date_format), "datetime64[s]")))

    first = step_of(options.forecast_start) if options.forecast_start else length
    usual = max(options.period, default=_SHOWN_STEPS)
    end = step_of(options.forecast_end) + 1 if options.forecast_end else first + usual
    if first < 0:
        start = spelled_time(steps.times(1)[0])
        raise Error(f"The series starts at {start}, after model.forecast_start. Give a later one.")
    if end <= first:
        raise Error("model.forecast_end lies within the series. Give model.forecast_start too.")
    if end > length + _MOST_STEPS:
        raise Error(f"A forecast goes at most {_MOST_STEPS:,} steps ahead. Give earlier dates.")
    return slice(first, end)


def _forecast(series: np.ndarray, count: int, options: ForecastOptions) -> np.ndarray:
    """For `count` steps from the series' start. Within the series, ARIMA looks one step ahead."""
    from statsmodels.tsa.arima.model import ARIMA
    from statsmodels.tsa.seasonal import STL

    rest, seasons, differences = series, np.zeros(count), options.order[1]
    for period in options.period:
        season = STL(rest, period=period).fit().seasonal
        seasons += np.append(season, np.resize(season[-period:], count - len(series)))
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
    return values + seasons
