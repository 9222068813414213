"""A staged query result, read in batches of bounded size."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.names import ColumnNames

_BATCH_BYTES = 64 * 2**20
_MAX_BATCH_ROWS = 131_072


class Dataset:
    def __init__(self, path: Path, title: str = "The query") -> None:
        try:
            coded = _dictionary_coded(pq.read_metadata(path))
            self._file = pq.ParquetFile(path, pre_buffer=False, read_dictionary=coded)
        except (OSError, pa.ArrowInvalid) as error:
            raise Error(f"Cannot read {path} as Parquet: {error}") from None
        self.path = path
        self.title = title
        self.rows: int = self._file.metadata.num_rows
        self.columns = ColumnNames(self._file.schema_arrow.names)

    def batches(self, columns: Iterable[str]) -> Iterator[dict[str, pa.Array]]:
        """The named columns, under the names asked for."""
        names = self.columns.bind_all(columns, self.title)
        stored = list(dict.fromkeys(names.values()))
        size = self._batch_rows()
        # A batch that ran on into the next group would be cut there, as each has its dictionaries.
        for group in range(self._file.num_row_groups):
            for batch in self._file.iter_batches(size, [group], stored):
                yield {name: batch.column(spelling) for name, spelling in names.items()}

    def table(self, columns: Iterable[str] | None = None) -> pa.Table:
        """All rows at once. Of `columns`, those that it has."""
        found = (
            self.columns.names if columns is None else filter(None, map(self.columns.find, columns))
        )
        return pq.ParquetFile(self.path).read(list(dict.fromkeys(found)))

    def _batch_rows(self) -> int:
        metadata = self._file.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        row_bytes = max(size / max(self.rows, 1), 12 * metadata.num_columns)
        return int(min(_MAX_BATCH_ROWS, max(256, _BATCH_BYTES / row_bytes)))


def _dictionary_coded(metadata: pq.FileMetaData) -> list[str]:
    """Text columns that the file already holds as distinct values and indexes."""
    if not metadata.num_row_groups:
        return []
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.has_dictionary_page
        and chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
    ]
