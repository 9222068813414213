"""Reads JSON Lines, and JSON arrays of objects, into a DuckDB table.

DuckDB detects the types. Columns whose values it might change are *retyped*: they are read as text,
and `columns.py` then chooses their types as it does for a CSV file. The others are *settled*.

A value's *kind* is what its text looks like: see `kinds.py`.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb

from sqlrec.files.cells import Cells, Reading, Row, path_literal
from sqlrec.files.kinds import DATES, kind_of
from sqlrec.files.names import names_ids
from sqlrec.files.uses import Use
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

# DuckDB would round long ids in these, guess the order of a date, or keep the quotes of a string.
_RETYPED = ("DOUBLE", "HUGEINT", "UBIGINT", "JSON", "DATE", "TIMESTAMP", "TIME", "UUID")
_NUMERIC = ("DOUBLE", "HUGEINT", "UBIGINT")  # Those of the retyped types that hold numbers
_SAMPLE_ROWS = 200  # The first rows, which show whether strings hold dates or integers


def read_json(path: Path, text: Path, reading: Reading) -> Cells:
    """Parses `text`, a UTF-8 copy of the user's file `path`."""
    options = reading.options
    options.refuse("JSON", "separator", "sheet", "header_row", "first_row", "last_row", "decimal")
    # These two calls lack their closing bracket, so that more arguments can follow.
    call = (
        f"read_json({path_literal(text)}, compression = 'uncompressed', hive_partitioning = false"
    )
    # With -1, DuckDB looks at every record, and never takes an object for a MAP.
    detected = f"{call}, sample_size = -1, map_inference_threshold = -1"
    try:
        types = {name: sql_type for name, sql_type, *_ in reading.run(f"DESCRIBE FROM {detected})")}
    except duckdb.InvalidInputException as error:
        malformed = re.search(r"Malformed JSON.* (\d+): ([^.]*)", str(error))
        if not malformed:
            raise
        record = int(malformed[1]) - 1  # DuckDB names the record after it.
        raise Error(f"{path}, record {record}, is not JSON ({malformed[2]}). Correct it.") from None
    except duckdb.NotImplementedException:
        described = reading.run(f"DESCRIBE FROM {detected}, ignore_errors = true)")
        types = {
            name: "JSON" if "STRUCT(" in sql_type else sql_type for name, sql_type, *_ in described
        }
        reading.warn(f"{path} has nested keys that differ only in case, so objects stay JSON text.")
    flagged = {name.lower() for name in (*options.text, *options.number)}
    retyped = {name for name in types if name.lower() in flagged}
    retyped |= {
        name for name, sql_type in types.items() if sql_type.partition(" WITH")[0] in _RETYPED
    }
    read_as = types | dict.fromkeys(retyped, "VARCHAR")
    for name, sql_type in read_as.items():
        is_retyped_list = sql_type.endswith("[]") and sql_type[:-2] in _RETYPED
        if is_retyped_list and _holds_ids(name, reading):
            read_as[name] = "VARCHAR[]"
    columns = ", ".join(
        f"{quote_name(name)}: {quote_text(sql_type)}" for name, sql_type in read_as.items()
    )
    aliases = ", ".join(f"c{index}" for index in range(len(types)))
    table = reading.new_table(f"FROM {call}, columns = {{{columns}}}) AS cells({aliases})")
    table = _with_renamed_keys(table, list(types), detected, reading)

    def rows() -> Iterator[Row]:
        cursor = reading.connection.cursor().execute(f"SELECT COLUMNS(*)::VARCHAR FROM {table}")
        for number, record in enumerate(iter(cursor.fetchone, None), 1):
            yield number, [cell or "" for cell in record]

    # Strings are retyped too, if they look like dates or integers.
    sample = zip(*(cells for _, cells in islice(rows(), _SAMPLE_ROWS)), strict=True)
    for (name, sql_type), values in zip(types.items(), sample, strict=False):
        kinds = {kind_of(value) for value in values if value}
        # BigQuery writes every integer as a string. A file with real integers is not one of those.
        are_integers = kinds == {"integer"} and "BIGINT" not in types.values()
        if sql_type == "VARCHAR" and kinds and (kinds <= DATES or are_integers):
            retyped.add(name)
    settled = frozenset(types.keys() - retyped)
    numeric = frozenset(name for name, sql_type in types.items() if sql_type in _NUMERIC)
    return Cells(path, list(types), table, rows, settled, numeric=numeric)


def _holds_ids(name: str, reading: Reading) -> bool:
    """Whether a list column holds ids, and not a vector of numbers.

    A list that stands alone FOR user or FOR item is usually a vector, so there its name decides.
    """
    use = reading.use_of(name)
    return names_ids(name) if use in (None, Use.LIKELY_ID) else use is not Use.VALUE


def _with_renamed_keys(table: str, names: list[str], detected: str, reading: Reading) -> str:
    """Returns the name of a table in which keys that differ only in case have their values too.

    Of the keys x and X, DuckDB renames one to X_1, and fills that column only if it detects the
    columns itself. So such a column is read again by the `detected` call.
    """
    taken = {name.lower() for name in names}
    lost = []
    for index, name in enumerate(names):
        stem = re.fullmatch(r"(.*)_\d+", name.lower())
        filled = f"SELECT count(c{index}) FROM {table}"
        if stem and stem[1] in taken and reading.run(filled) == [(0,)]:
            lost.append(f"cast_to_type(d.{quote_name(name)}, t.c{index}) AS c{index}")
    if not lost:
        return table
    joined = f"{table} t POSITIONAL JOIN {detected}, ignore_errors = true) d"
    return reading.new_table(f"SELECT t.* REPLACE ({', '.join(lost)}) FROM {joined}")
