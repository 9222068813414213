"""Where a stage's rows are: in one Parquet file, in a folder of them, or where its index says.

A folder with an index holds no rows itself. Its parts may be in a shared folder, in a bucket, or be
a user's own files. The index is a Parquet file of no rows, with the types that the parts are read as.
"""

import glob
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.parts import files_of, part_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.spec.values.sql import quote_text
from sqlrec_runtime.store.locations import open_blobs

if TYPE_CHECKING:
    import duckdb

INDEX = "_index"
_KEY = b"sqlrec.parts"


class Part(NamedTuple):
    location: str  # A path, or a URL in a bucket
    rows: int
    size: int
    modified: int | None = None  # In nanoseconds, of a user's file, which may change at any time

    @classmethod
    def of_file(cls, path: Path, is_users: bool = False) -> "Part":
        status = path.stat()
        modified = status.st_mtime_ns if is_users else None
        return cls(str(path.absolute()), pq.read_metadata(path).num_rows, status.st_size, modified)

    @property
    def is_remote(self) -> bool:
        return not self.location.startswith("/")

    def open(self) -> pa.NativeFile | BinaryIO:
        if self.is_remote:
            from sqlrec_runtime.data.bucket_files import BucketFiles, address_of

            return BucketFiles().open(address_of(self.location, self.size))
        self.require_unchanged()
        return pa.OSFile(self.location)

    def require_unchanged(self) -> None:
        if self.modified is not None and not self.is_unchanged():
            raise Error(
                f"{self.location} was changed or removed while it was being read. Run the statement "
                "again. With a condition such as WHERE true, it works on a copy of the rows."
            )

    def is_unchanged(self) -> bool:
        """Whether a part on a disk still has its size and time."""
        try:
            status = Path(self.location).stat()
        except FileNotFoundError:
            return False
        return status.st_size == self.size and self.modified in (None, status.st_mtime_ns)


def has_index(path: Path) -> bool:
    return (path / INDEX).exists()


def write_index(file: Path, schema: pa.Schema, parts: list[Part]) -> None:
    """A location that is a plain name is that of a file beside the index."""
    listed = {_KEY: json.dumps([part for part in parts if part.rows])}
    draft = file.with_suffix(".draft")
    with pq.ParquetWriter(draft, schema.remove_metadata()) as writer:
        writer.add_key_value_metadata(listed)
    draft.replace(file)


def index_place(
    path: Path, place: str, schema: pa.Schema, chosen: Callable[[list[str]], list[str]]
) -> None:
    """Makes `path` the stage of the files that another program has written to a folder or a bucket."""
    sizes = {blob.key: blob.size for blob in open_blobs(place, "the stage").blobs("")}
    if not (names := chosen(list(sizes))):
        raise Error(
            f"The query's rows were written to {place}, and this machine finds none there. "
            "Give --stage a folder or a bucket that all machines share, under one name."
        )

    def counted(name: str) -> Part:
        part = Part(f"{place}/{name}", 0, sizes[name])
        with part.open() as file:
            return part._replace(rows=pq.read_metadata(file).num_rows)

    path.mkdir(exist_ok=True)
    write_index(path / INDEX, schema, list(in_order(counted, names, threads=8)))


def parts_of(path: Path) -> list[Part]:
    """There is at least one, which may have no rows."""
    if not has_index(path):
        if not (files := files_of(path)):
            raise Error(f"There is no .parquet file in {path}.")
        return list(map(Part.of_file, files))
    listed = json.loads(pq.read_metadata(path / INDEX).metadata[_KEY])
    parts = [Part(n if "/" in n else str(path.absolute() / n), *rest) for n, *rest in listed]
    return parts or [Part.of_file(path / INDEX)]


def schema_of(path: Path) -> pa.Schema:
    schema = pq.read_schema(path / INDEX if has_index(path) else files_of(path)[0])
    return schema.remove_metadata()


def source_of(parts: list[Part]) -> str:
    """DuckDB's SQL for their rows, in order. See `let_duckdb_read`."""
    names = []
    for part in parts:
        if part.is_remote:
            from sqlrec_runtime.data.bucket_files import address_of

            names.append(address_of(part.location, part.size))
        else:
            part.require_unchanged()
            names.append(glob.escape(part.location))
    return f"read_parquet([{', '.join(map(quote_text, names))}], hive_partitioning = false)"


def let_duckdb_read(connection: "duckdb.DuckDBPyConnection", parts: list[Part]) -> None:
    if any(part.is_remote for part in parts):
        from sqlrec_runtime.data.bucket_files import BucketFiles

        if not connection.filesystem_is_registered(BucketFiles.protocol):
            connection.register_filesystem(BucketFiles())


def is_whole(path: Path) -> bool:
    """Whether all the parts that an index lists are still as they were."""
    parts = parts_of(path)
    if not parts[0].is_remote:
        return all(part.is_unchanged() for part in parts)
    from sqlrec_runtime.data.bucket_files import sizes_in

    sizes = sizes_in(parts[0].location.rpartition("/")[0])
    return all(sizes.get(part.location) == part.size for part in parts)


def fetch_parts(path: Path) -> None:
    """Brings a bucket's parts into the stage's own folder, for processes without a network."""
    if not has_index(path) or not (parts := parts_of(path))[0].is_remote:
        return
    for number, part in enumerate(parts):
        with part.open() as source, part_of(path, number).open("wb") as copy:
            while data := source.read(2**24):
                copy.write(data)
    write_index(path / INDEX, schema_of(path), _numbered(parts))


def files_to_send(path: Path) -> dict[str, Path]:
    """By name, what another machine needs in its copy of the folder. It reads a bucket by itself."""
    parts = parts_of(path)
    if parts[0].is_remote:
        return {INDEX: path / INDEX}
    for part in parts:
        part.require_unchanged()
    write_index(index := path / "_sent", schema_of(path), renamed := _numbered(parts))
    pairs = zip(renamed, parts, strict=True)
    return {INDEX: index} | {new.location: Path(old.location) for new, old in pairs}


def _numbered(parts: list[Part]) -> list[Part]:
    return [Part(part_of(Path(), n).name, part.rows, part.size) for n, part in enumerate(parts)]
