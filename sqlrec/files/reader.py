"""The entry point of the file reader: turns a list of files into a DuckDB query of their typed rows.

Parquet files are read as they are. Any other files are parsed into text cells, get their types from
`columns.py`, and are written to one typed Parquet copy, which the query reads.
"""

import re
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import duckdb

from sqlrec.files.cells import Cells, Reading, path_literal
from sqlrec.files.columns import typed_query
from sqlrec.files.delimited import read_delimited
from sqlrec.files.json_lines import read_json
from sqlrec.files.options import Empty, Options
from sqlrec.files.text import as_text
from sqlrec.files.uses import NO_USES, Uses
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.scratch import locked_scratch_folder
from sqlrec_runtime.spec.values.sql import parquet_source, quiet_duckdb, quote_text

_MEMORY = "2GB"  # Beyond that, DuckDB keeps the cells on the disk.
_MAX_WARNINGS = 20  # Any further warnings of one read are dropped.
_PARQUET_START = b"PAR1\x15"  # Parquet's magic bytes, and the first byte of a page header
_SNIFFED_BYTES = 4096  # This much of a file shows whether it is empty, or JSON.


class TypedRows(NamedTuple):
    query: str
    warnings: list[str]
    depends_on: set[str]  # The columns that may get another type with other `uses`


def read_files(
    paths: list[Path], options: Options, folder: Path, uses: Uses = NO_USES
) -> TypedRows:
    """Reads files as one table. The returned query works for as long as `folder` keeps the typed copy.

    `uses` says what the running statement does with each column, which may decide its type.
    """
    paths = [path for path in paths if path.stat().st_size] or paths
    typed = folder / "typed.parquet"
    if all(map(_is_parquet, paths)):
        options.refuse("Parquet", *(field.name for field in fields(options)))
        # Without union_by_name, every file is cast to the types of the first.
        listed = ", ".join(map(path_literal, paths))
        return TypedRows(f"FROM read_parquet([{listed}], union_by_name = true)", [], set())
    try:
        with (
            locked_scratch_folder(folder, "work") as work,
            quiet_duckdb(temp_directory=str(work), memory_limit=_MEMORY) as connection,
        ):
            reading = Reading(connection, work, options, uses)
            files = []
            for path in paths:
                with suppress(Empty):  # Spark writes a part for each partition, even without rows.
                    files.append(_with_partitions(_cells(path, reading)))
            if not files:
                raise Error(f"{listing(paths)} is empty. Export it again.")
            query = typed_query(files, _union(files), reading)
            reading.run(f"COPY ({query}) TO {quote_text(str(typed))} (DICTIONARY_SIZE_LIMIT 0)")
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0].strip()
        raise Error(f"Cannot read {listing(paths)}: {cause}") from None
    warnings = reading.warnings[:_MAX_WARNINGS]
    return TypedRows(f"FROM {parquet_source(typed)}", warnings, reading.depends_on)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_PARQUET_START)) == _PARQUET_START or path.suffix == ".parquet"


def _cells(path: Path, reading: Reading) -> Cells:
    """Parses one file as a workbook, as JSON or as delimited text."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from sqlrec.files.workbook import read_workbook

        return read_workbook(path, reading)
    text = as_text(path, reading)
    with text.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).strip()
    if not start:
        raise Empty
    if re.search(r"\.(nd)?jsonl?\b", path.name.lower()) or re.match(rb'(\[\s*)?{\s*"', start):
        return read_json(path, text, reading)
    reading.options.refuse("a text file", "sheet")
    return read_delimited(path, text, reading, stand_ins={})


def _with_partitions(cells: Cells) -> Cells:
    """Adds a column for each folder such as day=2026-01-31 in the file's path, as DuckDB does."""
    taken = set(map(str.lower, cells.names))
    extra = {}
    for folder in cells.path.parent.parts:
        partition = re.fullmatch(r"(\w+)=(.*)", folder)
        if partition and partition[1].lower() not in taken:
            extra[partition[1]] = unquote(partition[2])
    values = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in extra.values()]
    numbered = enumerate(map(quote_text, values), len(cells.names))
    added = "".join(f", nullif({value}, '') AS c{index}" for index, value in numbered)
    return replace(
        cells,
        names=[*cells.names, *extra],
        source=f"(SELECT *{added} FROM {cells.source})",
        rows=lambda: ((number, row + values) for number, row in cells.rows()),
    )


def _union(files: list[Cells]) -> str:
    """Returns SQL for the cells of all files, with the columns in the order of the first file."""
    first = files[0]
    selects = []
    settled = frozenset.intersection(*(file.settled for file in files))
    for file in files:
        indexes = {name.lower(): index for index, name in enumerate(file.names)}
        if differing := indexes.keys() ^ set(map(str.lower, first.names)):
            raise Error(
                f"{first.path} and {file.path} differ in the columns {listing(sorted(differing))}. "
                "Read them apart, and join them with UNION ALL BY NAME."
            )
        columns = ", ".join(
            f"c{indexes[name.lower()]}{'' if name in settled else '::VARCHAR'} AS c{index}"
            for index, name in enumerate(first.names)
        )
        selects.append(f"SELECT {columns} FROM {file.source}")
    return f"({' UNION ALL '.join(selects)})"
