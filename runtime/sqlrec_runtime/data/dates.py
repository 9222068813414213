"""Parses dates that are written as text, without ever guessing their order.

A date's *order* is dmy, mdy or ymd: `05/02/2026` may have the day or the month first. A whole
column often proves which, as when it also holds `31/01/2026`. A few rows at scoring time prove
nothing about the rows that a model was trained on. So they are read in the order that training
proved, or else each text must be unambiguous by itself.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.spec.values.date_shapes import (
    DATE_ORDERS,
    DAY_SHAPES,
    LOG_SHAPES,
    MONTH_SHAPES,
    TIME_OF_DAY,
    WEEKDAY_NAME,
    DateOrder,
)

# A weekday says nothing that the date does not, so it is passed over.
_WEEKDAY_BEFORE = rf"(?:{WEEKDAY_NAME}\.?,? +)?"
_WEEKDAY_AFTER = rf"(?:,? +\(?{WEEKDAY_NAME}\)?)?"
# One regular expression for each way of writing a date. LOG_SHAPES are those of server logs. Their
# named groups, such as year or hour, are the *parts* of a date.
_PATTERNS = [
    *(
        f"^{_WEEKDAY_BEFORE}{day}{_WEEKDAY_AFTER}(?:{TIME_OF_DAY})?$"
        for shape in DAY_SHAPES.values()
        for day in shape
    ),
    *(f"^{_WEEKDAY_BEFORE}{shape}$" for shape in LOG_SHAPES),
    *(f"^{month}$" for month in MONTH_SHAPES),
]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ORDER_WORDS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}
_FIRST_SHORT_YEAR = 69  # Years of two digits run from 1969 to 2068, as in POSIX.
_NO_TIME = np.datetime64("NaT", "us")
_TIMESTAMP = pa.timestamp("us")

_Parts = dict[str, pa.Array]  # The texts that each group of a pattern matched


class DateError(ValueError):
    """A text that is no date, or that may be several. The caller names the column and the fix."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"{text[:60]!r} {problem}")
        self.text = text


class AmbiguousDate(DateError):
    def __init__(self, text: str) -> None:
        super().__init__(text, "may have the day or the month first")


