"""Saves NumPy arrays and Arrow tables as files of a model version, and memory-maps them back."""

import io
import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_HEADER_BYTES = 4096  # How much of a .npy file is read to find its header


def add_array(upload: Upload, file: str, array: np.ndarray) -> None:
    """Adds the array to the upload as a .npy file."""
    data = io.BytesIO()
    np.save(data, np.asarray(array, order="C"), allow_pickle=False)
    upload.add(file, data.getbuffer())


def map_array(stored: StoredModel, file: str) -> np.ndarray:
    """Returns a read-only array over the bytes of a .npy file, without copying them."""
    data = stored.map(file)
    header = io.BytesIO(data[:_HEADER_BYTES])
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(data, dtype, math.prod(shape), header.tell()).reshape(shape)


def packed(arrays: Iterable[np.ndarray]) -> memoryview:
    """Returns the bytes of one .npz file that holds the arrays."""
    data = io.BytesIO()
    np.savez(data, *arrays, allow_pickle=False)
    return data.getbuffer()


def unpacked(data: bytes) -> list[np.ndarray]:
    """Returns the arrays that `packed` was given, in the same order."""
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        return [file[f"arr_{index}"] for index in range(len(file.files))]


def add_table(upload: Upload, file: str, table: pa.Table) -> None:
    """Adds the table to the upload as an Arrow IPC file."""
    data = pa.BufferOutputStream()
    with pa.ipc.new_file(data, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    upload.add(file, memoryview(data.getvalue()))


def map_table(stored: StoredModel, file: str) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(stored.map(file))).read_all()
