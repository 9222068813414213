"""The calls of Alibaba's OSS API that a store needs, in memory, for the real oss2 client.

Buckets are addressed by path, as oss2 does for an IP address. Signatures (V4) are checked.
"""

import hashlib
import hmac
import re
import time
import uuid
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree

import crcmod

KEY_ID, SECRET, REGION = "dummy-oss-key-id", "dummy-oss-secret", "cn-hangzhou"
MIN_PART_BYTES = 100 * 1024
crc64 = crcmod.mkCrcFun(0x142F0E1EBA9EA3693, initCrc=0, xorOut=2**64 - 1, rev=True)  # ECMA-182


def xml(tag, *children, **fields):
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inner}{''.join(children)}</{tag}>"


def refusal(status, code, **details):
    return status, {}, xml("Error", Code=code, Message=code, **details).encode()


class FakeOss:
    """Called with a request, it returns the status, headers and body. One call at a time."""

    def __init__(self, bucket):
        self.bucket, self.versioned = bucket, False
        self.objects, self.uploads = {}, {}

    def __call__(self, method, target, headers, body, page_size=None):
        url = urlsplit(target)
        bucket, _, key = unquote(url.path)[1:].partition("/")
        if headers.get("host", "").startswith("localhost"):  # The bucket's custom domain
            bucket, key = self.bucket, unquote(url.path)[1:]
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        given = dict(re.findall(r"(\w+)=([^, ]+)", headers.get("authorization", "")))
        key_id = given.get("Credential", "").partition("/")[0]
        if key_id != KEY_ID:
            return refusal(403, "InvalidAccessKeyId", OSSAccessKeyId=key_id)
        if given["Signature"] != _signature(method, f"/{bucket}/{key}", query, headers):
            return refusal(403, "SignatureDoesNotMatch", OSSAccessKeyId=key_id)
        if bucket != self.bucket:
            return refusal(404, "NoSuchBucket")
        if not key:
            if page_size:  # The service may return fewer than were asked for.
                query |= {"max-keys": page_size, "max-uploads": page_size}
            return self._list_uploads(query) if "uploads" in query else self._list(query)
        tags = {name: value for name, value in headers.items() if name.startswith("x-oss-meta-")}
        if "uploads" in query:
            upload = uuid.uuid4().hex
            self.uploads[upload] = key, tags, {}
            return 200, {}, xml("InitiateMultipartUploadResult", UploadId=upload).encode()
        if "uploadId" in query:
            return self._multipart(method, query, body)
        if method == "PUT":
            forbidden = headers.get("x-oss-forbid-overwrite") == "true" and not self.versioned
            if forbidden and key in self.objects:
                return refusal(409, "FileAlreadyExists")
            return self._store(key, body, tags)
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, {}, b""
        if key not in self.objects:
            return refusal(404, "NoSuchKey")
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("range", "")):
            tags, data, _ = self.objects[key]
            extent = {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(data)}"}
            return 206, tags | extent, data[int(span[1]) : int(span[2]) + 1]
        return 200, *self.objects[key][:2]

    def _store(self, key, data, tags):
        checksums = _checksums(data)
        self.objects[key] = checksums | tags, data, _now()
        return 200, checksums, b""

    def _multipart(self, method, query, body):
        if query["uploadId"] not in self.uploads:
            return refusal(404, "NoSuchUpload")
        key, tags, parts = self.uploads[query["uploadId"]]
        if method == "PUT":
            parts[query["partNumber"]] = body
            return 200, _checksums(body), b""
        reply = 204, {}, b""
        if method == "POST":
            chosen = []
            for part in ElementTree.fromstring(body):
                chosen.append(parts.get(part.findtext("PartNumber"), b""))
                if part.findtext("ETag") != _checksums(chosen[-1])["ETag"]:
                    return refusal(400, "InvalidPart")
            if any(len(part) < MIN_PART_BYTES for part in chosen[:-1]):
                return refusal(400, "EntityTooSmall")
            reply = self._store(key, b"".join(chosen), tags)
        del self.uploads[query["uploadId"]]
        return reply

    def _list(self, query):
        prefix, delimiter, names = query.get("prefix", ""), query.get("delimiter"), {}
        for key in (key for key in self.objects if key.startswith(prefix)):
            folder, found, _ = key.removeprefix(prefix).partition(delimiter or "\0")
            names[prefix + folder + found] = bool(found)
        after = bytes.fromhex(query.get("continuation-token", "")).decode()
        left = sorted(name for name in names if name > after)
        page = left[: int(query.get("max-keys", 100))]
        rows = [
            xml("CommonPrefixes", Prefix=quote(name)) if names[name] else self._row(name)
            for name in page
        ]
        more = {"NextContinuationToken": page[-1].encode().hex()} if page != left else {}
        fields = {"EncodingType": "url", "IsTruncated": str(page != left).lower(), **more}
        return 200, {}, xml("ListBucketResult", *rows, **fields).encode()

    def _row(self, key):
        headers, data, modified = self.objects[key]
        fields = {"ETag": headers["ETag"], "Type": "Normal", "StorageClass": "Standard"}
        return xml("Contents", Key=quote(key), LastModified=modified, Size=len(data), **fields)

    def _list_uploads(self, query):
        after = query.get("key-marker", ""), query.get("upload-id-marker", "")
        pairs = sorted((key, upload) for upload, (key, _, _) in self.uploads.items())
        left = [pair for pair in pairs if pair > after and pair[0].startswith(query["prefix"])]
        page = left[: int(query.get("max-uploads", 1000))]
        key, upload = page[-1] if page else after
        listed = xml(
            "ListMultipartUploadsResult",
            *(xml("Upload", Key=quote(k), UploadId=u, Initiated=_now()) for k, u in page),
            EncodingType="url",
            IsTruncated=str(page != left).lower(),
            NextKeyMarker=quote(key),
            NextUploadIdMarker=upload,
        )
        return 200, {}, listed.encode()


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())


def _checksums(data):
    etag = hashlib.md5(data).hexdigest().upper()
    return {"ETag": f'"{etag}"', "x-oss-hash-crc64ecma": str(crc64(data))}


def _signature(method, path, query, headers):
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query.items())
    signed = sorted(name for name in headers if re.match("x-oss-|content-(type|md5)$", name))
    request = [
        method,
        quote(path),
        "&".join(f"{name}={value}" if value else name for name, value in pairs),
        "".join(f"{name}:{headers[name]}\n" for name in signed),
        "",
        "UNSIGNED-PAYLOAD",
    ]
    date, digest = headers["x-oss-date"], hashlib.sha256("\n".join(request).encode()).hexdigest()
    scope = [date[:8], REGION, "oss", "aliyun_v4_request"]
    key = f"aliyun_v4{SECRET}".encode()
    for text in [*scope, "\n".join(["OSS4-HMAC-SHA256", date, "/".join(scope), digest])]:
        key = hmac.digest(key, text.encode(), "sha256")
    return key.hex()
