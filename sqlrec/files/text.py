"""Unpacks and decodes a user's file into plain UTF-8 with line feeds, which is what DuckDB reads."""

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

_BLOCK = 4 * 2**20  # How many bytes, or characters of decoded text, are read at a time
_ENCODING_HINT = "--encoding NAME, such as cp1252, cp1251, gbk or shift_jis"
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]  # These encodings have many NUL bytes.
_SAMPLE_LINES = 500  # How many non-ASCII lines are tested for cp1252
_GZIP_START = b"\x1f\x8b"  # The first bytes of a gzip file


def as_text(path: Path, reading: Reading) -> Path:
    """Writes a UTF-8 copy of the file into the scratch folder, and returns the copy's path.

    The copy ends at --last-row, and has no NUL. Raises if the file cannot be unpacked or decoded.
    """
    encoding = reading.options.encoding
    last_row = reading.options.last_row
    try:
        encoding = encoding or _encoding_of(path, reading)
        with TextIOWrapper(_open(path), encoding) as text:
            pieces = islice(text, last_row) if last_row else iter(partial(text.read, _BLOCK), "")
            return reading.write_file(
                piece.removeprefix("\ufeff").replace("\0", "") for piece in pieces
            )
    except UnicodeError as error:
        raise Unclear(
            f"{path} is not all {encoding}, or is cut short ({error}).", _ENCODING_HINT
        ) from None
    except (Error, PermissionError):
        raise
    except Exception as error:  # Each kind of archive has errors of its own.
        raise Error(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def _open(path: Path) -> IO[bytes]:
    """Opens a file's bytes, through any compression. A zip archive must hold exactly one file."""
    if path.suffix.lower() == ".zip":
        # Leave out folders, whose names end in /, and extras such as macOS's __MACOSX.
        names = [name for name in zipfile.ZipFile(path).namelist() if not re.search("^__|/$", name)]
        if len(names) != 1:
            raise Error(f"{path} holds {listing(names) or 'no file'}. Unpack it, and name one.")
        return zipfile.ZipFile(path).open(names[0])
    file = path.open("rb")
    is_gzip = file.peek(len(_GZIP_START)).startswith(_GZIP_START)
    codec = "gzip" if is_gzip else fsspec.utils.infer_compression(path.name)
    return fsspec.compression.compr[codec](file, mode="rb")


def _encoding_of(path: Path, reading: Reading) -> str:
    """Returns the file's encoding: UTF-8, UTF-16, UTF-32 or cp1252. Any other needs --encoding.

    Valid UTF-8 is accepted without asking the detector, which can go wrong on digits and codes.
    """
    block = _first_block_that_is_not_utf8(path)
    if block is None:
        return "utf-8"
    if b"\0" not in block:
        _require_cp1252(path, block, reading)
        return "cp1252"
    best = charset_normalizer.from_bytes(block, cp_isolation=_WIDE).best()
    if best is None:
        raise Error(f"{path} is not text. Save it as CSV, JSON lines, .xlsx or Parquet.")
    return best.encoding


def _first_block_that_is_not_utf8(path: Path) -> bytes | None:
    with _open(path) as file:
        # A block ends with a line, so that no character is cut in two.
        while block := file.read(_BLOCK) + file.readline():
            # Valid UTF-8 in which over an eighth of the bytes are NULs is probably UTF-16 or
            # UTF-32.
            has_many_nuls = block.strip(b"\0").count(b"\0") > len(block) / 8
            if has_many_nuls or len(block.decode(errors="ignore").encode()) < len(block):
                return block
    return None


def _require_cp1252(path: Path, block: bytes, reading: Reading) -> None:
    """Warns that the file is read as cp1252, or raises if the block does not look like that."""
    lines = [line for line in block.splitlines(keepends=True) if not line.isascii()][:_SAMPLE_LINES]
    sample = b"".join(lines)
    best = charset_normalizer.from_bytes(sample, cp_isolation=["cp1252"]).best()
    # The detector takes £ and ° for noise. But other scripts would have runs of high bytes.
    is_western = best or median(map(len, re.findall(rb"[\x80-\xff]+", sample))) < 2
    has_utf8_lines = any("\ufffd" not in line.decode(errors="replace") for line in lines)
    example = shown(lines[0].decode("cp1252", "replace").strip())
    if not is_western or has_utf8_lines:
        raise Unclear(
            f"{path} is not all UTF-8, nor does it look like cp1252: {example}.", _ENCODING_HINT
        )
    reading.warn(f"{path} is not UTF-8, so it was read as cp1252: {example}. --encoding overrules.")
