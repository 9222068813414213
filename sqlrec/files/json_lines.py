"""JSON Lines, and JSON arrays of objects."""

from collections.abc import Iterator
from pathlib import Path

from sqlrec.files.cells import Bench, Cells, exactly
from sqlrec.files.encoding import find_encoding, is_gzip, open_bytes, read_lines
from sqlrec.files.records import Row
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.sql import quote_name, quote_text

# DuckDB would round long ids in these, guess the order of a date, or keep the quotes of a string.
_RETYPED = ("DOUBLE", "HUGEINT", "UBIGINT", "JSON", "DATE", "TIMESTAMP")
_SAMPLE_ROWS = 200


def read_json(path: Path, bench: Bench) -> Cells:
    options = bench.options
    options.refuse("JSON", "separator", "sheet", "header_row", "first_row", "last_row", "decimal")
    encoding = options.encoding or find_encoding(path, bench.warn)
    if not any(line.strip() for line in read_lines(path, encoding)):
        raise Error(f"{path} is empty. Export it again.")
    with open_bytes(path) as file:
        has_mark = file.read(1) == b"\xef"
    readable = path
    if has_mark or encoding != "utf-8":
        readable = bench.new_file()
        with readable.open("w", encoding="utf-8") as copy:
            copy.writelines(read_lines(path, encoding))
    compression = "gzip" if is_gzip(readable) else "uncompressed"
    call = (
        f"read_json({exactly(readable)}, compression = '{compression}', hive_partitioning = false"
    )
    described = bench.ask(f"DESCRIBE FROM {call}, sample_size = -1, map_inference_threshold = -1)")
    types = {name: kind for name, kind, *_ in described}
    retyped = {
        name
        for name, kind in types.items()
        if kind.partition(" WITH")[0] in _RETYPED
        or kind == "UUID"
        or name.lower() in map(str.lower, options.text)
    }
    columns = ", ".join(
        f"{quote_name(name)}: {quote_text('VARCHAR' if name in retyped else kind)}"
        for name, kind in types.items()
    )
    aliases = ", ".join(f"c{index}" for index in range(len(types)))
    source = f"(FROM {call}, columns = {{{columns}}}) AS cells({aliases}))"

    def rows() -> Iterator[Row]:
        cursor = bench.connection.cursor().execute(f"SELECT COLUMNS(*)::VARCHAR FROM {source}")
        records = (
            row for batch in iter(lambda: cursor.fetchmany(_SAMPLE_ROWS), []) for row in batch
        )
        for number, record in enumerate(records, 1):
            yield number, [cell or "" for cell in record]

    return Cells(path, list(types), source, rows, frozenset(types.keys() - retyped))
