"""The reader of text dates, and the order of time."""

import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from sqlrec_runtime.data.dates import AmbiguousDate, DateError, TextDates, read_date, read_dates
from sqlrec_runtime.data.time_order import date_order_of, read_times, time_ranks
from sqlrec_runtime.errors import Error

DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%y", "%d/%m/%y"]
DAYS += ["%y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
CLOCKS = ["", " %H:%M", "T%H:%M:%S.%f", " %I:%M:%S %p", " %H:%M:%S%z"]


@pytest.mark.parametrize("day", DAYS)
def test_a_column_is_read_as_strptime_reads_it_with_the_format(day):
    draw = random.Random(day)
    for clock in CLOCKS:
        texts = []
        for _ in range(200):
            zone = timezone(timedelta(minutes=draw.choice([-480, 0, 330])))
            time = datetime(1970, 1, 1, tzinfo=zone) + timedelta(days=draw.uniform(0, 30_000))
            texts.append(time.strftime(day + clock))
        expected = [datetime.strptime(text, day + clock) for text in texts]
        if "%z" in clock:
            expected = [time.astimezone(UTC).replace(tzinfo=None) for time in expected]
        order = TextDates(pa.array(texts)).proven_order()
        assert read_dates(pa.array(texts), order).to_pylist() == expected


@pytest.mark.parametrize(
    "written",
    [
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a %b %d %H:%M:%S %Y",
        "%Y-%m-%d %a",
        "%Y-%m-%d (%a) %H:%M",
        "%A, %B %d, %Y",
    ],
)
def test_dates_of_logs_and_dates_with_weekdays(written):
    texts = [
        (datetime(2025, 12, 1) + timedelta(days=n * 1.37)).strftime(written) for n in range(70)
    ]
    expected = [datetime.strptime(text, written) for text in texts]
    assert read_dates(pa.array(texts)).to_pylist() == expected
    assert list(time_ranks("t", pa.array(texts))) == list(range(70))


def test_a_date_in_an_unknown_format_is_refused_with_the_fix():
    with pytest.raises(Error, match=r"in a known format.*strptime\(t, format\)"):
        time_ranks("t", pa.array(["15th of Feb 2026", "1st of Mar 2026"]))


@pytest.mark.parametrize(
    "texts",
    [
        ["10/01/2026", "05/02/2026"],
        ["10-01-2026 09:00", "05-02-2026 10:00"],
        ["1/2/26", None],
        ["13/01/26", "14/01/26"],
        ["2026-01-31", "05/02/2026"],
    ],
)
def test_a_column_that_does_not_prove_its_order_is_refused(texts):
    with pytest.raises(Error, match=r"In the column day, .* the month first.*strptime\(day,"):
        read_times("day", pa.array(texts))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["31/01/2026", "01/31/2026"], "does not follow the order of the other dates"),
        (["2026-01-31", "2026-02-30"], "'2026-02-30' is no date"),
        (["2026-01-31 25:00"], "is no date"),
        (["31/01/2026", "05/02/2026", "unknown"], "'unknown' is no date.*NULL"),
        (["Mon", "Tue", "Fri"], "no whole date"),
        (["January", "February"], "no whole date"),
        (["Q4 2025", "Q1 2026"], "no whole date"),
        (["31/1", "5/2"], "no whole date"),
        (["31 janv. 2026", "5 févr. 2026"], "no whole date"),
    ],
)
def test_text_whose_place_in_time_is_not_known_is_refused(texts, message):
    with pytest.raises(Error, match=message):
        time_ranks("day", pa.array(texts))


@pytest.mark.parametrize(
    "in_order",
    [
        ["01/02/2026", "01/03/2026"],
        ["05/02/2026 09:00", "05/02/2026 10:00"],
        ["12/2025", "01/2026"],
        ["Dec 2025", "Jan 2026"],
        ["2025-Q4", "2026-Q1"],
        ["2026-W9", "2026-W10"],
        ["9:30", "10:15"],
        ["2026-01-01 09:00+02:00", "2026-01-01 08:00Z"],
        ["a", "b"],
    ],
)
def test_ranks_that_need_no_guess(in_order):
    assert list(time_ranks("day", pa.array([in_order[1], None, in_order[0]]))) == [1, -1, 0]


def test_text_dates_count_days_as_real_dates_do():
    days, _ = read_times("day", pa.array(["31/01/1970", "1/2/1970 12:00", " ", None]))
    np.testing.assert_array_equal(days, [30, 31.5, np.nan, np.nan])


def test_a_row_is_not_read_by_the_rows_beside_it():
    with pytest.raises(AmbiguousDate, match="05/02/2026"):
        read_dates(pa.array(["31/01/2026", "05/02/2026"]))
    assert read_date("31/01/2026") == read_date("01/31/2026") == np.datetime64("2026-01-31")


def test_a_known_order_or_format_settles_a_row_and_refuses_another():
    assert read_dates(pa.array(["05/02/2026"]), "dmy").to_pylist() == [datetime(2026, 2, 5)]
    assert read_date("05/02/2026", "%m/%d/%Y") == np.datetime64("2026-05-02")
    with pytest.raises(DateError, match="does not have the day first"):
        read_dates(pa.array(["01/31/2026"]), "dmy")
    with pytest.raises(DateError, match="is no date like %d/%m/%Y"):
        read_date("01/31/2026", "%d/%m/%Y")


def test_a_warm_start_keeps_the_earlier_order_unless_its_rows_prove_another():
    assert date_order_of("day", pa.array(["05/02/2026"]), "mdy") == "mdy"
    assert date_order_of("day", pa.array(["05/02/2026", "13/02/2026"]), "mdy") == "dmy"
