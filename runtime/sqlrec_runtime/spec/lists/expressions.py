"""Parses and evaluates the SQL expressions of recommend.where and recommend.score.

An expression is evaluated on a table of *pairs*, in which each row has the columns of one user and
one candidate item. It runs in a locked-down DuckDB, and can see nothing but its own row.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.sql import quiet_duckdb

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

# The classes of DuckDB's syntax nodes that are not allowed, each as a message names it
_REFUSED_NODES = {
    "SUBQUERY": "a query",
    "WINDOW": "a window",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
}
# Lists an expression's node classes, column names and functions. DuckDB searches the syntax tree
# itself, since a long sum is nested too deeply for Python's json.
_SYNTAX_QUERY = """
SELECT json_extract_string(tree, '$..class'), json_extract_string(tree, '$..column_names[*]'),
    json_extract_string(tree, '$..function_name')
FROM (SELECT json_serialize_sql(?) AS tree)"""
_MAX_DEPTH = 1000  # The most levels in an expression's syntax tree
# The functions that read the clock or draw at random
_CHANGING = re.compile(r"now|today|ago|age|.*(random|uuid|current|transaction).*|pg_.*_time")
# The words that read the clock without brackets, and so are parsed as columns
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


class UnknownColumnError(OptionError):
    """An expression names a `column` that neither the users nor the items have."""

    def __init__(self, option: str, message: str, column: str) -> None:
        super().__init__(option, message)
        self.column = column


class _SwappableTable:
    """An Arrow stream whose table can be replaced, since DuckDB reads it anew on each run."""

    def __init__(self, table: "pa.Table") -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _PreparedQuery:
    """An expression that is ready to run on tables of one schema.

    It is reused, because building it takes as long as running it for one list.
    """

    def __init__(self, expression: "duckdb.Expression", pairs: "pa.Table") -> None:
        self.schema = pairs.schema
        self._no_rows = pairs.schema.empty_table()
        self._pairs = _SwappableTable(pairs)
        self._database = _sandbox().cursor()
        self._relation = self._database.from_arrow(self._pairs).select(expression)

    def run(self, pairs: "pa.Table") -> "pa.ChunkedArray":
        self._pairs.table = pairs
        try:
            return self._relation.to_arrow_table()[0]
        finally:
            self._pairs.table = self._no_rows


class Expression:
    """A checked SQL expression. Several threads may evaluate it at once.

    `names` are the columns that it reads, in lower case. They also hold any other word that is parsed
    as a column, such as a struct's field or current_date. `is_repeatable` is false if it calls a
    function that reads the clock or draws random numbers.
    """

    def __init__(self, option: str, text: str, kind: str) -> None:
        """`option` names the option in errors, and `kind` is the SQL type of the result."""
        import duckdb

        self._option = option
        self._idle_queries: list[_PreparedQuery] = []  # A thread takes one while it evaluates.
        try:
            self._parsed = duckdb.SQLExpression(text)
        except duckdb.Error as error:
            raise self._option_error(error) from None
        self._typed = self._parsed.cast(duckdb.sqltype(kind))
        with _sandbox().cursor() as database:
            ((classes, names, functions),) = database.execute(
                _SYNTAX_QUERY, [f"SELECT {text}"]
            ).fetchall()
        for node_class in classes:
            if node_class in _REFUSED_NODES:
                raise OptionError(
                    option,
                    f"{option} sees one user and one item, so it cannot hold "
                    f"{_REFUSED_NODES[node_class]}. Select what it needs as a column of either.",
                )
        self.names = {name.lower() for name in names}
        self.is_repeatable = not any(_CHANGING.fullmatch(name.lower()) for name in functions)

    def check(self, pairs: "pa.Table", offered: list[str]) -> None:
        """Raises an OptionError unless the expression suits the columns and types of `pairs`.

        `pairs` needs no rows. The message lists `offered` as the available columns.
        """
        import duckdb

        try:
            with _sandbox().cursor() as database:
                # A filter refuses sum() and unnest(), which would not give one value for each pair.
                database.from_arrow(pairs).filter(self._typed.isnull())
        except duckdb.Error as error:
            raise self._option_error(
                error, f" The columns are {listing(offered, limit=20)}."
            ) from None

    def values(self, pairs: "pa.Table") -> "pa.ChunkedArray":
        """Evaluates the expression for each row of `pairs`."""
        import duckdb

        try:
            query = self._idle_queries.pop()
        except IndexError:
            query = None
        try:
            if query is None or query.schema != pairs.schema:
                query = _PreparedQuery(self._typed, pairs)
            values = query.run(pairs)
        except duckdb.Error as error:
            raise self._option_error(error) from None
        self._idle_queries.append(query)
        return values

    def _option_error(self, error: Exception, more: str = "") -> OptionError:
        """Rewords an error of DuckDB for the user. `more` is appended to the message."""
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
