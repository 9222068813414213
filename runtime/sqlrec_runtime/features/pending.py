"""Saves and loads pending counts: those of ids that are still too rare to get an embedding row.

Only a warm start reads them, so that an id's occurrences add up over several runs (trainings or
online slices). They are stored in layers: layer 0 is complete, and each later one holds the changes
since.

pending/000.arrow   field, id, count, run; one file for each layer. A count of 0 removes the id.
bloom/0.npz         instead, the counters of the filter of the field with that number
"""

import io

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.saving import arrow_file, field_column
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


def save_pending(upload: Upload, layer: int, encoder: Encoder, since_run: int) -> None:
    """Writes a layer with the counts that changed after `since_run`. With -1, that is all."""
    batches = []
    for field, vocabulary in encoder.vocabularies():
        if layer > 0:
            for run, ids, was_pending in vocabulary.removals:
                if was_pending and run > since_run:
                    zeros = np.zeros(len(ids), np.int64)
                    batches.append(_batch(field, ids, zeros, np.full(len(ids), run, np.int32)))
        pending = vocabulary.pending
        is_changed = (pending.runs > since_run) & (pending.counts > 0)
        if is_changed.any():
            ids = pending.texts.filter(is_changed)
            batches.append(_batch(field, ids, pending.counts[is_changed], pending.runs[is_changed]))
        if vocabulary.bloom is not None:
            sink = io.BytesIO()
            np.savez_compressed(sink, counters=vocabulary.bloom.counters)
            upload.add(f"bloom/{encoder.fields.index(field)}.npz", sink.getbuffer())
    if batches:
        upload.add(f"pending/{layer:03}.arrow", arrow_file(batches))


def load_pending(stored: StoredModel, encoder: Encoder) -> None:
    """Fills the encoder's pending counts and Bloom filters, applying the layers in order."""
    vocabularies = {field.name: vocabulary for field, vocabulary in encoder.vocabularies()}
    for file in sorted(stored.files("pending/")):
        for batch in pa.ipc.open_stream(stored.read(file)):
            pending = vocabularies[batch["field"][0].as_py()].pending
            counts = batch["count"].to_numpy()
            if counts.any():
                add = pending.append if file == "pending/000.arrow" else pending.put
                add(batch["id"], counts, batch["run"].to_numpy())
            else:
                numbers = pending.find(batch["id"])
                pending.remove(numbers[numbers != ABSENT])
    for field, vocabulary in encoder.vocabularies():
        vocabulary.logged_since = encoder.run
        if vocabulary.bloom is not None:
            data = stored.read(f"bloom/{encoder.fields.index(field)}.npz")
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                vocabulary.bloom.counters = arrays["counters"]


def _batch(field: Field, ids: pa.Array, counts: np.ndarray, runs: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch(
        {"field": field_column(field, len(ids)), "id": ids, "count": counts, "run": runs}
    )
