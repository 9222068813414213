"""The counts of ids that have no row yet. Only a warm start reads them.

pending/000.arrow   field, id, count, run; in layers, as the tables are. A count of 0 removes the id.
bloom/0.npz         instead, the counters of the filter of the field with that number
"""

import io

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.saving import arrow_file, field_column
from sqlrec_runtime.store.store import StoredModel, Upload


def save_pending(upload: Upload, layer: int, encoder: Encoder, since_run: int) -> None:
    batches = []
    for each, vocabulary in encoder.vocabularies():
        for run, ids, was_pending in vocabulary.removals if layer else ():
            if was_pending and run > since_run:
                batches.append(
                    _batch(
                        each, ids, np.zeros(len(ids), np.int64), np.full(len(ids), run, np.int32)
                    )
                )
        pending = vocabulary.pending
        if (kept := (pending.runs > since_run) & (pending.counts > 0)).any():
            batches.append(
                _batch(each, pending.texts.filter(kept), pending.counts[kept], pending.runs[kept])
            )
        if vocabulary.bloom is not None:
            sink = io.BytesIO()
            np.savez_compressed(sink, counters=vocabulary.bloom.counters)
            upload.add(f"bloom/{encoder.fields.index(each)}.npz", sink.getbuffer())
    if batches:
        upload.add(f"pending/{layer:03}.arrow", arrow_file(batches))


def load_pending(stored: StoredModel, encoder: Encoder) -> None:
    vocabularies = {each.name: vocabulary for each, vocabulary in encoder.vocabularies()}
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
    for each, vocabulary in encoder.vocabularies():
        vocabulary.logged_since = encoder.run
        if vocabulary.bloom is not None:
            data = stored.read(f"bloom/{encoder.fields.index(each)}.npz")
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                vocabulary.bloom.counters = arrays["counters"]


def _batch(each: Field, ids: pa.Array, counts: np.ndarray, runs: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch(
        {"field": field_column(each, len(ids)), "id": ids, "count": counts, "run": runs}
    )
