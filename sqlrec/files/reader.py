"""From the name of a file, or a pattern, to a query of its typed rows."""

import glob
import re
import zlib
from dataclasses import dataclass, fields, replace
from gzip import BadGzipFile
from pathlib import Path
from urllib.parse import unquote

import duckdb

from sqlrec.files.cells import Bench, Cells
from sqlrec.files.columns import Untidy, typed_query
from sqlrec.files.delimited import read_delimited
from sqlrec.files.json_lines import read_json
from sqlrec.files.options import Options
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.sql import quiet_duckdb, quote_text


@dataclass(frozen=True)
class Reading:
    query: str
    warnings: list[str]


def read_files(paths: list[Path], options: Options, folder: Path) -> Reading:
    """The query holds while the files stay as they are and `folder` keeps its tidy copies."""
    formats = set(map(_format, paths))
    if len(formats) > 1:
        raise Error(f"{listing(paths)} are of different formats. Use a narrower pattern.")
    if formats == {"parquet"}:
        options.refuse("Parquet", *(field.name for field in fields(options)))
        names = ", ".join(quote_text(glob.escape(str(path))) for path in paths)
        # Without union_by_name, every file is cast to the types of the first.
        return Reading(f"FROM read_parquet([{names}], union_by_name = true)", [])
    try:
        with quiet_duckdb(temp_directory=str(folder)) as connection:
            if formats == {"text"}:
                try:
                    return _read(paths, Bench(connection, folder, options), in_place=True)
                except (Untidy, duckdb.InvalidInputException, duckdb.ConversionException):
                    pass
            return _read(paths, Bench(connection, folder, options), in_place=False)
    except (EOFError, zlib.error, BadGzipFile) as error:
        raise Error(f"{listing(paths)} is cut short or damaged ({error}). Copy it again.") from None
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0].strip()
        raise Error(f"Cannot read {listing(paths)}: {cause}") from None


def _format(path: Path) -> str:
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending in (".json", ".jsonl", ".ndjson"):
        return "json"
    return {".parquet": "parquet", ".xlsx": "workbook", ".xlsm": "workbook"}.get(ending, "text")


def _read(paths: list[Path], bench: Bench, in_place: bool) -> Reading:
    files = [_with_partitions(_cells(path, bench, in_place)) for path in paths]
    return Reading(typed_query(files, _union(files), bench, not in_place), bench.warnings)


def _cells(path: Path, bench: Bench, in_place: bool) -> Cells:
    if _format(path) == "workbook":
        from sqlrec.files.workbook import read_workbook

        return read_workbook(path, bench)
    if _format(path) == "json":
        return read_json(path, bench)
    return read_delimited(path, bench, in_place)


def _with_partitions(cells: Cells) -> Cells:
    """A folder such as day=2026-01-31 is a column, as in DuckDB."""
    found = (re.fullmatch(r"(\w+)=(.*)", part) for part in cells.path.parent.parts)
    taken = set(map(str.lower, cells.names))
    extra = {each[1]: unquote(each[2]) for each in found if each and each[1].lower() not in taken}
    if not extra:
        return cells
    values = list(extra.values())
    added = ", ".join(
        f"{quote_text(value)} AS c{index}" for index, value in enumerate(values, len(cells.names))
    )
    return replace(
        cells,
        names=[*cells.names, *extra],
        source=f"(SELECT *, {added} FROM {cells.source})",
        rows=lambda: ((number, row + values) for number, row in cells.rows()),
    )


def _union(files: list[Cells]) -> str:
    first = files[0]
    if len(files) == 1:
        return first.source
    settled = frozenset.intersection(*(file.settled for file in files))
    selects = []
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
