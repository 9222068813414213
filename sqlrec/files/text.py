"""From a file's bytes to plain UTF-8 with line feeds, which is what DuckDB reads."""

import re
import zipfile
from functools import partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from statistics import median
from typing import IO

import charset_normalizer
import fsspec

from sqlrec.files.cells import Reading
from sqlrec.files.options import Unclear, shown
from sqlrec_runtime.errors import Error, listing

_BLOCK = 1 << 22
_FLAGS = "--encoding NAME, such as cp1252, cp1251, gbk or shift_jis"
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def as_text(path: Path, reading: Reading) -> Path:
    """A copy in the work folder, which ends at --last-row and holds no NUL."""
    encoding = reading.options.encoding
    last = reading.options.last_row
    try:
        encoding = encoding or _encoding_of(path, reading)
        with TextIOWrapper(_open(path), encoding) as text:
            pieces = islice(text, last) if last else iter(partial(text.read, _BLOCK), "")
            return reading.written(each.removeprefix("\ufeff").replace("\0", "") for each in pieces)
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


def _encoding_of(path: Path, reading: Reading) -> str:
    """Valid UTF-8 is not put to a guess, which can go wrong on rows of digits and codes."""
    with _open(path) as file:
        while block := file.read(_BLOCK) + file.readline():
            is_wide = block.strip(b"\0").count(b"\0") > len(block) / 8
            if is_wide or len(block.decode(errors="ignore").encode()) < len(block):
                break
        else:
            return "utf-8"
    odd = [line for line in block.splitlines(True) if not line.isascii()][:500]
    sample, names = (block, _WIDE) if b"\0" in block else (b"".join(odd), ["cp1252"])
    best = charset_normalizer.from_bytes(sample, cp_isolation=names).best()
    if names is _WIDE:
        if best is None:
            raise Error(f"{path} is not text. Save it as CSV, JSON lines, .xlsx or Parquet.")
        return best.encoding
    # The detector takes £ and ° for noise. But other scripts would have runs of high bytes.
    is_western = best or median(map(len, re.findall(rb"[\x80-\xff]+", sample))) < 2
    example = shown(odd[0].decode("cp1252", "replace").strip())
    if not is_western or any("\ufffd" not in line.decode(errors="replace") for line in odd):
        raise Unclear(f"{path} is not all UTF-8, nor does it look like cp1252: {example}.", _FLAGS)
    reading.warn(f"{path} is not UTF-8, so it was read as cp1252: {example}. --encoding overrules.")
    return "cp1252"
