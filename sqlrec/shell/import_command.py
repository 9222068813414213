"""`sqlrec import`, which loads a file into a table of any database."""

import codecs
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from sqlrec.database.base import Database, Stage, TableName, Write, tables_of
from sqlrec.display.cells import printable
from sqlrec.files.references import matching_files
from sqlrec.files.uses import Use, Uses
from sqlrec.language.syntax import Quoted
from sqlrec.shell.console import Console
from sqlrec.shell.flags import Flags, common_flags, pass_flags
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice

# One part of a table's dotted name, with or without quotes
_NAME = r'"(?:[^"]|"")+"|`[^`]+`|[^."`]+'
# Occurs in the name of a database's text type
_TEXT_TYPE = re.compile("char|text|string", re.IGNORECASE)


def _parse_table(_: click.Context, __: click.Parameter, text: str) -> TableName:
    if not re.fullmatch(rf"(?:{_NAME})(?:\.(?:{_NAME})){{0,2}}", text):
        raise click.BadParameter(
            'write it as table or schema.table. Put a name that holds a dot in "…".'
        )
    return tuple(
        Quoted(part[1:-1].replace('""', '"')) if part[0] in '"`' else part
        for part in re.findall(_NAME, text)
    )


def _parse_separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text in (r"\x01", r"\001"):
        return "\x01"  # Hive's default separator
    if text is not None and (not text or set(text) & set('"\r\n')):
        raise click.BadParameter("give characters other than a quote, or the word tab.")
    return text


def _parse_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    try:
        "a".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name} is unknown. Try utf-8, cp1252 or gbk.") from None
    return codecs.lookup(name).name


@click.command("import")
@click.argument("file")
@click.argument("table", callback=_parse_table)
@click.option("--replace", is_flag=True, help="Replace the table if it exists.")
@click.option("--append", is_flag=True, help="Add the rows to the table if it exists.")
@click.option(
    "--separator",
    metavar="TEXT",
    callback=_parse_separator,
    help="The text between cells, such as ';' or the word tab.",
)
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark of numbers."
)
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"]),
    help="The order of day, month and year in dates such as 01/02/03.",
)
@click.option(
    "--encoding",
    metavar="NAME",
    callback=_parse_encoding,
    help="The file's text encoding, such as cp1251 or gbk.",
)
@click.option("--sheet", metavar="NAME", help="The sheet to read from an xlsx workbook.")
@click.option(
    "--header-row",
    type=click.IntRange(0),
    metavar="N",
    help="The line with the columns' names, counted from 1. Give 0 if there is none.",
)
@click.option("--first-row", type=click.IntRange(1), metavar="N", help="The first line of data.")
@click.option("--last-row", type=click.IntRange(1), metavar="N", help="The last line of data.")
@click.option(
    "--text",
    metavar="COLUMN",
    multiple=True,
    help="Keep this column as text. Repeat it for several.",
)
@click.option(
    "--number",
    metavar="COLUMN",
    multiple=True,
    help="Read this column as numbers. Repeat it for several.",
)
@common_flags
@pass_flags
def import_file(
    flags: Flags, /, file: str, table: TableName, replace: bool, append: bool, **options: Any
) -> None:
    """Load a file into a table.

    FILE is a CSV, TSV, JSON, Parquet or xlsx file, a pattern such as 'logs/*.csv', or a folder.
    """
    if replace and append:
        raise click.UsageError("Give --replace or --append, but not both.")
    if (options["first_row"] or 0) > (options["last_row"] or float("inf")):
        raise click.UsageError("--last-row must not be less than --first-row.")
    name = ".".join(table)
    with Console(flags) as console, scratch_folder(flags.settings.jobs) as folder:
        database = console.session.database
        if database.table_columns(table) is not None and not (replace or append):
            raise Error(f"The table {name} exists. Add --replace or --append, or use another name.")
        if console.session.in_memory:
            raise Error("A table in :memory: would end with this command. Give -d a database.")
        text_columns = _text_columns(database, table) if append else frozenset()
        stage = _stage_files(file, options, text_columns, folder, console.display)
        database.write_table(table, [stage], Write(append=append, replace=replace))
    click.echo(printable(f"{count_of(stage.rows, 'row')} imported into {name}."), err=True)


def _text_columns(database: Database, table: TableName) -> frozenset[str]:
    """Returns the names of an existing table's text columns, in lower case.

    Values that are appended to those keep their spelling, however much they look like numbers.
    """
    full_name = ".".join(table).lower()
    tables = {info.name.lower(): info for info in tables_of(database)}
    # A table of the current schema is listed without it.
    target = tables.get(full_name) or tables.get(table[-1].lower())
    types = target.columns if target else {}
    return frozenset(name.lower() for name, kind in types.items() if _TEXT_TYPE.search(kind))


def _stage_files(
    file: str, options: dict[str, Any], text_columns: frozenset[str], folder: Path, emit: Listener
) -> Stage:
    """Reads the files into one Parquet file in `folder`, from which any database can load them."""
    from sqlrec.database.duckdb import DuckDB
    from sqlrec.files.options import Options
    from sqlrec.files.reader import read_files

    paths = matching_files(file)
    if not paths:
        raise Error(f"No file matches {file}. Give a file, or a pattern such as 'logs/*.csv'.")
    uses = Uses(dict.fromkeys(text_columns, Use.TEXT))
    rows = read_files(paths, Options(**options), folder, uses)
    for text in rows.warnings:
        emit(Notice(text, warning=True))
    with closing(DuckDB.in_memory(emit)) as local:
        return local.stage(rows.query, folder / "rows.parquet")
