"""The `Bucket` (bucket.py) of an s3:// model store: Amazon S3, or a server that speaks its
protocol.

Requests go through boto3, whose errors become `Fault`s. remote.py does the retrying.
"""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blob
from sqlrec_runtime.store.bucket import (
    CONNECT_SECONDS,
    READ_SECONDS,
    UNREACHABLE,
    Advice,
    Fault,
    Page,
)

# Each bucket gets a new client, so that it sees the current access keys. Sharing the loader of
# boto's service descriptions makes that cheap.
_DESCRIPTIONS = create_loader()
_CONFIG = Config(
    connect_timeout=CONNECT_SECONDS,
    read_timeout=READ_SECONDS,
    # A hidden retry of a create-only put would look like another writer.
    retries={"total_max_attempts": 1, "mode": "standard"},
    # Many servers reject the newer checksum headers, and all know Content-MD5.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Bucket:
    advice = Advice(
        keys="AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or AWS_PROFILE",
        endpoint="AWS_ENDPOINT_URL and AWS_DEFAULT_REGION",
        overwrites="Use a server that honours If-None-Match on PutObject.",
    )

    def __init__(self, name: str) -> None:
        self._name = name
        with self._faults():
            core = botocore.session.Session()
            core.register_component("data_loader", _DESCRIPTIONS)
            self._client = boto3.Session(botocore_session=core).client("s3", config=_CONFIG)

    def get(self, key: str) -> tuple[bytes, Mapping[str, str]]:
        reply = self._call("get_object", Key=key)
        with self._faults():
            return reply["Body"].read(), _tags_of(reply)

    def get_range(self, key: str, start: int, end: int) -> bytes:
        reply = self._call("get_object", Key=key, Range=f"bytes={start}-{end - 1}")
        with self._faults():
            return reply["Body"].read()

    def tags(self, key: str) -> Mapping[str, str]:
        return _tags_of(self._call("head_object", Key=key))

    def put(self, key: str, data: bytes, tags: Mapping[str, str], only_new: bool) -> bool:
        condition = {"IfNoneMatch": "*"} if only_new else {}
        try:
            self._call("put_object", Key=key, Metadata=dict(tags), **_body(data), **condition)
        except Fault as fault:
            if fault.status == 412:  # Precondition Failed: the key exists.
                return False
            raise
        return True

    def delete(self, key: str) -> None:
        self._call("delete_object", Key=key)

    def page(self, prefix: str, delimiter: str, token: str) -> Page:
        arguments = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        reply = self._call(
            "list_objects_v2", **{k: value for k, value in arguments.items() if value}
        )
        if "IsTruncated" not in reply:  # Some other server's page must not pass for an empty list.
            raise Fault("with something other than a list", status=200)
        return Page(
            [
                Blob(row["Key"], row["LastModified"].timestamp(), row["Size"])
                for row in reply.get("Contents", [])
            ],
            [row["Prefix"] for row in reply.get("CommonPrefixes", [])],
            reply["NextContinuationToken"] if reply["IsTruncated"] else None,
        )

    def begin(self, key: str, tags: Mapping[str, str]) -> str:
        return self._call("create_multipart_upload", Key=key, Metadata=dict(tags))["UploadId"]

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> dict[str, object]:
        reply = self._call(
            "upload_part", Key=key, UploadId=upload, PartNumber=number, **_body(data)
        )
        return {"PartNumber": number, "ETag": reply["ETag"]}

    def complete(self, key: str, upload: str, parts: list[object]) -> None:
        receipts = {"Parts": parts}
        self._call("complete_multipart_upload", Key=key, UploadId=upload, MultipartUpload=receipts)

    def abort(self, key: str, upload: str) -> None:
        self._call("abort_multipart_upload", Key=key, UploadId=upload)

    def unfinished(self, prefix: str) -> list[tuple[str, str]]:
        try:
            # MinIO takes the prefix for a whole key, and so finds nothing under a folder. So after
            # an empty answer, the whole bucket is listed.
            return self._uploads(prefix, Prefix=prefix) or self._uploads(prefix)
        except Fault as fault:
            if fault.status not in (400, 403):  # Access may be limited to the prefix.
                raise
            return self._uploads(prefix, Prefix=prefix)

    def _uploads(self, prefix: str, **arguments: str) -> list[tuple[str, str]]:
        """Lists the multipart uploads under `prefix`. `arguments` go to the server."""
        with self._faults():
            paginator = self._client.get_paginator("list_multipart_uploads")
            pages = paginator.paginate(Bucket=self._name, **arguments)
            rows = (row for page in pages for row in page.get("Uploads", []))
            return [(row["Key"], row["UploadId"]) for row in rows if row["Key"].startswith(prefix)]

    def _call(self, operation: str, **arguments: object) -> Any:
        with self._faults():
            return getattr(self._client, operation)(Bucket=self._name, **arguments)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        """Turns the errors of boto3 into `Fault`s, or into `Error`s where the settings are wrong."""
        try:
            yield
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code") or ""
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if code == "404" and error.operation_name == "HeadObject":  # Its reply has no body.
                code = "NoSuchKey"
            raise Fault(code, status) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise Error(
                f"There are no keys for s3://{self._name}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            ) from None
        except exceptions.SSLError:
            raise Error(
                f"Cannot make a secure connection to s3://{self._name}. Check AWS_ENDPOINT_URL, "
                "or name the server's certificate authority in AWS_CA_BUNDLE."
            ) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            ResponseParserError,
        ):
            raise Fault(UNREACHABLE) from None
        except (exceptions.BotoCoreError, ValueError) as error:  # Its text may quote a key.
            raise Error(
                f"The settings for s3://{self._name} do not work ({type(error).__name__}). "
                f"Check {self.advice.endpoint}; and {self.advice.keys}."
            ) from None


def _body(data: bytes) -> dict[str, object]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}


def _tags_of(reply: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in reply["Metadata"].items()}
