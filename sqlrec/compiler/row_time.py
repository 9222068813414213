"""Finds the column that says when each row of a training happened.

With such a column, validation holds out the latest rows instead of random ones.
"""

import re

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.values.date_shapes import date_pattern
from sqlrec_runtime.spec.values.durations import UNIX_SECONDS, UNIX_UNITS

# Matches names such as event_time, ts and created_at
_NAMES_A_TIME = re.compile(r"timestamp|time$|(^|_)(ts|at)$", re.IGNORECASE)


def row_time(
    profiler: Profiler,
    columns: list[str],
    binding: Binding,
    settings: TrainSettings,
    emit: Listener,
) -> str | None:
    """Returns the column FOR time, or else the only timestamp, or else the only date.

    It returns None if there is no such column, or if the training holds out no rows. It also does so
    if the choice is unclear, and then emits a notice that asks for FOR time.
    """
    # FOR time by itself asks for the latest rows to be held out. With train.negatives it does not,
    # since there it has another use: it orders the events.
    if binding.time and (validation_policy(settings).validates or not settings.negatives.negatives):
        return binding.time
    if not validation_policy(settings).validates:
        return None
    # A date FOR user or FOR item, such as a birthday, does not say when the row happened.
    attributes = [name for name, request in binding.features if request.group in ("user", "item")]
    candidates = [name for name in columns if name not in (*attributes, *binding.labels)]
    profiles = [profiler.describe(name) for name in candidates]
    unix_times = [profile.name for profile in profiles if _holds_unix_times(profiler, profile)]
    has_clock = _date_columns(profiler, profiles)
    times = [*has_clock, *unix_times]
    timestamps = [name for name in has_clock if has_clock[name]]
    if len(timestamps) == 1:
        if other_times := [name for name in times if name not in timestamps]:
            text = (
                f"{timestamps[0]} is taken as the time at which the rows happened, and not "
                f"{listing(other_times)}. COLUMN … FOR time names another."
            )
            emit(Notice(text))
        return timestamps[0]
    if len(times) > 1:
        emit(
            Notice(
                f"The rows have several times: {listing(times)}. To validate on the latest rows, "
                "add COLUMN … FOR time with the one at which they happened."
            )
        )
        return None
    if unix_times:  # Only its name and size suggest that the number is a time, so the user decides.
        emit(
            Notice(
                f"{unix_times[0]} seems to hold Unix times. To validate on the latest rows, "
                f"add COLUMN {unix_times[0]} FOR time."
            )
        )
        return None
    return times[0] if times else None


def _date_columns(profiler: Profiler, profiles: list[Profile]) -> dict[str, bool]:
    """Maps each column of dates or timestamps, also as text, to whether it has a time of day."""
    moments = [
        profile for profile in profiles if profile.kind is Kind.MOMENT and not profile.is_list
    ]
    has_clock = {profile.name: profile.type != "DATE" for profile in moments}
    is_date = re.compile(date_pattern(), re.ASCII).fullmatch
    texts = [profile.name for profile in profiles if profile.type == "VARCHAR"]
    for name, values in profiler.first_texts(texts).items():
        if values and all(map(is_date, values)):
            has_clock[name] = any(":" in value for value in values)
    return has_clock


def _holds_unix_times(profiler: Profiler, profile: Profile) -> bool:
    """Whether a column's name and range suggest Unix times, in seconds or a smaller unit."""
    is_number = profile.kind in (Kind.INTEGER, Kind.FLOAT) and not profile.is_list
    if not (is_number and _NAMES_A_TIME.search(profile.name)):
        return False
    cells = profiler.cells_sql(profile)
    lowest, highest = profiler.query_row(
        f"SELECT min(cell)::DOUBLE, max(cell)::DOUBLE FROM ({cells})"
    )
    if lowest is None:
        return False
    earliest, latest = UNIX_SECONDS
    return any(earliest * unit <= lowest and highest <= latest * unit for unit in UNIX_UNITS)
