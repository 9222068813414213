"""Cuts a query's rows into slices for online training.

A *slice* is the rows with one value of the column train.online_by, such as one day. Its name is
that value as text.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.ids import canonical_ids, spelled_ids
from sqlrec_runtime.data.time_order import time_ranks
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_text

MAX_SLICES = 100_000  # A column with more distinct values is refused.

Fact = TypeVar("Fact")  # Whatever is recorded about a slice


class Slice(NamedTuple):
    name: str
    rows: np.ndarray  # The numbers of its rows in the dataset, ascending


def find_slices(dataset: Dataset, column: str) -> list[Slice]:
    """The slices of a dataset by `column`, in order of time. A NULL in the column is refused."""
    if not dataset.rows:
        return []
    values = _distinct_values(dataset, column)
    batches = dataset.batches([column])
    codes = np.concatenate(
        [pc.index_in(plain(batch[column]), values).to_numpy() for batch in batches]
    )
    ends = np.cumsum(np.bincount(codes))
    rows = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    slices = list(map(Slice, spelled_ids(values).to_pylist(), rows))
    nameless = sum(len(each.rows) for each in slices if each.name is None)
    if nameless:
        raise Error(
            f"{column} is NULL in {count_of(nameless, 'row')}, so they belong to no slice. "
            "Filter them out."
        )
    return [slices[index] for index in np.argsort(time_ranks(column, values))]


def respelled(seen: dict[str, Fact], slices: list[Slice]) -> dict[str, Fact]:
    """Renames the keys of `seen`, which are slices' names, to their spelling in `slices`.

    A later query may write the same slice differently, as when a date becomes a timestamp.
    """
    names = [each.name for each in slices]
    by_form = dict(zip(_canonical(names), names, strict=True))
    unchanged = set(names)
    return {
        name if name in unchanged else by_form.get(form, name): seen[name]
        for name, form in zip(seen, _canonical(list(seen)), strict=True)
    }


def datasets(dataset: Dataset, slices: list[Slice], folder: Path) -> Iterator[Dataset]:
    """Writes each slice to its own file in `folder`, and yields it as a Dataset.

    The rows are sorted once, so that each slice is a consecutive run of them.
    """
    row_order = np.concatenate([current.rows for current in slices])
    positions = np.full(dataset.rows, -1)
    positions[row_order] = np.arange(len(row_order))
    ordered = folder / "ordered.parquet"
    with quiet_duckdb(temp_directory=str(folder / "spill")) as database:
        query = (
            f"SELECT t.* FROM {dataset.source(database)} t POSITIONAL JOIN places p "
            "WHERE p.place >= 0 ORDER BY p.place"
        )
        database.register("places", pa.table({"place": positions}))
        database.execute(
            f"COPY ({query}) TO {quote_text(str(ordered))} (FORMAT parquet, COMPRESSION uncompressed)"
        )
    del row_order, positions  # This generator stays alive for the whole training.
    stream = pq.ParquetFile(ordered, pre_buffer=False)
    batches = stream.iter_batches()
    batch = next(batches)
    for number, current in enumerate(slices):
        file = folder / f"slice{number}.parquet"
        with pq.ParquetWriter(file, stream.schema_arrow, compression="none") as writer:
            rows_left = len(current.rows)
            while rows_left:
                batch = batch if len(batch) else next(batches)
                taken = min(rows_left, len(batch))
                writer.write_batch(batch.slice(0, taken))
                batch = batch.slice(taken)
                rows_left -= taken
        yield Dataset(file, f"The slice {current.name}")


def _distinct_values(dataset: Dataset, column: str) -> pa.Array:
    parts: list[pa.Array] = []
    for batch in dataset.batches([column]):
        with reading(column, batch[column], "one value in each row"):
            parts = [pc.unique(pa.concat_arrays([*parts, plain(batch[column])]))]
        if len(parts[0]) > MAX_SLICES:
            raise Error(
                f"{column} has over {MAX_SLICES:,} values. Round it in the query, as to days or hours."
            )
    return parts[0]


def _canonical(names: list[str]) -> list[str]:
    return canonical_ids(pa.array(names, pa.string())).to_pylist()
