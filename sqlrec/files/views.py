"""Takes over FROM 'x.csv' in DuckDB, with a temporary view that is named like the file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from sqlrec.files.references import Reference, find_references, matching_files
from sqlrec.files.uses import NO_USES, Uses, uses_behind
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

_BROWSING_BYTES = 200_000
_FLAG = re.compile(r"\. (--[a-z-]+)")
_CATALOG = """
SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal
UNION ALL SELECT lower(table_name), '' FROM duckdb_tables()
"""


_Stamp = list[tuple[Path, int, int, int]]


class _TypedCopy(NamedTuple):
    stamp: _Stamp
    folder: ExitStack  # Closing it removes the files behind the query.
    query: str
    warnings: list[str]
    uses: Uses
    depends_on: set[str]

    def suits(self, uses: Uses) -> bool:
        return all(uses.of(name) is self.uses.of(name) for name in self.depends_on)


class FileViews:
    def __init__(self, connection: duckdb.DuckDBPyConnection, emit: Listener) -> None:
        self._connection = connection
        self._emit = emit
        self._copies: dict[str, list[_TypedCopy]] = {}
        self._shown: dict[str, set[str]] = {}  # The warnings about each file as it is now
        self.browsing = False  # Then a large file that is new is left to DuckDB's own guess.

    @contextmanager
    def over(self, sql: str) -> Iterator[str]:
        """Yields the statement to run. The views of its files last for the block."""
        references = find_references(sql)
        created = []
        try:
            files = self._files(references)
            are_typed = all(path.suffix == ".parquet" for each in files.values() for path in each)
            uses = NO_USES if are_typed else uses_behind(sql)
            for name, paths in files.items():
                if query := self._query(name, paths, uses):
                    self._connection.execute(f"CREATE TEMP VIEW {quote_name(name)} AS {query}")
                    created.append(name)
            yield _with_aliases(sql, [each for each in references if each.name in created])
        finally:
            for name in created:
                with suppress(duckdb.Error):  # A failed transaction drops it when it rolls back.
                    self._connection.execute(f"DROP VIEW IF EXISTS temp.main.{quote_name(name)}")

    def files_behind(self, reference: Reference) -> list[Path]:
        """The files that are not empty. There are none if a table has that name."""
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
        """The files behind these names, also through the user's own views."""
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
            elif reference.is_file and (paths := matching_files(name)):
                if twin := next((n for n in files if n != name and n.lower() == name.lower()), ""):
                    raise Error(f"{name} and {twin} differ only in case. Write one as ./{name}.")
                files[name] = paths
        return files

    def _query(self, name: str, paths: list[Path], uses: Uses) -> str | None:
        stats = {path.absolute(): path.stat() for path in paths}
        stamp = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()]
        if any(copy.stamp != stamp for copy in self._copies.get(name, [])):
            self._forget(name)
        copies = self._copies.setdefault(name, [])
        copy = next((each for each in copies if each.suits(uses)), None)
        if copy is None:
            if self.browsing and sum(s.st_size for s in stats.values()) > _BROWSING_BYTES:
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
    """DuckDB calls 'ratings.csv' ratings, and a view has no second name: add it where needed."""
    for each in reversed(references):
        before = sql[: each.start]
        after = sql[each.end :]
        table = sql[each.start : each.end] if each.is_quoted else quote_name(each.name)
        stem = Path(each.name).name.partition(".")[0]
        qualifies = rf"""(?<![\w'/]){re.escape(stem)}"?\."""
        if stem and not each.has_alias and re.search(qualifies, f"{before} {after}", re.I):
            table += f" AS {quote_name(stem)}"
        sql = before + table + after
    return sql
