"""Tiny versions, for the tests of stores."""

from datetime import UTC, datetime

import pytest

from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.references import ModelRef

METADATA = ModelMetadata(
    type="DeepFM", created=datetime.now(UTC), statement="", program="", features=[], labels=[],
    options={}, summary=[], metrics={"auc": 0.5}, rows=1, steps=1, seconds=1, libraries={},
)  # fmt: skip
remote_only = pytest.mark.parametrize("kind", ["s3", "oss"])
oss_only = pytest.mark.parametrize("kind", ["oss"])


def save(store, data=b"weights", name="m"):
    with store.upload(name) as upload:
        upload.add("file", data)
        return store.commit(name, upload, METADATA, "job")


def read(store, text):
    return store.open(ModelRef.parse(text)).read("file")


def drop(store, text, cascade=False):
    return store.drop(ModelRef.parse(text), cascade)


def data_files(blobs):
    return [blob.key for blob in blobs.blobs("m/files/")]


def unfinished(blobs):
    """The multipart uploads that are open."""
    return blobs._bucket.unfinished(blobs._prefix) if "://" in blobs.location else []
