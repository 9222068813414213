"""From the name of a file, a pattern or a folder, to a query of its typed rows."""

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
from sqlrec_runtime.scratch import held_folder
from sqlrec_runtime.spec.values.sql import parquet_source, quiet_duckdb, quote_text

_MEMORY = "2GB"  # Beyond that, DuckDB keeps the cells on the disk.
_MAX_WARNINGS = 20


class TypedRows(NamedTuple):
    query: str
    warnings: list[str]
    depends_on: set[str]  # The columns that may get another type with other `uses`


def read_files(
    paths: list[Path], options: Options, folder: Path, uses: Uses = NO_USES
) -> TypedRows:
    """The query holds while `folder` keeps its typed copy."""
    paths = [path for path in paths if path.stat().st_size] or paths
    typed = folder / "typed.parquet"
    if all(map(_is_parquet, paths)):
        options.refuse("Parquet", *(field.name for field in fields(options)))
        # Without union_by_name, every file is cast to the types of the first.
        listed = ", ".join(map(path_literal, paths))
        return TypedRows(f"FROM read_parquet([{listed}], union_by_name = true)", [], set())
    try:
        with (
            held_folder(folder, "work") as work,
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
            reading.ask(f"COPY ({query}) TO {quote_text(str(typed))} (DICTIONARY_SIZE_LIMIT 0)")
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0].strip()
        raise Error(f"Cannot read {listing(paths)}: {cause}") from None
    warnings = reading.warnings[:_MAX_WARNINGS]
    return TypedRows(f"FROM {parquet_source(typed)}", warnings, reading.depends_on)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15" or path.suffix == ".parquet"


def _cells(path: Path, reading: Reading) -> Cells:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from sqlrec.files.workbook import read_workbook

        return read_workbook(path, reading)
    with (text := as_text(path, reading)).open("rb") as file:
        if not (start := file.read(4096).strip()):
            raise Empty
    if re.search(r"\.(nd)?jsonl?\b", path.name.lower()) or re.match(rb'(\[\s*)?{\s*"', start):
        return read_json(path, text, reading)
    reading.options.refuse("a text file", "sheet")
    return read_delimited(path, text, reading, {})


def _with_partitions(cells: Cells) -> Cells:
    """A folder such as day=2026-01-31 is a column, as in DuckDB."""
    found = (re.fullmatch(r"(\w+)=(.*)", part) for part in cells.path.parent.parts)
    taken = set(map(str.lower, cells.names))
    extra = {each[1]: unquote(each[2]) for each in found if each and each[1].lower() not in taken}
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
    first = files[0]
    selects = []
    settled = frozenset.intersection(*(file.settled for file in files))
    for file in files:
        places = {name.lower(): index for index, name in enumerate(file.names)}
        if differing := places.keys() ^ set(map(str.lower, first.names)):
            raise Error(
                f"{first.path} and {file.path} differ in the columns {listing(sorted(differing))}. "
                "Read them apart, and join them with UNION ALL BY NAME."
            )
        columns = ", ".join(
            f"c{places[name.lower()]}{'' if name in settled else '::VARCHAR'} AS c{index}"
            for index, name in enumerate(first.names)
        )
        selects.append(f"SELECT {columns} FROM {file.source}")
    return f"({' UNION ALL '.join(selects)})"