class TextDates:
    """Parses texts once, and holds the time that each means under each order. A blank text is NULL."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = pc.utf8_trim_whitespace(texts.cast(pa.string())).fill_null("")
        count = len(self.texts)
        self.is_blank: np.ndarray = pc.equal(self.texts, "").to_numpy(zero_copy_only=False)
        self.has_date_shape = np.zeros(count, bool)  # True of 2026-02-30 too
        self.utc_offsets = np.zeros(count, "timedelta64[m]")  # 0 for a text without a zone
        self._is_dotted = np.zeros(count, bool)
        self._local_times = {order: np.full(count, _NO_TIME) for order in DATE_ORDERS}
        for pattern in _PATTERNS:
            unread = np.flatnonzero(~self.has_date_shape & ~self.is_blank)
            if len(unread):
                self._read_shape(pattern, unread)

    def under(self, order: DateOrder) -> np.ndarray:
        """Times in UTC, with NaT for each text that is no date in this order."""
        return self._local_times[order] - self.utc_offsets

    def misfits(self, order: DateOrder, is_stated: bool = False) -> np.ndarray:
        """The indexes of the texts that are not dates in this order.

        With `is_stated`, the user has named the order, so even a dotted date may have the month
        first.
        """
        times = self.under(order) if is_stated else self._plausible(order)
        return np.flatnonzero(np.isnat(times) & ~self.is_blank)

    def possible_orders(self) -> list[DateOrder]:
        """The orders under which every text is a date. Raises a DateError if there is none."""
        misfits = {order: self.misfits(order) for order in DATE_ORDERS}
        orders = [order for order in DATE_ORDERS if not len(misfits[order])]
        if orders:
            return orders
        index = min(misfits.values(), key=len)[0]
        raise self._refusal(index, "does not follow the order of the other dates")

    def proven_order(self) -> DateOrder | None:
        """The one order that fits every text, or None if several fit and give the same times.

        Raises a DateError if no order fits, or if those that fit disagree.
        """
        orders = self.possible_orders()
        if len(orders) == 1:
            return orders[0]
        self._refuse_disagreement([self.under(order) for order in orders])
        return None

    def clear_times(self) -> np.ndarray:
        """The time of each text, or NaT if it is no date. Raises AmbiguousDate if it may be two."""
        readings = [self._plausible(order) for order in DATE_ORDERS]
        self._refuse_disagreement(readings)
        return np.fmax.reduce(readings)

    def times(self, order: DateOrder | None) -> np.ndarray:
        """Times in UTC, with NaT for NULL. Without an order, each text must be clear by itself."""
        times = self.clear_times() if order is None else self.under(order)
        for index in np.flatnonzero(np.isnat(times) & ~self.is_blank):
            times[index] = _other_iso_form(self.texts[index].as_py())
            if np.isnat(times[index]):
                expected = _ORDER_WORDS[order or "ymd"]
                raise self._refusal(
                    int(index), f"does not have {expected}, as the model's dates had"
                )
        return times

    def _plausible(self, order: DateOrder) -> np.ndarray:
        """Like `under`, but with NaT for dotted dates under mdy, which nobody writes."""
        times = self.under(order)
        return np.where(self._is_dotted, _NO_TIME, times) if order == "mdy" else times

    def _refuse_disagreement(self, readings: list[np.ndarray]) -> None:
        for one, other in combinations(readings, 2):
            differs = (one != other) & ~np.isnat(one) & ~np.isnat(other)
            if differs.any():
                raise AmbiguousDate(self.texts[differs.argmax()].as_py())

    def _refusal(self, index: int, misfit: str) -> DateError:
        """The error for one text. `misfit` is what to say if it is a date in some other order."""
        is_date = any(not np.isnat(self._plausible(order)[index]) for order in DATE_ORDERS)
        return DateError(self.texts[index].as_py(), misfit if is_date else "is no date")

    def _read_shape(self, pattern: str, indexes: np.ndarray) -> None:
        """Parses those of the texts at `indexes` that match the pattern."""
        matches = pc.extract_regex(self.texts.take(indexes), pattern)
        indexes = indexes[matches.is_valid().to_numpy(zero_copy_only=False)]
        if not len(indexes):
            return
        parts = dict(zip(matches.type.names, matches.drop_null().flatten(), strict=True))
        self.has_date_shape[indexes] = True
        if "mark" in parts:
            self._is_dotted[indexes] = _equals(parts["mark"], ".")
        clock = np.zeros(len(indexes), "timedelta64[us]")
        if "hour" in parts:
            clock = _time_of_day(parts)
            self.utc_offsets[indexes] = _utc_offsets(parts["zone"])
        for order, days in _days_by_order(parts).items():
            self._local_times[order][indexes] = days + clock


def read_dates(
    texts: pa.Array, order: DateOrder | None = None, written: str | None = None
) -> pa.Array:
    """Timestamps in UTC, without a zone. Raises a DateError for a text that is not clearly one.

    `order` is one that a whole column proved. `written` is a format for strptime, beside which only
    ISO 8601 is read. No text's reading depends on the others, so a row is read alike in any batch.
    """
    texts = texts.cast(pa.string())
    if written is None:
        with suppress(pa.ArrowInvalid):
            return texts.cast(_TIMESTAMP)  # Plain ISO 8601 is common, and Arrow reads it quickly.
    encoded = pc.dictionary_encode(texts)
    if written is None:
        times = TextDates(encoded.dictionary).times(order)
    else:
        distinct = [text.strip() for text in encoded.dictionary.to_pylist()]
        times = np.array([_by_format(text, written) for text in distinct], "datetime64[us]")
    return pa.array(times, _TIMESTAMP, from_pandas=True).take(encoded.indices)


def read_date(text: str, written: str | None = None) -> np.datetime64:
    """One text, as `read_dates` reads it.

    Raises a DateError if the text is no date.
    """
    time = read_dates(pa.array([text]), written=written).to_numpy(zero_copy_only=False)[0]
    if np.isnat(time):
        raise DateError(text, "is no date")
    return np.datetime64(time, "us")


def _days_by_order(parts: _Parts) -> dict[DateOrder, np.ndarray]:
    """The calendar day of each matched text, under each order that its pattern allows."""
    # A date in digits whose order is open has the groups "left" and "middle", and then "year". If
    # the year may also come first, the last group is "right".
    if "left" not in parts:
        month = _month_numbers(parts["name"]) if "name" in parts else _numbers(parts["month"])
        day = _numbers(parts["day"]) if "day" in parts else np.ones_like(month)
        return dict.fromkeys(DATE_ORDERS, _days(_years(parts["year"]), month, day))
    left = _numbers(parts["left"])
    middle = _numbers(parts["middle"])
    year = _years(parts["year"] if "year" in parts else parts["right"])
    days: dict[DateOrder, np.ndarray] = {
        "dmy": _days(year, middle, left),
        "mdy": _days(year, left, middle),
    }
    if "right" in parts:
        days["ymd"] = _days(_years(parts["left"]), middle, _numbers(parts["right"]))
    return days


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Builds dates from their numbers, with NaT where the calendar has no such day."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (year >= 1) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days, _NO_TIME)


def _years(digits: pa.Array) -> np.ndarray:
    """Reads years of four or two digits. Any other length gives 0, which is no year."""
    years = _numbers(digits)
    lengths = pc.binary_length(digits).to_numpy()
    century = np.where(years >= _FIRST_SHORT_YEAR, 1900, 2000)
    return np.select([lengths == 4, lengths == 2], [years, century + years], 0)


def _month_numbers(names: pa.Array) -> np.ndarray:
    short_names = pc.ascii_lower(pc.utf8_slice_codeunits(names, start=0, stop=3))
    return pc.index_in(short_names, pa.array(_MONTHS)).fill_null(-1).to_numpy() + 1


def _time_of_day(parts: _Parts) -> np.ndarray:
    """The time since midnight, or NaT where a clock shows no such time."""
    hour = _numbers(parts["hour"])
    minute = _numbers(parts["minute"])
    second = _numbers(parts["second"])
    half = pc.ascii_lower(parts["half"])
    hour = np.where(_equals(half, "pm") & (hour < 12), hour + 12, hour)
    hour = np.where(_equals(half, "am") & (hour == 12), 0, hour)
    fraction = pc.ascii_rpad(
        pc.utf8_slice_codeunits(parts["fraction"], start=0, stop=6), width=6, padding="0"
    )
    seconds = (hour * 60 + minute) * 60 + second
    clock = (seconds * 10**6 + _numbers(fraction)).astype("timedelta64[us]")
    exists = (minute < 60) & (second < 60) & (clock <= np.timedelta64(1, "D"))
    return np.where(exists, clock, np.timedelta64("NaT", "us"))


def _utc_offsets(zones: pa.Array) -> np.ndarray:
    encoded = pc.dictionary_encode(zones)
    minutes = [_offset_minutes(zone) for zone in encoded.dictionary.to_pylist()]
    return np.array(minutes, "timedelta64[m]")[encoded.indices.to_numpy()]


def _offset_minutes(zone: str) -> int:
    if not zone.startswith(("+", "-")):
        return 0
    minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
    return -minutes if zone.startswith("-") else minutes


def _numbers(digits: pa.Array) -> np.ndarray:
    """Reads digits as integers. Empty text, from a group that did not match, gives 0."""
    return pc.ascii_lpad(digits, width=1, padding="0").cast(pa.int64()).to_numpy()


def _equals(texts: pa.Array, text: str) -> np.ndarray:
    return pc.equal(texts, text).to_numpy(zero_copy_only=False)


def _by_format(text: str, written: str) -> np.datetime64:
    """Parses a text with the strptime format `written`, or else as ISO 8601."""
    with suppress(ValueError, OverflowError, re.error):
        return _in_utc(datetime.strptime(text, written))
    time = _other_iso_form(text)
    if text and np.isnat(time):
        raise DateError(text, f"is no date like {written}")
    return time


def _other_iso_form(text: str) -> np.datetime64:
    """Parses rarer forms of ISO 8601, such as 20260131 or 2026-W05-6, or returns NaT.

    Such texts count as dates only where a date is expected.
    """
    with suppress(ValueError, OverflowError):
        return _in_utc(datetime.fromisoformat(text))
    return _NO_TIME


def _in_utc(time: datetime) -> np.datetime64:
    if time.tzinfo is not None:
        time = time.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(time, "us")
