"""The `Bucket` (bucket.py) of an oss:// model store: Alibaba Cloud's Object Storage Service.

Each method is one call of the oss2 SDK, whose errors become `Fault`s. remote.py does the retrying.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from xml.etree.ElementTree import ParseError

import oss2
from oss2 import exceptions

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blob
from sqlrec_runtime.store.bucket import (
    CONNECT_SECONDS,
    CORRUPTED,
    ELSEWHERE,
    READ_SECONDS,
    UNREACHABLE,
    Advice,
    Fault,
    Page,
)
from sqlrec_runtime.store.oss_keys import credentials_provider, variable

# An error code: the account may not use the public endpoint
_NOT_PUBLIC = "PublicEndpointForbidden"
_TAG = "x-oss-meta-"  # Begins the name of each header that holds a tag
_ENDPOINT = re.compile(r"https?://[\w.-]+(:\d+)?/?")  # A URL with a host and a port, but no path
# Captures the region from one of Alibaba's own endpoints
_REGIONAL = re.compile(r"//oss-(?!accelerate)([a-z0-9-]+?)(?:-internal)?\.aliyuncs\.com")


class OssBucket:
    advice = Advice(
        keys="OSS_ACCESS_KEY_ID, OSS_ACCESS_KEY_SECRET and OSS_SESSION_TOKEN, or use a RAM role",
        endpoint="OSS_ENDPOINT and OSS_REGION",
        overwrites="OSS does so once versioning is enabled or suspended: use a bucket that never "
        "had versioning.",
    )

    def __init__(self, name: str) -> None:
        auth = oss2.ProviderAuthV4(credentials_provider(name))
        endpoint, region = endpoint_and_region()
        try:
            self._bucket = oss2.Bucket(
                auth,
                endpoint,
                name,
                is_cname=_is_custom_domain(),
                region=region,
                connect_timeout=(CONNECT_SECONDS, READ_SECONDS),
            )
        except (exceptions.ClientError, ValueError):
            raise Error(
                f"Cannot open oss://{name}. Check OSS_ENDPOINT, and the bucket's name: "
                "3 to 63 lower-case letters, digits and dashes."
            ) from None

    def get(self, key: str) -> tuple[bytes, Mapping[str, str]]:
        with _faults():
            reply = self._bucket.get_object(key)
            data = reply.read()
        if reply.server_crc not in (None, reply.client_crc):  # `read` leaves this check out.
            raise Fault(CORRUPTED)
        return data, _tags_of(reply)

    def get_range(self, key: str, start: int, end: int) -> bytes:
        with _faults():
            return self._bucket.get_object(key, (start, end - 1)).read()

    def tags(self, key: str) -> Mapping[str, str]:
        with _faults():
            return _tags_of(self._bucket.head_object(key))

    def put(self, key: str, data: bytes, tags: Mapping[str, str], only_new: bool) -> bool:
        condition = {"x-oss-forbid-overwrite": "true"} if only_new else {}
        try:
            with _faults():
                self._bucket.put_object(key, data, _headers(tags) | condition)
        except Fault as fault:
            if only_new and fault.code == "FileAlreadyExists":
                return False
            raise
        return True

    def delete(self, key: str) -> None:
        with _faults():
            self._bucket.delete_object(key)

    def page(self, prefix: str, delimiter: str, token: str) -> Page:
        with _faults():
            reply = self._bucket.list_objects_v2(prefix, delimiter, token, max_keys=1000)
        return Page(
            [Blob(row.key, row.last_modified, row.size) for row in reply.object_list],
            reply.prefix_list,
            reply.next_continuation_token if reply.is_truncated else None,
        )

    def begin(self, key: str, tags: Mapping[str, str]) -> str:
        with _faults():
            return self._bucket.init_multipart_upload(key, _headers(tags)).upload_id

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> oss2.models.PartInfo:
        with _faults():
            reply = self._bucket.upload_part(key, upload, number, data)
        return oss2.models.PartInfo(number, reply.etag, size=len(data), part_crc=reply.crc)

    def complete(self, key: str, upload: str, parts: list[object]) -> None:
        with _faults():
            self._bucket.complete_multipart_upload(key, upload, parts)

    def abort(self, key: str, upload: str) -> None:
        with _faults():
            self._bucket.abort_multipart_upload(key, upload)

    def unfinished(self, prefix: str) -> list[tuple[str, str]]:
        with _faults():
            uploads = oss2.MultipartUploadIterator(self._bucket, prefix, max_retries=1)
            return [(upload.key, upload.upload_id) for upload in uploads]


def endpoint_and_region() -> tuple[str, str]:
    """Returns the endpoint and the region from OSS_ENDPOINT and OSS_REGION.

    For Alibaba's own endpoints, either one is enough to derive the other.

    Raises an Error if they are not valid, or do not give a region.
    """
    endpoint = variable("OSS_ENDPOINT")
    region = variable("OSS_REGION").removeprefix("oss-")
    if not (endpoint or region):
        raise Error("An oss:// store needs OSS_REGION, such as cn-hangzhou, or OSS_ENDPOINT.")
    endpoint = endpoint or f"oss-{region}.aliyuncs.com"
    if "://" not in endpoint:
        endpoint = f"https://{endpoint}"  # oss2 would choose plain HTTP.
    if not _ENDPOINT.fullmatch(endpoint):
        raise Error(
            "OSS_ENDPOINT or OSS_REGION is not valid. "
            "Write them like https://oss-cn-hangzhou.aliyuncs.com and cn-hangzhou."
        )
    if not region:
        if not (match := _REGIONAL.search(endpoint)):
            raise Error("OSS_ENDPOINT does not name a region. Set OSS_REGION, such as cn-hangzhou.")
        region = match[1]
    return endpoint, region


def _is_custom_domain() -> bool:
    """Whether the endpoint is the bucket's own domain, so its name must not be put before it."""
    setting = variable("OSS_CNAME").lower()
    if setting not in ("", "true", "1", "false", "0"):
        raise Error("OSS_CNAME is neither true nor false. Set it again.")
    if setting in ("true", "1") and not variable("OSS_ENDPOINT"):
        raise Error("OSS_CNAME needs the bucket's custom domain in OSS_ENDPOINT.")
    return setting in ("true", "1")


def _headers(tags: Mapping[str, str]) -> dict[str, str]:
    return {_TAG + name: value for name, value in tags.items()}


def _tags_of(reply: oss2.models.RequestResult) -> dict[str, str]:
    headers = reply.headers.lower_items()
    return {name.removeprefix(_TAG): value for name, value in headers if name.startswith(_TAG)}


@contextmanager
def _faults() -> Iterator[None]:
    """Turns the errors of oss2 into `Fault`s."""
    try:
        yield
    except exceptions.InconsistentError:
        raise Fault(CORRUPTED) from None
    except (exceptions.RequestError, OSError):  # oss2 does not wrap a failure inside a body.
        raise Fault(UNREACHABLE) from None
    except exceptions.OssError as error:
        if error.status == 403 and "Endpoint" in error.details and error.code != _NOT_PUBLIC:
            raise Fault(ELSEWHERE) from None
        raise Fault(error.code, error.status) from None
    except (ParseError, RuntimeError):  # oss2 reports a missing element as a RuntimeError.
        raise Fault("with something other than OSS's XML", status=200) from None
