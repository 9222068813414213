"""Finds the time zone of a column of instants, which a stage holds in UTC."""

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
_YEAR_9000 = 220_000_000_000  # In seconds since 1970


def with_time_zone(
    checked: CheckedTrain, database: Database, query: str, stage: Stage, features: list[Feature]
) -> CheckedTrain:
    """Fills in model.time_zone for a model that reads whole times. A worker cannot ask for it."""
    reads_times = any(isinstance(f, Code) and isinstance(f.category, Moment) for f in features)
    if not reads_times or "model.time_zone" in resolved_options(checked.settings):
        return checked
    if (zone := _time_zone_of(database, query, stage, features[0].column)) is None:
        return checked
    values = checked.values | {"model.time_zone": zone}
    settings = read_settings(checked.settings.model_type, values)
    return replace(checked, values=values, settings=settings)


def _time_zone_of(database: Database, query: str, stage: Stage, column: str) -> str | None:
    """The column's own zone, or else the session's.

    UTC gives None: it is what servers and files say when nobody chose a zone.
    """
    from sqlrec_runtime.data.dataset import Dataset  # Only a forecast need wait for it.

    dataset = Dataset(stage.path)
    kind = dataset.schema.field(column).type
    if not pa.types.is_timestamp(kind) or kind.tz is None:
        return None
    own_name = database.column_time_zone(query, column)
    if _zone_other_than_utc(own_name):
        return own_name
    session_name = database.session_time_zone()
    if (zone := _zone_other_than_utc(session_name)) is None:
        return None
    instants = dataset.table([column])[column].drop_null()
    in_seconds = instants.cast(pa.timestamp("s", kind.tz), safe=False).cast(pa.int64())
    seconds = sorted(each for each in in_seconds.unique().to_pylist() if 0 <= each < _YEAR_9000)
    # Days that were cut at UTC's midnight stay those days, wherever the session is.
    if _start_steps(seconds, UTC) and not _start_steps(seconds, zone):
        return None
    return session_name


def _zone_other_than_utc(name: str | None) -> tzinfo | None:
    zone = find_zone(name) if name else None
    return None if zone is None or zone.utcoffset(None) == timedelta(0) else zone


def _start_steps(seconds: list[int], zone: tzinfo) -> bool:
    """Whether each time starts a day in this zone, or one of the even parts of a day."""
    step = math.gcd(_DAY_SECONDS, *(each - seconds[0] for each in seconds))
    times = (datetime.fromtimestamp(each, zone) for each in seconds)
    return all((3600 * each.hour + 60 * each.minute + each.second) % step == 0 for each in times)
