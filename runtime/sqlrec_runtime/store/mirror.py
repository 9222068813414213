"""Copies model versions between a store and a local folder that stands in for that store."""

from contextlib import suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import Versions


def copy_into(folder: str, stored: StoredModel) -> None:
    """Copies a version into a folder's store, under its own name and number."""
    blobs = open_blobs(folder)
    versions = Versions(blobs, stored.name)
    if stored.metadata.version not in versions.numbers().used:
        for name, file in stored.manifest.files.items():
            data = stored.read(name)  # This also refuses a key that leads out of the folder.
            blobs.put(f"{stored.name}/{file.key}", data)
        versions.create(stored.metadata.version, stored.manifest)


def commit_copy(saved: StoredModel, models: ModelStore, base: StoredModel | None, job: str) -> int:
    """Commits a copy of `saved` to `models` as its name's next version, and returns the number.

    If this job has committed it before, that version's number is returned. `base` is an earlier
    version in `models`. The files that it has unchanged are shared, and not sent again.
    """
    for version in reversed(models.versions(saved.name)):
        existing = models.open_version(saved.name, version)
        metadata = existing.metadata
        if (existing.manifest.job, metadata.created) == (job, saved.metadata.created):
            return version
        if metadata.created < saved.metadata.created:
            break
    with models.upload(saved.name) as upload:
        for name, file in saved.manifest.files.items():
            base_file = base and base.manifest.files.get(name)
            if base and base_file and base_file.sha256 == file.sha256:
                with suppress(Error):  # If the base has been dropped, the file is sent after all.
                    upload.reuse(name, base, name)
            if name not in upload.files:
                upload.add(name, saved.read(name))
        return models.commit(saved.name, upload, saved.metadata, job)
