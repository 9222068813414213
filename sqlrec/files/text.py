"""From a file's bytes to plain UTF-8 with line feeds, which is what DuckDB reads."""

import codecs
import re
import zipfile
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO

import charset_normalizer
import fsspec

from sqlrec.files.cells import Bench
from sqlrec.files.options import Unclear, shown
from sqlrec_runtime.errors import Error, listing

_BLOCK = 1 << 22
_FLAGS = "--encoding NAME, such as cp1252, cp1251, gbk or shift_jis"
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def as_text(path: Path, bench: Bench) -> Path:
    """The file itself, if it is that already, or else a copy, which ends at --last-row."""
    encoding = bench.options.encoding
    try:
        try:
            return _recoded(path, encoding or "utf-8", bench)
        except UnicodeDecodeError as error:
            encoding = encoding or _encoding_of(path, error.object, bench)
            return _recoded(path, encoding, bench)
    except UnicodeError as error:
        raise Unclear(f"{path} is not all {encoding}, or is cut short ({error}).", _FLAGS) from None
    except (Error, PermissionError):
        raise
    except Exception as error:  # Each kind of archive has errors of its own.
        raise Error(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        names = [name for name in zipfile.ZipFile(path).namelist() if not re.search("^__|/$", name)]
        if len(names) != 1:
            raise Error(f"{path} holds {listing(names) or 'no file'}. Unpack it, and name one.")
        return zipfile.ZipFile(path).open(names[0])
    file = path.open("rb")
    codec = "gzip" if file.peek(2)[:2] == b"\x1f\x8b" else fsspec.utils.infer_compression(path.name)
    return fsspec.compression.compr[codec](file, mode="rb")


def _recoded(path: Path, encoding: str, bench: Bench) -> Path:
    last, is_utf8 = bench.options.last_row, encoding == "utf-8"
    with _open(path) as file:
        if is_utf8 and b"\0" in (start := file.read(4096)):
            raise UnicodeDecodeError(encoding, start, 0, 1, "a zero byte")
        file.seek(0)
        blocks = codecs.iterdecode(iter(partial(file.read, _BLOCK), b""), encoding)
        is_plain = is_utf8 and type(file) is BufferedReader and not last
        if is_plain and not any("\r" in text or "\ufeff" in text for text in blocks):
            return path
        file.seek(0)
        text = TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding)
        return bench.written(islice(text, last) if last else iter(partial(text.read, _BLOCK), ""))


def _encoding_of(path: Path, block: bytes, bench: Bench) -> str:
    """From the bytes in which UTF-8 failed."""
    odd = [line for line in block.splitlines(True) if not line.isascii()][:500]
    sample, names = (block, _WIDE) if b"\0" in block else (b"".join(odd), ["cp1252"])
    best = charset_normalizer.from_bytes(sample, cp_isolation=names).best()
    if best is None and names is _WIDE:
        raise Error(f"{path} is not text. Save it as CSV, JSON lines, .xlsx or Parquet.")
    if best is not None and names is _WIDE:
        return best.encoding
    example = shown(odd[0].decode("cp1252", "replace").strip())
    if best is None or any("\ufffd" not in line.decode(errors="replace") for line in odd):
        raise Unclear(f"{path} is not all UTF-8, nor does it look like cp1252: {example}.", _FLAGS)
    bench.warn(
        f"{path} is not UTF-8, so it was read as cp1252: {example}. --encoding names another."
    )
    return "cp1252"
