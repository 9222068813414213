"""Makes FROM 'x.csv' in DuckDB use sqlrec's file reader instead of DuckDB's own.

While a statement runs, each file that it names has a temporary view of the same name, which DuckDB
finds first. The view reads a *typed copy*: a Parquet file of the rows, which is cached until the
file changes. A file may have several copies, since a column's type can depend on its *use*, which
is what the statement does with it (see `uses.py`).
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import duckdb

from sqlrec.files.references import Reference, find_references, matching_files
from sqlrec.files.uses import NO_USES, Uses, uses_behind
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

_BROWSING_BYTES = 200_000  # Completion does not wait for a larger file to be read.
_FLAG = re.compile(r"\. (--[a-z-]+)")  # A sentence of a warning that starts with a flag
# Lists each view's name with its SQL, and each table's name
_CATALOG = """
SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal
UNION ALL SELECT lower(table_name), '' FROM duckdb_tables()
"""

# Each file's path, size, and times of modification and change. It shows that a copy is stale.
_Stamp = list[tuple[Path, int, int, int]]


class _TypedCopy(NamedTuple):
    stamp: _Stamp
    folder: ExitStack  # Closing it removes the files behind the query.
    query: str
    warnings: list[str]
    uses: Uses  # The uses for which the files were read
    depends_on: set[str]  # The columns whose types depended on those

    def suits(self, uses: Uses) -> bool:
        """Whether reading the files for other uses would give the same types."""
        return all(uses.of(name) is self.uses.of(name) for name in self.depends_on)


class FileViews:
    """The views and the typed copies of one DuckDB connection."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, emit: Listener) -> None:
        self._connection = connection
        self._emit = emit
        self._copies: dict[str, list[_TypedCopy]] = {}
        self._shown: dict[str, set[str]] = {}  # The warnings given since each file last changed
        # Set during completion. A large file without a copy is then left to DuckDB's own reader.
        self.browsing = False

    @contextmanager
    def over(self, sql: str) -> Iterator[str]:
        """Creates the views of a statement's files for the block, and yields the statement to run."""
        references = find_references(sql)
        created = []
        try:
            files = self._files(references)
            all_paths = chain.from_iterable(files.values())
            are_typed = all(path.suffix == ".parquet" for path in all_paths)
            uses = NO_USES if are_typed else uses_behind(sql)
            for name, paths in files.items():
                if query := self._query(name, paths, uses):
                    self._connection.execute(f"CREATE TEMP VIEW {quote_name(name)} AS {query}")
                    created.append(name)
            yield _with_aliases(
                sql, [reference for reference in references if reference.name in created]
            )
        finally:
            for name in created:
                with suppress(duckdb.Error):  # A failed transaction drops it when it rolls back.
                    self._connection.execute(f"DROP VIEW IF EXISTS temp.main.{quote_name(name)}")

    def files_behind(self, reference: Reference) -> list[Path]:
        """Returns the non-empty files that a reference names. There are none if a table has its name."""
        files = self._files([reference]).get(reference.name, [])
        return [file for file in files if file.stat().st_size]

    def close(self) -> None:
        for name in list(self._copies):
            self._forget(name)

    def _forget(self, name: str) -> None:
        self._shown.pop(name, None)
        for copy in self._copies.pop(name, []):
            copy.folder.close()

    def _files(self, references: list[Reference]) -> dict[str, list[Path]]:
        """Returns the files behind each name, also those that the user's own views read."""
        if not references:
            return {}
        catalog: dict[str, list[str]] = {}
        for name, definition in self._connection.execute(_CATALOG).fetchall():
            catalog.setdefault(name, []).append(definition or "")
        files: dict[str, list[Path]] = {}
        tables = set(catalog)
        pending = list(references)
        while pending:
            reference = pending.pop()
            name = reference.name
            table = (name if reference.is_quoted else name.rpartition(".")[2]).lower()
            if table in tables:
                for definition in catalog.pop(table, []):
                    pending += find_references(definition)
            elif reference.is_file:
                paths = matching_files(name)
                if not paths:
                    continue
                for twin in files:  # DuckDB could not tell their views apart.
                    if twin != name and twin.lower() == name.lower():
                        raise Error(
                            f"{name} and {twin} differ only in case. Write one as ./{name}."
                        )
                files[name] = paths
        return files

    def _query(self, name: str, paths: list[Path], uses: Uses) -> str | None:
        """Returns the query of a typed copy, which it makes if needed, and gives its new warnings.

        Returns None if completion would have to wait for a large file.
        """
        stats = {path.absolute(): path.stat() for path in paths}
        stamp = [
            (path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()
        ]
        if any(copy.stamp != stamp for copy in self._copies.get(name, [])):
            self._forget(name)
        copies = self._copies.setdefault(name, [])
        copy = next((cached for cached in copies if cached.suits(uses)), None)
        if copy is None:
            if self.browsing and sum(stat.st_size for stat in stats.values()) > _BROWSING_BYTES:
                return None
            copy = _read(name, paths, stamp, uses)
            copies.append(copy)
        shown = self._shown.setdefault(name, set())
        for warning in copy.warnings:
            if warning not in shown and not self.browsing:
                shown.add(warning)
                self._emit(Notice(warning, warning=True))
        return copy.query


def _read(name: str, paths: list[Path], stamp: _Stamp, uses: Uses) -> _TypedCopy:
    """Makes a typed copy. Messages that name a flag are reworded to point at `sqlrec import`."""
    from sqlrec.files.options import Options, Unclear
    from sqlrec.files.reader import read_files

    with ExitStack() as held:
        try:
            rows = read_files(paths, Options(), held.enter_context(scratch_folder()), uses)
        except Unclear as error:
            raise Error(
                f"{error.problem} Correct the file, or load it by `sqlrec import {quote_text(name)} "
                f"TABLE` with {error.flags}."
            ) from None
        warnings = [_FLAG.sub(r". `sqlrec import` with \1", text) for text in rows.warnings]
        return _TypedCopy(stamp, held.pop_all(), rows.query, warnings, uses, rows.depends_on)


def _with_aliases(sql: str, references: list[Reference]) -> str:
    """Adds an alias to each file whose stem qualifies a column, as in ratings.user.

    DuckDB itself lets 'ratings.csv' be called ratings, but a view has no such second name.
    """
    for reference in reversed(references):
        before = sql[: reference.start]
        after = sql[reference.end :]
        table = (
            sql[reference.start : reference.end]
            if reference.is_quoted
            else quote_name(reference.name)
        )
        stem = Path(reference.name).name.partition(".")[0]
        qualifies = rf"""(?<![\w'/]){re.escape(stem)}"?\."""
        if stem and not reference.has_alias and re.search(qualifies, f"{before} {after}", re.I):
            table += f" AS {quote_name(stem)}"
        sql = before + table + after
    return sql
