"""Forecasts follow the calendar: local days, months, their seasons, and times that are closed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sqlrec
from sqlrec_runtime.families.classical.forecast import _periods_of_format_2
from sqlrec_runtime.families.classical.series import even_series
from sqlrec_runtime.features.kinds.moments import MomentBuckets, times_of
from sqlrec_runtime.reporting import listening
from sqlrec_runtime.spec.columns import Moment

WEEK = np.array([10, 20, 30, 40, 50, 60, 70])  # From Monday
PARTS = [Moment("t", "day"), Moment("t", "second")]


def times(values):
    array = pa.array(values)
    return times_of(*(MomentBuckets(part).index(array) for part in PARTS))


def series_of(stamps, zone=None):
    with listening(lambda _: None):
        return even_series("t", times(stamps), np.ones(len(stamps)), zone)


def steps_of(stamps, asked, zone=None):
    series = series_of(stamps, zone)
    return series.steps.periods(500, series.clock).numbers(times(asked)).tolist()


@pytest.fixture
def db(shared_db):
    shared_db.events.clear()
    return shared_db


def train(db, stamps, values):
    noise = np.random.default_rng(0).normal(0, 0.1, len(stamps))
    pd.DataFrame({"t": stamps, "v": values + noise}).to_parquet("series.parquet")
    return db.sql(f"{read('series')} TO TRAIN ARIMAWithSTLDecomposition LABEL v INTO m").df()


def read(name):
    return f"FROM '{Path(name).resolve()}.parquet'"


def predict(db, stamps):
    pd.DataFrame({"t": stamps}).to_parquet("asked.parquet")
    return db.scores(read("asked"))


def test_the_week_after_the_clocks_change(db):
    days = pd.date_range("2026-01-05", "2026-04-05", tz="Europe/Berlin")
    past, week = days[:-7], days[-7:]
    shown = train(db, past, WEEK[past.day_of_week])
    assert list(pd.to_datetime(shown.time)) == list(week.tz_localize(None))
    for asked in (week, week.date, week + pd.Timedelta("23h30min"), week.astype(str)):
        np.testing.assert_allclose(predict(db, asked), WEEK, atol=1)
    loaded = sqlrec.load_model("m", db.models)
    rows = [{"t": day.isoformat()} for day in week]
    np.testing.assert_allclose(loaded.predictions(rows), WEEK, atol=1)


@pytest.mark.parametrize("start", ["2026-01-01", "2026-03-01", "2026-08-01"])
@pytest.mark.parametrize(
    "zone",
    ["Europe/London", "America/New_York", "America/Santiago", "Australia/Sydney", "Africa/Lagos",
     "Asia/Kolkata", "Pacific/Auckland", "UTC"],
)  # fmt: skip
def test_local_midnights_and_dates_find_their_day_all_year(zone, start):
    dates = pd.date_range(start, periods=365)
    days = dates.tz_localize(zone, nonexistent="shift_forward", ambiguous=np.ones(365, bool))
    for asked in (days, dates.date, days + pd.Timedelta("12h")):
        assert steps_of(days[:50], asked, zone) == list(range(365))
    assert steps_of(days[:50], days) == list(range(365))


@pytest.mark.parametrize("step", ["D", "W-MON", "MS"])
def test_stamps_that_format_2_stored_still_name_their_steps(step):
    days = pd.date_range("2025-12-01", periods=200, freq=step, tz="Europe/Berlin")
    stamps = (days.tz_localize(None) - pd.Timedelta("1h")).to_numpy("datetime64[s]")
    periods = _periods_of_format_2(stamps, pa.chunked_array([pa.array(days[:4])]))
    assert periods.numbers(times(days[:-1])).tolist() == list(range(199))


@pytest.mark.parametrize(
    ("step", "clock", "asked", "expected"),
    [
        ("ME", "0h", ["2026-01-01", "2026-02-15", "2026-02-28 23:00", "2026-03-01"], [0, 1, 1, 2]),
        ("QE", "0h", ["2026-01-01", "2026-03-31", "2026-04-01"], [0, 0, 1]),
        ("MS", "14D", ["2026-01-31", "2026-02-01"], [0, 1]),
        ("D", "9h", ["2026-01-02", "2026-01-02 08:00", "2026-01-02 23:00"], [1, 1, 1]),
        ("h", "0h", ["2026-01-01 00:59", "2026-01-01 01:00"], [0, 1]),
    ],
)
def test_a_time_belongs_to_the_period_that_holds_it(step, clock, asked, expected):
    stamps = pd.date_range("2026-01-01", periods=12, freq=step) + pd.Timedelta(clock)
    assert steps_of(stamps, asked) == expected


@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Berlin", "America/New_York"])
def test_midnights_that_span_a_change_show_their_zone(zone):
    days = pd.date_range("2026-02-01", periods=365, tz=zone)
    for asked in (days, days.date, days + pd.Timedelta("12h")):
        assert steps_of(days[:90], asked) == list(range(365))


@pytest.mark.parametrize("is_zone_known", [False, True])
@pytest.mark.parametrize(
    ("zone", "hour", "step"),
    [("UTC", 18, "D"), ("UTC", 12, "D"), ("UTC", 18, "ME"), ("America/New_York", 16, "D"),
     ("Europe/Berlin", 6, "D")],
)  # fmt: skip
def test_a_fixed_hour_is_not_taken_for_a_midnight_elsewhere(zone, hour, step, is_zone_known):
    dates = pd.date_range("2026-01-01", periods=365, freq=step)
    stamps = (dates + pd.Timedelta(hours=hour)).tz_localize(zone)
    for asked in (stamps, dates.date):
        assert steps_of(stamps[:50], asked, zone if is_zone_known else None) == list(range(365))


def test_readings_that_keep_to_utc_stay_even_in_any_zone():
    stamps = pd.date_range("2026-03-20 01:00", periods=400, freq="6h", tz="UTC")
    assert steps_of(stamps[:100], stamps, "Europe/Berlin") == list(range(400))


@pytest.mark.parametrize(("start", "count"), [("2026-03-28", 73), ("2026-10-24", 71)])
def test_an_hour_that_is_skipped_or_repeated_is_no_fault(start, count):
    stamps = pd.date_range(start, periods=72, freq="h", tz="Europe/Berlin")
    notices = []
    with listening(notices.append):
        series = even_series("t", times(stamps), stamps.hour.to_numpy(float), "Europe/Berlin")
    assert series.values.tolist() == [hour % 24 for hour in range(count)]
    assert not any("lacks" in each.text for each in notices)


@pytest.mark.parametrize("source", ["frame", "file", "session", "option"])
def test_opening_hours_follow_the_zone(db, source):
    hours = pd.date_range("2026-03-14", "2026-03-29 23:00", freq="h", tz="Europe/Berlin")
    hours = hours[(hours.hour >= 9) & (hours.hour < 18)]
    past = hours[:-9]
    frame = pd.DataFrame({"t": past, "v": 10.0 * past.hour + np.sin(np.arange(len(past)) ** 2) / 9})
    frame.to_parquet("hours.parquet")
    db.register("hours", frame)
    query = {"frame": "FROM hours", "file": read("hours")}.get(
        source, "SELECT t AS t, v FROM hours"
    )
    option = ", model.time_zone = 'Europe/Berlin'" if source == "option" else ""
    db.sql(f"SET TimeZone = '{'Europe/Berlin' if source == 'session' else 'Asia/Tokyo'}'")
    shown = db.sql(f"""{query} TO TRAIN ARIMAWithSTLDecomposition
        WITH model.forecast_end = '2026-03-29T15:00:00Z'{option} LABEL v INTO m""").df()
    db.sql("RESET TimeZone")
    assert list(shown.dropna().time) == list(hours[-9:])
    np.testing.assert_allclose(predict(db, hours[-9:]), range(90, 180, 10), atol=2)


def test_days_of_utc_stay_so_in_a_session_elsewhere(db):
    days = pd.date_range("2026-01-05", periods=35, tz="UTC")
    db.sql("SET TimeZone = 'America/New_York'")
    train(db, days[:28], WEEK[days[:28].day_of_week])
    db.sql("RESET TimeZone")
    np.testing.assert_allclose(predict(db, days[28:].date), WEEK, atol=1)


def test_an_unknown_zone_is_refused(db):
    training = "TO TRAIN ARIMAWithSTLDecomposition WITH model.time_zone = 'Berlin' LABEL v INTO m"
    assert "no time zone 'Berlin'" in db.error(f"SELECT now() AS t, 1 AS v {training}")


def test_days_that_are_stamped_at_a_local_hour_are_days():
    days = pd.date_range("2026-03-01 09:00", periods=60, tz="Europe/Berlin")
    assert steps_of(days[:40], days) == list(range(60))


@pytest.mark.parametrize(
    ("step", "count", "period"), [("MS", 72, 12), ("QS", 24, 4), ("W", 156, 52), ("h", 120, 24)]
)
def test_seasons_suit_the_step(db, step, count, period):
    stamps = pd.date_range("2020-01-01", periods=count + period, freq=step)
    numbers = np.arange(len(stamps))
    values = 100 + numbers + 50 * np.sin(2 * np.pi * numbers / period)
    shown = train(db, stamps[:count], values[:count])
    assert f"model.period = [{period}]" in db.events.notices
    np.testing.assert_allclose(shown.prediction, values[count:], atol=2)


def test_a_series_without_a_season_gets_none(db):
    shown = train(db, pd.date_range("2020-01-01", periods=100), np.arange(100.0))
    assert "model.period = []" in db.events.notices
    np.testing.assert_allclose(shown.prediction, np.arange(100, 110), atol=0.5)


def test_a_shop_that_is_closed_on_sundays_has_no_forecast_then(db):
    days = pd.date_range("2026-01-05", periods=77)
    past = days[:70][days[:70].day_of_week < 6]
    shown = train(db, past.date, WEEK[past.day_of_week])
    forecast = predict(db, days[-7:].date).astype(float)
    np.testing.assert_allclose(forecast[:6], WEEK[:6], atol=1)
    assert pd.isna(forecast[6]) and "lacks" not in db.events.notices
    assert shown.prediction.isna().tolist() == [True] + [False] * 6
    sunday = "SELECT DATE '2026-03-22' AS t, 0 AS v"
    assert db.rows(f"{sunday} TO PREDICT p USING m")[0]["p"] is None
    assert np.isnan(db.load().predictions([{"t": "2026-03-22"}])).all()
    assert "no forecast to measure for 2026-03-22" in db.error(f"{sunday} TO EVALUATE m")


@pytest.mark.parametrize(
    ("step", "count", "is_open"),
    [
        ("D", 70, lambda t: t.day_of_week >= 5),
        ("h", 500, lambda t: (t.hour >= 9) & (t.hour < 17) & (t.day_of_week < 6)),
        ("MS", 60, lambda t: (t.month > 3) & (t.month < 11)),
    ],
)
def test_any_time_that_never_has_a_row_is_closed(step, count, is_open):
    stamps = pd.date_range("2026-01-01", periods=2 * count, freq=step)
    stamps = stamps[is_open(stamps).argmax() :]
    past = stamps[:count][is_open(stamps[:count])].delete(11)  # A holiday
    assert (series_of(past).is_closed(len(stamps)) == ~is_open(stamps)).all()


def test_gaps_at_random_close_nothing():
    stamps = pd.date_range("2026-01-01", periods=2 * 168, freq="h")
    for seed in range(8):
        kept = stamps[np.random.default_rng(seed).random(len(stamps)) < 0.85]
        assert not series_of(kept).closed.any()
