"""Opens the storage of a model store from its location: a path, or a file, s3 or oss URL."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlrec_runtime.errors import Error, require_extra
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.folder import FolderBlobs

# For each scheme, how a message names the variables that hold its access keys
_KEY_VARIABLES = {
    "oss": "OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET",
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
}
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]")  # A bucket's name
# The environment variables that `store_variables` returns start with these.
_VARIABLE_PREFIXES = ("AWS_", "OSS_", "ALIBABA_CLOUD_", "SQLREC_CACHE", "XDG_CACHE_HOME")


def open_blobs(location: str, title: str = "the model store") -> Blobs:
    """Returns the `Blobs` at a path or URL. `title` is what error messages call the location."""
    check_location(location)
    scheme, is_url, rest = location.partition("://")
    scheme = scheme.lower()
    if not is_url:
        return FolderBlobs(Path(location), title)
    if scheme == "file":
        url = urlsplit(location)
        host = "" if url.netloc == "localhost" else url.netloc
        return FolderBlobs(Path(unquote(host + url.path)), title)

    # Each SDK takes a good part of a second to import.
    from sqlrec_runtime.store.remote import RemoteBlobs

    bucket, *folders = filter(None, rest.split("/"))
    address = "/".join([f"{scheme}://{bucket}", *folders])
    prefix = "/".join([*folders, ""])
    if scheme == "oss":
        from sqlrec_runtime.store.oss import OssBucket

        return RemoteBlobs(OssBucket(bucket), prefix, address, title)
    require_extra("boto3", "s3", "s3:// stores")
    from sqlrec_runtime.store.s3 import S3Bucket

    return RemoteBlobs(S3Bucket(bucket), prefix, address, title)


def check_location(location: str, what: str = "model store") -> None:
    """Raises if a URL cannot be a store. It may hold access keys, so no message repeats it."""
    scheme, is_url, rest = location.partition("://")
    scheme = scheme.lower()
    if not is_url or scheme == "file":
        return
    if scheme not in _KEY_VARIABLES:
        raise Error(
            f"{scheme[:20]}:// {what}s are not supported. "
            "Use a folder, oss://bucket/prefix or s3://bucket/prefix."
        )
    bucket, *folders = rest.split("/")
    if ":" in bucket or re.search(r"[@?#]", rest):
        raise Error(
            f"A {what}'s URL takes no keys, host or options. Write {scheme}://bucket/prefix, "
            f"and set {_KEY_VARIABLES[scheme]}."
        )
    if not _BUCKET.fullmatch(bucket):
        raise Error(
            f"The {what}'s URL has no valid bucket. Write {scheme}://bucket/prefix, where the "
            "bucket's name has 3 or more letters, digits, dots or hyphens."
        )
    if {".", ".."} & set(folders) or not rest.isprintable():
        raise Error(f"The prefix in the {what}'s URL cannot have . or .. or control characters.")


def store_variables() -> dict[str, str]:
    """Returns the environment variables that say how to reach a store. They hold secrets."""
    return {
        name: value for name, value in os.environ.items() if name.startswith(_VARIABLE_PREFIXES)
    }
