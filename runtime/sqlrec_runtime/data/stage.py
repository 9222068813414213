"""Locates the Parquet files of a stage.

A *stage* is the result of a statement's query, stored as Parquet, and its *parts* are its files.
The path of a stage is one of three things:

- a single Parquet file;
- a folder of Parquet files;
- a folder with an *index*, which lists parts that may lie elsewhere: in a shared folder, in a
  bucket, or among a user's own files.

The index is a Parquet file without rows. Its schema has the types that the parts are read as, and
its metadata has the list of parts.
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
_PARTS_KEY = b"sqlrec.parts"  # In the index's metadata


class Part(NamedTuple):
    """One Parquet file of a stage."""

    location: str  # A path, or a URL in a bucket
    rows: int
    size: int  # In bytes
    # The modification time in nanoseconds. It is recorded only for a user's own file, which may
    # change at any time.
    modified: int | None = None

    @classmethod
    def of_file(cls, path: Path, is_users: bool = False) -> "Part":
        """Describes a local file. `is_users` says that it is a user's own, which sqlrec did not write."""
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
        """Raises an Error if the part is a user's own file and has changed since it was listed."""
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
    """Writes an index atomically. A part whose location is a bare name lies beside the index."""
    listed = {_PARTS_KEY: json.dumps([part for part in parts if part.rows])}
    draft = file.with_suffix(".draft")
    with pq.ParquetWriter(draft, schema.remove_metadata()) as writer:
        writer.add_key_value_metadata(listed)
    draft.replace(file)


def index_external_files(
    path: Path, place: str, schema: pa.Schema, chosen: Callable[[list[str]], list[str]]
) -> None:
    """Writes an index in `path` for the files that another program, such as Spark, has written.

    `place` is the folder or bucket that holds them. `chosen` picks the parts, in order, from the
    names of all its files.
    """
    sizes = {blob.key: blob.size for blob in open_blobs(place, "the stage").blobs("")}
    names = chosen(list(sizes))
    if not names:
        raise Error(
            f"The query's rows were written to {place}, and this machine finds none there. "
            "Give --stage a folder or a bucket that all machines share, under one name."
        )

    def read_part(name: str) -> Part:
        part = Part(f"{place}/{name}", rows=0, size=sizes[name])
        with part.open() as file:
            return part._replace(rows=pq.read_metadata(file).num_rows)

    path.mkdir(exist_ok=True)
    write_index(path / INDEX, schema, list(in_order(read_part, names, threads=8)))


def parts_of(path: Path) -> list[Part]:
    """The parts of the stage at `path`, in order. There is at least one, which may have no rows.

    Raises an Error if a folder has no Parquet file.
    """
    if not has_index(path):
        files = files_of(path)
        if not files:
            raise Error(f"There is no .parquet file in {path}.")
        return list(map(Part.of_file, files))
    listed = json.loads(pq.read_metadata(path / INDEX).metadata[_PARTS_KEY])
    parts = []
    for location, *facts in listed:
        if "/" not in location:
            location = str(path.absolute() / location)
        parts.append(Part(location, *facts))
    return parts or [Part.of_file(path / INDEX)]


def schema_of(path: Path) -> pa.Schema:
    schema = pq.read_schema(path / INDEX if has_index(path) else files_of(path)[0])
    return schema.remove_metadata()


def source_of(parts: list[Part]) -> str:
    """DuckDB's SQL for the rows of these parts, in order. Call `let_duckdb_read` before using it."""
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
    """Lets the connection read those of the parts that are in a bucket."""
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
    """Downloads a bucket's parts into the stage's own folder, for processes without a network."""
    if not has_index(path):
        return
    parts = parts_of(path)
    if not parts[0].is_remote:
        return
    for number, part in enumerate(parts):
        with part.open() as source, part_of(path, number).open("wb") as copy:
            while data := source.read(2**24):
                copy.write(data)
    write_index(path / INDEX, schema_of(path), _with_numbered_names(parts))


def files_to_send(path: Path) -> dict[str, Path]:
    """The files that another machine needs in its copy of the stage's folder, by their names there.

    If the parts are in a bucket, only the index is sent, since that machine reads the bucket
    itself.
    """
    parts = parts_of(path)
    if parts[0].is_remote:
        return {INDEX: path / INDEX}
    for part in parts:
        part.require_unchanged()
    index = path / "_sent"
    renamed = _with_numbered_names(parts)
    write_index(index, schema_of(path), renamed)
    pairs = zip(renamed, parts, strict=True)
    return {INDEX: index} | {new.location: Path(old.location) for new, old in pairs}


def _with_numbered_names(parts: list[Part]) -> list[Part]:
    return [Part(part_of(Path(), n).name, part.rows, part.size) for n, part in enumerate(parts)]
