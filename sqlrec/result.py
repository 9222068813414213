"""What a statement returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sqlrec.display.cells import python_rows
from sqlrec_runtime.spec.values.printed import python_values

if TYPE_CHECKING:  # Arrow loads slowly, and a script is checked without it.
    import pandas as pd
    import pyarrow as pa

    from sqlrec.display.charts import Rows

Row = Mapping[str, object]


class Result:
    """The rows that a statement returned. `columns` holds the names of their columns.

    After a statement such as DROP MODEL, `returns_rows` is false and `message` says what was done.
    """

    def __init__(
        self, table: pa.Table | None = None, message: str = "", truncated: bool = False
    ) -> None:
        self._table = table
        self.message = message
        self.truncated = truncated  # Whether there were more rows than the shell asked for
        # The number of leading columns that a narrow terminal must show. It may hide the rest. With
        # None it hides no column, and shows each row as a block of lines if they do not fit.
        self.main_columns: int | None = None
        # A function that draws the rows as SVG, for Jupyter
        self.chart: Callable[[Rows], str] | None = None

    @classmethod
    def of(
        cls, rows: Sequence[Row], types: Mapping[str, str | pa.DataType] | None = None
    ) -> Result:
        """Makes a result from dicts.

        `types` names the first columns, with their Arrow types. Any other column is taken to hold
        a metric, and becomes a float.
        """
        import pyarrow as pa

        fields = dict(types or {})
        fields |= {name: pa.float64() for row in rows for name in row if name not in fields}
        return cls(pa.Table.from_pylist(rows, pa.schema(fields)))

    @property
    def returns_rows(self) -> bool:
        return self._table is not None

    @property
    def columns(self) -> list[str]:
        return self.arrow().column_names

    def arrow(self) -> pa.Table:
        """Returns the rows as a PyArrow table."""
        import pyarrow as pa

        return pa.table({}) if self._table is None else self._table

    def rows(self) -> list[dict[str, Any]]:
        """Returns a dict for each row. A date that Python cannot hold, such as infinity, is text."""
        names = self.columns
        return [dict(zip(names, row, strict=True)) for row in python_rows(self.arrow())]

    def df(self) -> pd.DataFrame:
        """Returns the rows as a pandas data frame.

        A column of integers stays one even if it has NULLs, so no id is rounded to a float.
        """
        import pandas as pd
        import pyarrow as pa

        table = self.arrow()
        try:
            frame = table.to_pandas()
        except (OverflowError, ValueError):
            frame = pd.DataFrame(dict(enumerate(map(_series, table.columns))))
            frame.columns = pd.Index(table.column_names)
        for index, column in enumerate(table.columns):
            if column.null_count and pa.types.is_integer(column.type):
                nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
                frame.isetitem(index, pd.api.types.pandas_dtype(nullable).__from_arrow__(column))
            elif _has_null_among_integers(column):
                frame.isetitem(index, pd.Series(column.to_pylist(), dtype=object))
        return frame

    def __repr__(self) -> str:
        from sqlrec.display.table import PREVIEW_ROWS, table_lines

        if not self.returns_rows:
            return self.message
        return "\n".join(table_lines(self, max_rows=PREVIEW_ROWS))

    def _repr_html_(self) -> str | None:
        from sqlrec.display.html import result_html

        if not self.returns_rows:
            return None
        return result_html(self, self.chart(self.rows()) if self.chart else "")


def _has_null_among_integers(column: pa.ChunkedArray) -> bool:
    """Whether these are lists that Arrow would give to pandas as floats."""
    import pyarrow as pa

    kind = column.type
    is_list = (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )
    if not (is_list and pa.types.is_integer(kind.value_type)):
        return False
    return any(chunk.values.null_count for chunk in column.chunks)


def _series(column: pa.ChunkedArray) -> pd.Series | list[object]:
    """Converts a column for pandas. Values beyond pandas's range stay Python objects."""
    with suppress(OverflowError, ValueError):
        return column.to_pandas()
    return python_values(column)
