"""The SQL of recommend.where and recommend.score, which sees one user and one item and nothing else."""

import re
from functools import cache
from typing import TYPE_CHECKING

from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.sql import quiet_duckdb

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

_REFUSED = {
    "SUBQUERY": "a query",
    "WINDOW": "a window",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
}
# DuckDB searches the syntax tree itself, since a long sum is nested too deeply for Python's json.
_PARTS = """
SELECT json_extract_string(tree, '$..class'), json_extract_string(tree, '$..column_names[*]'),
    json_extract_string(tree, '$..function_name')
FROM (SELECT json_serialize_sql(?) AS tree)"""
_MAX_DEPTH = 1000
# The functions that read the clock or draw at random
_CHANGING = re.compile(r"now|today|ago|age|.*(random|uuid|current|transaction).*|pg_.*_time")


class UnknownColumnError(OptionError):
    def __init__(self, option: str, message: str, column: str) -> None:
        super().__init__(option, message)
        self.column = column


class _Pairs:
    """A table that DuckDB reads anew for each run of a query."""

    def __init__(self, table: "pa.Table") -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _Query:
    """An expression over tables of one schema. To build it takes as long as to run it for a list."""

    def __init__(self, expression: "duckdb.Expression", pairs: "pa.Table") -> None:
        self.schema = pairs.schema
        self._no_rows = pairs.schema.empty_table()
        self._pairs = _Pairs(pairs)
        self._database = _sandbox().cursor()
        self._relation = self._database.from_arrow(self._pairs).select(expression)

    def run(self, pairs: "pa.Table") -> "pa.ChunkedArray":
        self._pairs.table = pairs
        try:
            return self._relation.to_arrow_table()[0]
        finally:
            self._pairs.table = self._no_rows


class Expression:
    """Threads may share it."""

    def __init__(self, option: str, text: str, kind: str) -> None:
        import duckdb

        self._option = option
        self._idle_queries: list[_Query] = []  # Each thread takes one for as long as it runs.
        try:
            self._parsed = duckdb.SQLExpression(text)
        except duckdb.Error as error:
            raise self._fault(error) from None
        self._typed = self._parsed.cast(duckdb.sqltype(kind))
        with _sandbox().cursor() as database:
            ((classes, names, functions),) = database.execute(_PARTS, [f"SELECT {text}"]).fetchall()
        for what in filter(None, map(_REFUSED.get, classes)):
            message = f"{option} sees one user and one item, so it cannot hold {what}."
            raise OptionError(option, f"{message} Select what it needs as a column of either.")
        self.names = {name.lower() for name in names}
        self.is_repeatable = not any(_CHANGING.fullmatch(name.lower()) for name in functions)

    def check(self, pairs: "pa.Table", offered: list[str]) -> None:
        """`pairs` need only have the types. `offered` are all columns that it could have used."""
        import duckdb

        try:
            with _sandbox().cursor() as database:
                # A filter refuses sum() and unnest(), which would not give one value a pair.
                database.from_arrow(pairs).filter(self._typed.isnull())
        except duckdb.Error as error:
            raise self._fault(error, f" The columns are {listing(offered, 20)}.") from None

    def values(self, pairs: "pa.Table") -> "pa.ChunkedArray":
        import duckdb

        try:
            query = self._idle_queries.pop()
        except IndexError:
            query = None
        try:
            if query is None or query.schema != pairs.schema:
                query = _Query(self._typed, pairs)
            values = query.run(pairs)
        except duckdb.Error as error:
            raise self._fault(error) from None
        self._idle_queries.append(query)
        return values

    def _fault(self, error: Exception, more: str = "") -> OptionError:
        if "Max expression depth" in str(error):
            return OptionError(
                self._option,
                f"{self._option} reaches the limit of {_MAX_DEPTH:,} levels. Each bracket, function "
                "or term of a sum is one. Compute a part of it as a column of the users or items.",
            )
        reason = str(error).partition("\n")[0].partition("Error: ")[2].rstrip(".!")
        message = f"{self._option} fails: {reason}.{more}"
        if unknown := re.match(r'Referenced (?:column|table) "(.+?)" (?:was )?not found', reason):
            return UnknownColumnError(self._option, message, unknown[1])
        return OptionError(self._option, message)


@cache
def _sandbox() -> "duckdb.DuckDBPyConnection":
    """An empty database that opens no file and loads no extension."""
    database = quiet_duckdb(
        enable_external_access=False,
        autoinstall_known_extensions=False,
        autoload_known_extensions=False,
        memory_limit="2GB",
        threads=1,
        max_expression_depth=_MAX_DEPTH,
    )
    # The search for repeated parts would take seconds in each use of a long sum.
    database.execute("SET disabled_optimizers = 'common_subexpressions'")
    return database.execute("SET lock_configuration = true")
