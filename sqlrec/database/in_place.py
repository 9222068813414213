"""Uses a user's Parquet files as a stage without copying them, if a query asks for all they hold.

A stage is the Parquet form of a query's rows, which a worker reads. Here only an index is written,
which lists the user's files as the stage's parts.
"""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec.files.references import Reference, find_references
from sqlrec_runtime.data.stage import INDEX, Part, write_index
from sqlrec_runtime.paths import full_path

_GAP = r"(?:\s|--[^\n]*\n|/\*(?:(?!\*/).)*\*/)"  # A space or a comment
# Matches FROM, or SELECT * FROM
_ALL_OF = re.compile(rf"{_GAP}*+(SELECT{_GAP}*+\*{_GAP}*+)?FROM{_GAP}*+", re.IGNORECASE | re.DOTALL)
# The types that Arrow and DuckDB read alike
_PLAIN_TYPES = (
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_float32,
    pa.types.is_float64,
    pa.types.is_decimal128,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_binary,
    pa.types.is_date32,
    pa.types.is_timestamp,
)


def whole_source(query: str) -> Reference | None:
    """Returns the folder or pattern 'x', if the query is just FROM 'x' or SELECT * FROM 'x'."""
    references = find_references(query)
    if len(references) != 1:
        return None
    (source,) = references
    if full_path(source.name).is_file():
        return None
    ends_the_query = re.fullmatch(f"{_GAP}*+", query[source.end :] + "\n", re.DOTALL)
    return source if ends_the_query and _ALL_OF.fullmatch(query[: source.start]) else None


def index_in_place(files: list[Path], schema: pa.Schema, folder: Path) -> bool:
    """Writes an index of the files into `folder`, and returns whether the files could be used.

    `schema` is what a copy of the rows would have. The files must have its column names, and must
    all have the same plain types.
    """
    try:
        parts = [Part.of_file(file, is_users=True) for file in files]
        first, *other_schemas = map(pq.read_schema, files)
    except pa.ArrowException:
        return False
    # A path such as day=1/ adds a column, which the files lack.
    if first.names != schema.names or not all(map(_is_plain, first.types)):
        return False
    if any((other.names, other.types) != (first.names, first.types) for other in other_schemas):
        return False
    folder.mkdir(exist_ok=True)
    write_index(folder / INDEX, schema, parts)
    return True


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_plain(kind.value_type)
    return any(test(kind) for test in _PLAIN_TYPES)
