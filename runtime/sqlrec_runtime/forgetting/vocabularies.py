"""For FORGET: erases ids from a version's vocabularies, and zeroes their embedding rows.

Trees, indicators and linear weights know an id by its position in the vocabulary. So an erased id
leaves a placeholder with a count of 0, which no lookup finds, and all other ids keep their
positions. Lists of pending (not yet admitted) and of removed ids have no such positions, so ids are
simply deleted from those.

A field is one categorical input of the model, and several columns may share one. A chunk is one
stored part of the embedding tables.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.features.saving import PLACEHOLDER_START, arrow_file
from sqlrec_runtime.forgetting.matching import ErasedIds
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

_KEYS = ".keys.arrow"  # Ends the name of the file that says whose each row of an embedding table is
ROW_FILES = (".weights.npy", ".slots.npy")  # Beside a keys file: embeddings, and optimizer state


def stored_ids(stored: StoredModel, fields: Collection[str]) -> list[pa.Array]:
    """Returns every id that these fields have in any file of the version."""
    return [
        batch["id"]
        for file in _files_of_ids(stored)
        for batch in batches_in(stored, file)
        if field_of(batch) in fields
    ]


def erase_from_vocabularies(
    stored: StoredModel, rewrite: Rewrite, erased: Mapping[str, ErasedIds]
) -> None:
    """Erases ids from all files of ids. `erased` is keyed by the names of fields.

    A table may be stored as layers of changes. Every layer is edited, since each may hold the id.
    """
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
                row_file = file.removesuffix(_KEYS) + ending
                zero = partial(_zero_rows, stored, rewrite, row_file, rows)
                rewrite.change_once(row_file, rows.tobytes(), zero)


def batches_in(stored: StoredModel, file: str) -> list[pa.RecordBatch]:
    """Reads a file of ids. Each of its batches holds ids of one field."""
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
    remaining = [batch.take(np.flatnonzero(~mask)) for batch, mask in pairs if not mask.all()]
    if remaining:
        rewrite.add(file, arrow_file(remaining))
    else:
        rewrite.remove(file)


def _with_placeholders(
    file: str, batches: list[pa.RecordBatch], masks: list[np.ndarray]
) -> Iterator[pa.RecordBatch]:
    chunk = file.removeprefix("tables/").partition(".")[0]
    for batch, mask in zip(batches, masks, strict=True):
        positions = np.flatnonzero(mask)
        # The placeholders differ, since equal texts would crowd one slot of the vocabulary's index.
        placeholders = [f"{PLACEHOLDER_START}{chunk} {position})" for position in positions]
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
