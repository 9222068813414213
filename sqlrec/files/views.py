"""Takes over FROM 'x.csv' in DuckDB, with a temporary view that is named like the file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from sqlrec.files.references import Reference, find_references, matching_files
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.sql import quote_name, quote_text

_BROWSING_BYTES = 200_000
_CATALOG = """
SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal
UNION ALL SELECT lower(table_name), '' FROM duckdb_tables()
"""


class _TypedCopy(NamedTuple):
    stamp: list[tuple[Path, int, int, int]]
    folder: ExitStack  # Closing it removes the files behind the query.
    query: str
    warnings: list[str]  # Those that have not been shown yet


class FileViews:
    def __init__(self, connection: duckdb.DuckDBPyConnection, emit: Listener) -> None:
        self._connection = connection
        self._emit = emit
        self._copies: dict[str, _TypedCopy] = {}
        self.browsing = False  # Then a large file that is new is left to DuckDB's own guess.

    @contextmanager
    def over(self, sql: str) -> Iterator[str]:
        """Yields the statement to run. The views of its files last for the block."""
        references, created = find_references(sql), []
        try:
            for name, paths in self._files(references).items():
                if query := self._query(name, paths):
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
        while self._copies:
            self._copies.popitem()[1].folder.close()

    def _files(self, references: list[Reference]) -> dict[str, list[Path]]:
        """The files behind these names, also through the user's own views."""
        if not references:
            return {}
        catalog: dict[str, list[str]] = {}
        for name, definition in self._connection.execute(_CATALOG).fetchall():
            catalog.setdefault(name, []).append(definition or "")
        files: dict[str, list[Path]] = {}
        tables, pending = set(catalog), list(references)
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

    def _query(self, name: str, paths: list[Path]) -> str | None:
        stats = {path.absolute(): path.stat() for path in paths}
        stamp = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()]
        if name not in self._copies or self._copies[name].stamp != stamp:
            if self.browsing and sum(s.st_size for s in stats.values()) > _BROWSING_BYTES:
                return None
            if stale := self._copies.pop(name, None):
                stale.folder.close()
            with ExitStack() as held:
                query, warnings = _read(name, paths, held.enter_context(scratch_folder()))
                self._copies[name] = _TypedCopy(stamp, held.pop_all(), query, warnings)
        copy = self._copies[name]
        while copy.warnings and not self.browsing:
            self._emit(Notice(copy.warnings.pop(0), warning=True))
        return copy.query


def _read(name: str, paths: list[Path], folder: Path) -> tuple[str, list[str]]:
    from sqlrec.files.options import Options, Unclear
    from sqlrec.files.reader import read_files

    try:
        query, warnings = read_files(paths, Options(), folder)
    except Unclear as error:
        raise Error(
            f"{error.problem} Correct the file, or load it by `sqlrec import {quote_text(name)} "
            f"TABLE` with {error.flags}."
        ) from None
    return query, [re.sub(r"\. (--[a-z-]+)", r". `sqlrec import` with \1", w) for w in warnings]


def _with_aliases(sql: str, references: list[Reference]) -> str:
    """DuckDB calls 'ratings.csv' ratings, and a view has no second name: add it where needed."""
    for each in reversed(references):
        before, after = sql[: each.start], sql[each.end :]
        table = sql[each.start : each.end] if each.is_quoted else quote_name(each.name)
        stem = Path(each.name).name.partition(".")[0]
        qualifies = rf"""(?<![\w'/]){re.escape(stem)}"?\."""
        if stem and not each.has_alias and re.search(qualifies, f"{before} {after}", re.I):
            table += f" AS {quote_name(stem)}"
        sql = before + table + after
    return sql
