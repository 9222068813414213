"""A table with a column of every type that can be a feature, and the ways to send its values."""

import base64
import json
import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

_POOL = 6  # Values of each type that training meets, besides its extremes
_WORDS = ["news", "t3", "a, b", "new york", "it's", 'a "b"', "é😀", "a\\b", "[x]", "a:1", "007", ""]


def _integers(bits, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    high = low + 2**bits - 1
    return lambda random: random.randint(low, high), [low + 1, high, 0]


def _decimals(digits, scale):
    def draw(random):
        return Decimal(f"{random.randrange(1 - 10**digits, 10**digits)}e-{scale}")

    return draw, [Decimal(0), Decimal(3)]


def _moment(random):
    return datetime(2026, 1, 1) + timedelta(microseconds=random.randrange(3 * 10**13))


_SPECIAL_FLOATS = [math.nan, math.inf, -math.inf, 0.0, 3.0, 7.5e-07]
# For each SQL type: how to draw a value, and the values that are always among those drawn
TYPES = {
    "TINYINT": _integers(8),
    "SMALLINT": _integers(16),
    "INTEGER": _integers(32),
    "BIGINT": _integers(64),
    "HUGEINT": _integers(120),
    "UTINYINT": _integers(8, signed=False),
    "USMALLINT": _integers(16, signed=False),
    "UINTEGER": _integers(32, signed=False),
    "UBIGINT": _integers(64, signed=False),
    "DECIMAL(6, 2)": _decimals(6, 2),
    "DECIMAL(38, 0)": _decimals(38, 0),
    "DECIMAL(30, 12)": _decimals(30, 12),
    "FLOAT": (lambda random: round(random.gauss(0, 9), 2), _SPECIAL_FLOATS),
    "DOUBLE": (lambda random: random.gauss(0, 1) * 10 ** random.randint(-9, 9), _SPECIAL_FLOATS),
    "BOOLEAN": (lambda random: random.random() < 0.5, []),
    "TEXT": (lambda random: f"w{random.randrange(999)}", _WORDS),
    "ENUM('low', 'high', 'a, b')": (lambda random: random.choice(["low", "high", "a, b"]), []),
    "UUID": (lambda random: UUID(int=random.getrandbits(128)), []),
    "BLOB": (lambda random: b"\xff" + random.randbytes(3), [b"text", b""]),
    "DATE": (lambda random: _moment(random).date(), [date(1960, 2, 29)]),
    "TIME": (lambda random: _moment(random).time(), [time(0), time(9, 30)]),
    "TIMESTAMP": (_moment, [datetime(2026, 3, 1), datetime(1969, 12, 31, 23, 59, 59)]),
    "TIMESTAMP_S": (lambda random: _moment(random).replace(microsecond=0), []),
    "TIMESTAMP_NS": (_moment, []),
    "TIMESTAMPTZ": (lambda random: _moment(random).replace(tzinfo=UTC), []),
}
_MAP_KEYS = ["TEXT", "BIGINT", "DATE"]


def name_of(sql_type):
    return "".join(filter(str.isalnum, sql_type.partition("('")[0])).lower()


def _columns():
    """Each column's SQL type, the type of its values, and its shape."""
    for sql_type in TYPES:
        name = name_of(sql_type)
        yield f"one_{name}", (sql_type, sql_type, "one")
        yield f"id_{name}", (sql_type, sql_type, "one")
        yield f"list_{name}", (f"{sql_type}[]", sql_type, "list")
    for sql_type in _MAP_KEYS:
        yield f"map_{name_of(sql_type)}", (f"MAP({sql_type}, DOUBLE)", sql_type, "map")
    yield "vector", ("DOUBLE[]", "DOUBLE", "vector")
    yield "fixed_vector", ("FLOAT[3]", "FLOAT", "vector")
    yield "history", ("BIGINT[]", "BIGINT", "list")
    yield "hashed_tags", ("TEXT[]", "TEXT", "list")
    yield "hashed_moment", ("TIMESTAMPTZ", "TIMESTAMPTZ", "one")
    yield "seconds", ("TIMESTAMP", "TIMESTAMP", "one")


COLUMNS = dict(_columns())
FEATURES = """COLUMN CATEGORY("id_.*"), CATEGORY("list_.*"), SEQUENCE(history, 2), DENSE(seconds),
    CATEGORY_HASH(hashed_tags, 50), CATEGORY_HASH(hashed_moment, 50),
    map_text, one_boolean, CROSS([map_text, one_boolean], 50), BUCKET(one_decimal62, [0.07, 3])"""


class Rows:
    """Draws rows. Most values come from a small pool, so that a model knows them."""

    def __init__(self, random):
        self._random = random
        self._pools = {
            sql_type: [*always, *(draw(random) for _ in range(_POOL))]
            for sql_type, (draw, always) in TYPES.items()
        }

    def draw(self, count, new_share=0.0):
        return [
            {name: self._cell(*column, new_share) for name, column in COLUMNS.items()}
            for _ in range(count)
        ]

    def _cell(self, column_type, value_type, shape, new_share):
        random = self._random

        def value():
            if random.random() < new_share:
                return TYPES[value_type][0](random)
            return random.choice(self._pools[value_type])

        def value_or_null():
            return None if random.random() < 0.1 else value()

        if random.random() < 0.1:
            return None
        if shape == "one":
            return value()
        if shape == "map":
            weights = [2.0, 1.0, 0.0, -0.5, 1e-7, None]
            return {value(): random.choice(weights) for _ in range(random.randrange(4))}
        if shape == "list":
            return [value_or_null() for _ in range(random.randrange(4))]
        is_empty = column_type.endswith("[]") and random.random() < 0.1
        return [] if is_empty else [value_or_null() for _ in range(3)]


def create_table(db, name, rows):
    """DuckDB makes each value from its text, so the code under test has no part in that."""
    texts = {}
    selected = []
    for column, (column_type, _, shape) in COLUMNS.items():
        texts[column] = pa.array([_as_text(row[column]) for row in rows], _TEXT_TYPES[shape])
        selected.append(f"{column}::{column_type} AS {column}")
    db.register("texts", pa.table(texts))
    db.sql(f"CREATE TABLE {name} AS SELECT {', '.join(selected)} FROM texts")


_TEXT_TYPES = {
    "one": pa.string(),
    "list": pa.list_(pa.string()),
    "vector": pa.list_(pa.string()),
    "map": pa.map_(pa.string(), pa.string()),
}


def _as_text(value):
    if isinstance(value, list):
        return list(map(_as_text, value))
    if isinstance(value, dict):
        return [(_as_text(key), _as_text(weight)) for key, weight in value.items()]
    if isinstance(value, bytes):
        return "".join(f"\\x{byte:02x}" for byte in value)
    return None if value is None else str(value)


def as_json(cell, random):
    """One of the ways in which a client may send this cell."""
    if isinstance(cell, dict):
        entries = {str(key): weight for key, weight in cell.items()}
        pairs = [f"{key}:{1 if weight is None else weight}" for key, weight in entries.items()]
        return random.choice([entries, pairs, json.dumps(entries), json.dumps(pairs)])
    if not isinstance(cell, list):
        return _value_as_json(cell, random)
    items = [_value_as_json(each, random) for each in cell]
    ways = [items]
    if not any(isinstance(each, dict) or each in (math.inf, -math.inf) for each in items):
        ways.append(json.dumps(items))
        if all(_needs_no_quotes(each) for each in items):
            ways.append(", ".join(map(str, items)))
            ways += items if len(items) == 1 else []
    return random.choice(ways)


def _needs_no_quotes(item):
    return str(item) not in ("None", "nan", "") and not set(str(item)) & set(",[")


def _value_as_json(value, random):
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, bool):
        return random.choice([value, int(value), str(value).lower()])
    if isinstance(value, int):
        return random.choice([value, str(value), float(value) if abs(value) < 2**53 else value])
    if isinstance(value, float):
        return random.choice([value, str(value)]) if math.isfinite(value) else value
    if isinstance(value, Decimal):
        is_short = len(value.as_tuple().digits) <= 15
        return random.choice([str(value), float(value) if is_short else str(value)])
    if isinstance(value, datetime) and value.tzinfo:
        local = value.astimezone(timezone(timedelta(hours=random.choice([0, 2, -9.5]))))
        return random.choice([local.isoformat(), value.isoformat().replace("+00:00", "Z")])
    if isinstance(value, date | time):
        return random.choice([value.isoformat(), str(value)])
    return str(value) if isinstance(value, UUID) else value
