"""JSON Lines, and JSON arrays of objects."""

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
_NUMERIC = ("DOUBLE", "HUGEINT", "UBIGINT")


def read_json(path: Path, text: Path, reading: Reading) -> Cells:
    options = reading.options
    options.refuse("JSON", "separator", "sheet", "header_row", "first_row", "last_row", "decimal")
    call = (
        f"read_json({path_literal(text)}, compression = 'uncompressed', hive_partitioning = false"
    )
    detected = f"{call}, sample_size = -1, map_inference_threshold = -1"
    try:
        types = {name: kind for name, kind, *_ in reading.ask(f"DESCRIBE FROM {detected})")}
    except duckdb.InvalidInputException as error:
        if not (found := re.search(r"Malformed JSON.* (\d+): ([^.]*)", str(error))):
            raise
        record = int(found[1]) - 1  # DuckDB names the one after it.
        raise Error(f"{path}, record {record}, is not JSON ({found[2]}). Correct it.") from None
    except duckdb.NotImplementedException:
        described = reading.ask(f"DESCRIBE FROM {detected}, ignore_errors = true)")
        types = {name: "JSON" if "STRUCT(" in kind else kind for name, kind, *_ in described}
        reading.warn(f"{path} has nested keys that differ only in case, so objects stay JSON text.")
    flagged = {name.lower() for name in (*options.text, *options.number)}
    retyped = {name for name in types if name.lower() in flagged}
    retyped |= {name for name, kind in types.items() if kind.partition(" WITH")[0] in _RETYPED}
    asked = types | dict.fromkeys(retyped, "VARCHAR")
    for name, kind in asked.items():
        is_retyped_list = kind.endswith("[]") and kind[:-2] in _RETYPED
        if is_retyped_list and _holds_ids(name, reading):
            asked[name] = "VARCHAR[]"
    columns = ", ".join(f"{quote_name(name)}: {quote_text(kind)}" for name, kind in asked.items())
    aliases = ", ".join(f"c{index}" for index in range(len(types)))
    table = reading.new_table(f"FROM {call}, columns = {{{columns}}}) AS cells({aliases})")
    table = _with_renamed_keys(table, list(types), detected, reading)

    def rows() -> Iterator[Row]:
        cursor = reading.connection.cursor().execute(f"SELECT COLUMNS(*)::VARCHAR FROM {table}")
        for number, record in enumerate(iter(cursor.fetchone, None), 1):
            yield number, [cell or "" for cell in record]

    sample = zip(*(cells for _, cells in islice(rows(), 200)), strict=True)
    for (name, kind), values in zip(types.items(), sample, strict=False):
        kinds = {kind_of(value) for value in values if value}
        # BigQuery writes every integer as a string.
        are_integers = kinds == {"integer"} and "BIGINT" not in types.values()
        if kind == "VARCHAR" and kinds and (kinds <= DATES or are_integers):
            retyped.add(name)
    settled = frozenset(types.keys() - retyped)
    numeric = frozenset(name for name, kind in types.items() if kind in _NUMERIC)
    return Cells(path, list(types), table, rows, settled, numeric=numeric)


def _holds_ids(name: str, reading: Reading) -> bool:
    """For a list, which may also be a vector. A list alone FOR user or FOR item usually is."""
    use = reading.use_of(name)
    return names_ids(name) if use in (None, Use.LIKELY_ID) else use is not Use.VALUE


def _with_renamed_keys(table: str, names: list[str], detected: str, reading: Reading) -> str:
    """Of the keys x and X, DuckDB renames one X_1, and fills that only if it detects the columns."""
    taken = {name.lower() for name in names}
    lost = []
    for index, name in enumerate(names):
        stem = re.fullmatch(r"(.*)_\d+", name.lower())
        filled = f"SELECT count(c{index}) FROM {table}"
        if stem and stem[1] in taken and reading.ask(filled) == [(0,)]:
            lost.append(f"cast_to_type(d.{quote_name(name)}, t.c{index}) AS c{index}")
    if not lost:
        return table
    joined = f"{table} t POSITIONAL JOIN {detected}, ignore_errors = true) d"
    return reading.new_table(f"SELECT t.* REPLACE ({', '.join(lost)}) FROM {joined}")
