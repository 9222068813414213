"""A stage, cut by train.online_by."""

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

MAX_SLICES = 100_000

Fact = TypeVar("Fact")


class Slice(NamedTuple):
    name: str
    rows: np.ndarray  # Their numbers in the stage, rising


def find_slices(dataset: Dataset, column: str) -> list[Slice]:
    """The slices in order of time."""
    if not dataset.rows:
        return []
    values = _distinct_values(dataset, column)
    places = np.concatenate(
        [
            pc.index_in(plain(batch[column]), values).to_numpy()
            for batch in dataset.batches([column])
        ]
    )
    ends = np.cumsum(np.bincount(places))
    rows = np.split(np.argsort(places, kind="stable"), ends[:-1])
    slices = list(map(Slice, spelled_ids(values).to_pylist(), rows))
    if nameless := sum(len(each.rows) for each in slices if each.name is None):
        raise Error(
            f"{column} is NULL in {count_of(nameless, 'row')}, which so have no slice. "
            "Filter them out."
        )
    return [slices[place] for place in np.argsort(time_ranks(column, values))]


def respelled(seen: dict[str, Fact], slices: list[Slice]) -> dict[str, Fact]:
    """The slices that a model has seen, under the names that they have in these rows."""
    names = [each.name for each in slices]
    by_form = dict(zip(_canonical(names), names, strict=True))
    unchanged = set(names)
    return {
        name if name in unchanged else by_form.get(form, name): seen[name]
        for name, form in zip(seen, _canonical(list(seen)), strict=True)
    }


def datasets(dataset: Dataset, slices: list[Slice], folder: Path) -> Iterator[Dataset]:
    """Each slice in turn, as a file of its own. The stage is sorted once."""
    wanted = np.concatenate([each.rows for each in slices])
    places = np.full(dataset.rows, -1)
    places[wanted] = np.arange(len(wanted))
    ordered = folder / "ordered.parquet"
    with quiet_duckdb(temp_directory=str(folder / "spill")) as database:
        query = (
            f"SELECT t.* FROM {dataset.source(database)} t POSITIONAL JOIN places p "
            "WHERE p.place >= 0 ORDER BY p.place"
        )
        database.register("places", pa.table({"place": places}))
        database.execute(
            f"COPY ({query}) TO {quote_text(str(ordered))} (FORMAT parquet, COMPRESSION uncompressed)"
        )
    del wanted, places  # Training goes on while this waits.
    stream = pq.ParquetFile(ordered, pre_buffer=False)
    batches = stream.iter_batches()
    batch = next(batches)
    for number, each in enumerate(slices):
        file = folder / f"slice{number}.parquet"
        with pq.ParquetWriter(file, stream.schema_arrow, compression="none") as writer:
            left = len(each.rows)
            while left:
                batch = batch if len(batch) else next(batches)
                taken = min(left, len(batch))
                writer.write_batch(batch.slice(0, taken))
                batch = batch.slice(taken)
                left -= taken
        yield Dataset(file, f"The slice {each.name}")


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
