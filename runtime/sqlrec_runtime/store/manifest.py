"""The manifest: the JSON file whose creation commits a model version to the store.

It holds the version's metadata, the size and checksum of each of its files, and a checksum of
itself.
"""

import hashlib
import json

from pydantic import BaseModel, ValidationError

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.metadata import ModelMetadata

FORMAT = 3  # The model format that this release writes. It also reads all earlier ones.


class DamagedError(Error):
    """Stored bytes do not match their checksum."""


class StoredFile(BaseModel):
    key: str  # Relative to the model's folder. An earlier version may have uploaded the file.
    size: int
    sha256: str


class Manifest(BaseModel):
    job: str  # The job that saved the version
    metadata: ModelMetadata
    files: dict[str, StoredFile]

    def to_bytes(self) -> bytes:
        body = {"format": FORMAT, **self.model_dump(mode="json")}
        return json.dumps({**body, "sha256": _checksum(body)}, indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, model: str) -> "Manifest":
        """Parses and checks a manifest. `model` names the version in error messages."""
        damaged = DamagedError(
            f"The manifest of {model} is damaged: its checksum does not match. "
            "Restore it from a backup, or use another version."
        )
        try:
            body = json.loads(data)
            checksum = body.pop("sha256", None)
            stored_format = int(body["format"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise damaged from None
        newer = Error(
            f"{model} was saved by a newer sqlrec (model format {stored_format}; this one reads "
            f"up to {FORMAT}), or uses features that this one lacks. Upgrade sqlrec."
        )
        if stored_format > FORMAT:
            raise newer
        if checksum != _checksum(body):
            raise damaged
        if stored_format == 2 and (events := body["metadata"].get("events")):
            # `id_rule` says which rule decides whether two values, such as 'yes' and 1, are one id.
            # Format 2 always used rule 2, and had no such field: see data/old_ids.py.
            events["id_rule"] = 2
        try:
            return cls.model_validate(body)
        except ValidationError:
            raise newer from None


def _checksum(body: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
