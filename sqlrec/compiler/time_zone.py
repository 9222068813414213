"""Finds the time zone for a forecast whose times are instants (timestamps with a zone).

The staged rows hold instants in UTC, and the worker that trains cannot ask the database. So the
zone is looked up here, and passed on as the option model.time_zone.
"""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

import pyarrow as pa

from sqlrec.compiler.training import CheckedTrain
from sqlrec.database.base import Database, Stage
from sqlrec_runtime.spec.columns import Code, Feature, Moment
from sqlrec_runtime.spec.models.reading import read_settings, resolved_options
from sqlrec_runtime.spec.values.zones import find_zone

_DAY_SECONDS = 86_400
_YEAR_9000 = 220_000_000_000  # In seconds since 1970. Later times may overflow a datetime.


def with_time_zone(
    checked: CheckedTrain, database: Database, query: str, stage: Stage, features: list[Feature]
) -> CheckedTrain:
    """Returns `checked` with model.time_zone filled in, if the model reads times and it is unset."""
    reads_times = any(isinstance(f, Code) and isinstance(f.category, Moment) for f in features)
    if not reads_times or "model.time_zone" in resolved_options(checked.settings):
        return checked
    # All features of a forecast read its one column of times.
    if (zone := _time_zone_of(database, query, stage, features[0].column)) is None:
        return checked
    values = checked.values | {"model.time_zone": zone}
    settings = read_settings(checked.settings.model_type, values)
    return replace(checked, values=values, settings=settings)


def _time_zone_of(database: Database, query: str, stage: Stage, column: str) -> str | None:
    """Returns the name of the column's time zone, or else of the database session's.

    UTC gives None: it is what servers and files say when nobody chose a zone.
    """
    from sqlrec_runtime.data.dataset import Dataset  # Only a forecast need wait for it.

    dataset = Dataset(stage.path)
    kind = dataset.schema.field(column).type
    if not pa.types.is_timestamp(kind) or kind.tz is None:
        return None
    column_zone_name = database.column_time_zone(query, column)
    if _zone_other_than_utc(column_zone_name):
        return column_zone_name
    session_name = database.session_time_zone()
    if (zone := _zone_other_than_utc(session_name)) is None:
        return None
    instants = dataset.table([column])[column].drop_null()
    in_seconds = instants.cast(pa.timestamp("s", kind.tz), safe=False).cast(pa.int64())
    seconds = sorted(
        second for second in in_seconds.unique().to_pylist() if 0 <= second < _YEAR_9000
    )
    # Days that were cut at UTC's midnight stay those days, wherever the session is.
    if _are_aligned(seconds, UTC) and not _are_aligned(seconds, zone):
        return None
    return session_name


def _zone_other_than_utc(name: str | None) -> tzinfo | None:
    zone = find_zone(name) if name else None
    return None if zone is None or zone.utcoffset(None) == timedelta(days=0) else zone


def _are_aligned(seconds: list[int], zone: tzinfo) -> bool:
    """Whether the Unix times are whole steps after midnight in this zone.

    The step is the largest that divides both a day and all gaps between the times.
    """
    step = math.gcd(_DAY_SECONDS, *(second - seconds[0] for second in seconds))
    times = (datetime.fromtimestamp(second, zone) for second in seconds)
    return all((3600 * time.hour + 60 * time.minute + time.second) % step == 0 for time in times)
