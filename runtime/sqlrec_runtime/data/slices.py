"""A stage, cut by train.online_by."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.ids import canonical_ids, spelled_ids
from sqlrec_runtime.data.time_order import time_ranks
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.sql import quiet_duckdb, quote_name, quote_text

MAX_SLICES = 100_000


class Slice(NamedTuple):
    name: str
    rows: int
    labelled: int
    value: pa.Array  # Its one value, in the column's own type


def find_slices(dataset: Dataset, column: str, labels: list[str]) -> list[Slice]:
    """The slices in order of time. A row is labelled if it has any of the `labels`."""
    key, *known = (quote_name(dataset.columns.bind(name)) for name in (column, *labels))
    has_label = " OR ".join(f"{name} NOTNULL" for name in known) or "true"
    with quiet_duckdb() as database:
        query = (
            f"SELECT {key}, count(*), count(*) FILTER ({has_label}) FROM {dataset.source(database)} "
            "GROUP BY 1 ORDER BY 1"
        )
        keys, rows, labelled = (
            database.sql(f"{query} LIMIT {MAX_SLICES + 1}").to_arrow_table().columns
        )
    if len(keys) > MAX_SLICES:
        raise Error(
            f"{column} has over {MAX_SLICES:,} values. Round it in the query, as to days or hours."
        )
    with reading(column, keys, "one value in each row"):
        names = spelled_ids(keys := plain(keys)).to_pylist()
    if None in names:
        raise Error(
            f"{column} is NULL in {count_of(rows[-1].as_py(), 'row')}, which so have no slice. "
            "Filter them out."
        )
    values = (keys.slice(place, 1) for place in range(len(keys)))
    found = list(map(Slice, names, rows.to_pylist(), labelled.to_pylist(), values))
    return [found[place] for place in np.argsort(time_ranks(column, keys))]


def respelled(seen: dict[str, int], slices: list[Slice]) -> dict[str, int]:
    """The slices that a model has seen, under the names that they have in these rows."""
    old, new = (pa.array(names, pa.string()) for names in (list(seen), [s.name for s in slices]))
    today = dict(zip(canonical_ids(new).to_pylist(), new.to_pylist(), strict=True))
    forms = zip(seen, canonical_ids(old).to_pylist(), strict=True)
    return {today.get(form, name): seen[name] for name, form in forms}


def unseen(slices: list[Slice], seen: dict[str, int]) -> list[Slice]:
    """The slices still to train on. It tells the user why the others are skipped."""
    if skipped := [each for each in slices if each.name in seen]:
        emit(Notice(f"Skipped {count_of(len(skipped), 'slice')} that the model has seen."))
    if grown := [
        f"{e.name} ({seen[e.name]:,} to {e.labelled:,} rows)"
        for e in skipped
        if e.labelled > seen[e.name]
    ]:
        advice = "To learn from the late rows, select them alone and train with USING, without online_by."
        emit(
            Notice(
                f"These have grown since, and are still skipped: {listing(grown)}. {advice}",
                warning=True,
            )
        )
    if waiting := [each.name for each in slices if each.name not in seen and not each.labelled]:
        emit(
            Notice(f"These slices have no label yet, and wait for a later run: {listing(waiting)}.")
        )
    new = [each for each in slices if each.name not in seen and each.labelled]
    if skipped and new and slices.index(new[0]) < slices.index(skipped[-1]):
        emit(Notice(f"The slice {new[0].name} is older than one that the model has seen."))
    return new


def datasets(
    dataset: Dataset, column: str, slices: list[Slice], wanted: list[Slice], folder: Path
) -> Iterator[Dataset]:
    """Each wanted slice in turn, as a file of its own. The stage is sorted once."""
    ordered, names = folder / "ordered.parquet", {each.name for each in wanted}
    order = pa.table(
        {"value": pa.concat_arrays([s.value for s in slices]), "place": range(len(slices))}
    )
    with quiet_duckdb(temp_directory=str(folder / "spill")) as database:
        query = (
            f"SELECT t.* FROM {dataset.source(database)} t JOIN slices s "
            f"ON t.{quote_name(dataset.columns.bind(column))} = s.value ORDER BY s.place"
        )
        database.register("slices", order)
        database.execute(
            f"COPY ({query}) TO {quote_text(str(ordered))} (FORMAT parquet, COMPRESSION uncompressed)"
        )
    stream = pq.ParquetFile(ordered, pre_buffer=False)
    batches, batch = stream.iter_batches(), None
    for number, each in enumerate(slices[: slices.index(wanted[-1]) + 1]):
        file = folder / f"slice{number}.parquet"
        with pq.ParquetWriter(file, stream.schema_arrow, compression="none") as writer:
            left = each.rows
            while left:
                batch = batch if batch is not None and len(batch) else next(batches)
                part, batch = batch.slice(0, left), batch.slice(min(left, len(batch)))
                left -= len(part)
                if each.name in names:
                    writer.write_batch(part)
        if each.name in names:
            yield Dataset(file, f"The slice {each.name}")
