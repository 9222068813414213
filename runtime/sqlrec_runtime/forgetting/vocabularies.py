"""Erases ids from vocabularies, and the embedding rows that go with them.

Trees, indicators and linear weights know an id by its place in the vocabulary. So an erased id
leaves a placeholder with a count of 0, which no lookup finds, and all other ids keep their places.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.features.saving import arrow_file
from sqlrec_runtime.forgetting.matching import ErasedIds
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

_KEYS = ".keys.arrow"
ROW_FILES = (".weights.npy", ".slots.npy")


def stored_ids(stored: StoredModel, fields: Collection[str]) -> list[pa.Array]:
    """Every id that these fields have in any file."""
    return [
        batch["id"]
        for file in _files_of_ids(stored)
        for batch in batches_in(stored, file)
        if field_of(batch) in fields
    ]


def erase_from_vocabularies(
    stored: StoredModel, rewrite: Rewrite, erased: Mapping[str, ErasedIds]
) -> None:
    """`erased` is by the names of fields. Every layer is changed, since each may hold the id."""
    for file in _files_of_ids(stored):
        batches = batches_in(stored, file)
        masks = [_erased_rows(batch, erased) for batch in batches]
        if not any(mask.any() for mask in masks):
            continue
        if file.startswith("pending/") or file.endswith("-removed.arrow"):
            _remove_rows(rewrite, file, batches, masks)
            continue
        rewrite.add(file, arrow_file(list(_with_placeholders(file, batches, masks))))
        if file.endswith(_KEYS):
            rows = np.flatnonzero(np.concatenate(masks))
            for ending in ROW_FILES:
                of_rows = file.removesuffix(_KEYS) + ending
                zero = partial(_zero_rows, stored, rewrite, of_rows, rows)
                rewrite.change_once(of_rows, rows.tobytes(), zero)


def batches_in(stored: StoredModel, file: str) -> list[pa.RecordBatch]:
    """Each holds ids of one field."""
    return list(pa.ipc.open_stream(stored.read(file)))


def field_of(batch: pa.RecordBatch) -> str:
    return str(batch["field"][0].as_py())


def _files_of_ids(stored: StoredModel) -> list[str]:
    files = [*stored.files("vocabularies"), *stored.files("tables/"), *stored.files("pending/")]
    return [file for file in files if file.endswith(".arrow")]


def _erased_rows(batch: pa.RecordBatch, erased: Mapping[str, ErasedIds]) -> np.ndarray:
    ids = erased.get(field_of(batch))
    return np.zeros(len(batch), bool) if ids is None else ids.among(batch["id"])


def _remove_rows(
    rewrite: Rewrite, file: str, batches: list[pa.RecordBatch], masks: list[np.ndarray]
) -> None:
    pairs = zip(batches, masks, strict=True)
    kept = [batch.take(np.flatnonzero(~mask)) for batch, mask in pairs if not mask.all()]
    if kept:
        rewrite.add(file, arrow_file(kept))
    else:
        rewrite.remove(file)


def _with_placeholders(
    file: str, batches: list[pa.RecordBatch], masks: list[np.ndarray]
) -> Iterator[pa.RecordBatch]:
    chunk = file.removeprefix("tables/").partition(".")[0]
    for batch, mask in zip(batches, masks, strict=True):
        places = np.flatnonzero(mask)
        # They differ, since equal texts would crowd one slot of the vocabulary's index.
        placeholders = [f"(forgotten {chunk} {place})" for place in places]
        ids = pc.replace_with_mask(batch["id"], mask, pa.array(placeholders, batch["id"].type))
        batch = batch.set_column(batch.schema.get_field_index("id"), "id", ids)
        for name in ("count", "step"):
            zeroed = pc.if_else(mask, pa.scalar(0, batch[name].type), batch[name])
            batch = batch.set_column(batch.schema.get_field_index(name), name, zeroed)
        yield batch


def _zero_rows(stored: StoredModel, rewrite: Rewrite, file: str, rows: np.ndarray) -> None:
    values = map_array(stored, file).copy()
    values[rows] = 0
    add_array(rewrite, file, values)
