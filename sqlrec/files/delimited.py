"""CSV, TSV and their kin."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sqlrec.files.cells import Bench, Cells, csv_source
from sqlrec.files.encoding import find_encoding, is_gzip, open_bytes, read_lines
from sqlrec.files.layout import Layout, data_rows, find_layout, head_length, is_footer
from sqlrec.files.records import Row, find_separator, split_rows
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.sql import quote_text

# A smaller file is always tidied in Python, which takes no time worth saving.
IN_PLACE_BYTES = 200_000
_TAIL_BYTES = 65_536


def read_delimited(path: Path, bench: Bench, in_place: bool) -> Cells:
    """Scanning the cells of a file left `in_place` fails if its rows turn out to need tidying."""
    options = bench.options
    options.refuse("a text file", "sheet")
    encoding = options.encoding or find_encoding(path, bench.warn)
    lines = list(islice(read_lines(path, encoding), head_length(options)))
    separator = options.separator or find_separator(path, lines[(options.header_row or 1) - 1 :])

    def all_rows() -> Iterator[Row]:
        return split_rows(path, read_lines(path, encoding), separator)

    head = list(islice(all_rows(), head_length(options)))
    layout = find_layout(path, head, options, bench.warn)

    def rows() -> Iterator[Row]:
        return data_rows(path, all_rows(), layout, options, bench.warn)

    starts_plainly = layout.first_line <= 2 and all(
        number == index and len(cells) == len(layout.names)
        for index, (number, cells) in enumerate(head[:2], 1)
    )
    if (
        in_place
        and starts_plainly
        and encoding == "utf-8"
        and not options.last_row
        and path.stat().st_size >= IN_PLACE_BYTES
        and _ends_plainly(path, separator, layout)
    ):
        source = _in_place(path, separator, layout)
    else:
        source = bench.copy(rows(), len(layout.names))
    return Cells(path, layout.names, source, rows, point_is_usual=separator != ";")


def _in_place(path: Path, separator: str, layout: Layout) -> str:
    width = len(layout.names)
    settings = (
        f"delim = {quote_text(separator)}, skip = {layout.first_line - 1}, strict_mode = true, "
        f"compression = '{'gzip' if is_gzip(path) else 'none'}'"
    )
    return csv_source(path, width, settings)


def _ends_plainly(path: Path, separator: str, layout: Layout) -> bool:
    with open_bytes(path) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        last = file.read().rstrip(b"\r\n").rpartition(b"\n")[2].decode(errors="replace")
    try:
        return all(
            any(cells) and not is_footer(cells, layout)
            for _, cells in split_rows(path, [last], separator)
        )
    except Error:
        return False
