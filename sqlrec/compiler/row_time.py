"""Finds the column by which a model of rows holds out its latest rows."""

import re

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.profile import Kind, Profiler
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.date_shapes import date_pattern
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.settings import TrainSettings


def row_time(
    profiler: Profiler,
    columns: list[str],
    binding: Binding,
    settings: TrainSettings,
    emit: Listener,
) -> str | None:
    """The column FOR time, or else the only timestamp, or else the only date."""
    # Unless it orders the events of train.negatives, validation is all that FOR time is for.
    if binding.time and (settings.validates or not settings.negatives.negatives):
        return binding.time
    if not settings.validates:
        return None
    # A date FOR user or FOR item, such as a birthday, does not say when the row happened.
    attributes = [name for name, request in binding.features if request.group in ("user", "item")]
    candidates = [name for name in columns if name not in (*attributes, *binding.labels)]
    has_clock = _time_columns(profiler, candidates)
    times = [name for name in has_clock if has_clock[name]] or list(has_clock)
    if len(times) > 1:
        emit(
            Notice(
                f"The rows have several times: {listing(times)}. To validate on the latest rows, "
                "add COLUMN … FOR time with the one at which they happened."
            )
        )
    return times[0] if len(times) == 1 else None


def _time_columns(profiler: Profiler, columns: list[str]) -> dict[str, bool]:
    """The columns of dates or timestamps, also as text, and whether each has a time of day."""
    profiles = [profiler.describe(name) for name in columns]
    has_clock = {
        each.name: each.type != "DATE"
        for each in profiles
        if each.kind is Kind.MOMENT and not each.is_list
    }
    is_date = re.compile(date_pattern(), re.ASCII).fullmatch
    texts = [each.name for each in profiles if each.type == "VARCHAR"]
    for name, values in profiler.first_texts(texts).items():
        if values and all(map(is_date, values)):
            has_clock[name] = any(":" in value for value in values)
    return has_clock
