"""Carries versions between a store and a folder that stands in for it."""

from contextlib import suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.store import ModelStore, StoredModel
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
    """Makes it the next version of its name, unless this job has done so before.

    The files that `base` has too are not sent again.
    """
    for version in reversed(models.versions(saved.name)):
        metadata = (existing := models.open_version(saved.name, version)).metadata
        if (existing.manifest.job, metadata.created) == (job, saved.metadata.created):
            return version
        if metadata.created < saved.metadata.created:
            break
    with models.upload(saved.name) as upload:
        for name, file in saved.manifest.files.items():
            held = base and base.manifest.files.get(name)
            if base and held and held.sha256 == file.sha256:
                with suppress(Error):  # If the base has been dropped, the file is sent after all.
                    upload.reuse(name, base, name)
            if name not in upload.files:
                upload.add(name, saved.read(name))
        return models.commit(saved.name, upload, saved.metadata, job)
