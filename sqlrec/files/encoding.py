"""From a file's bytes to its lines."""

import codecs
import gzip
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlrec.files.options import Unclear, shown
from sqlrec_runtime.errors import Error

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or name it .xlsx",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    b"PAR1\x15": "a Parquet file. Name it .parquet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use read_csv(…)",
}
_CHUNK_BYTES = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")
_FLAGS = "--encoding NAME, such as cp1252, cp1251, gbk or shift_jis"


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if is_gzip(path) else path.open("rb")


def declared_encoding(path: Path) -> str | None:
    """What the first bytes give away. None leaves UTF-8 and the legacy encodings."""
    with open_bytes(path) as file:
        head = file.read(4096)
    for mark, advice in _NOT_TEXT.items():
        if head.startswith(mark):
            raise Error(f"{path} is not text but {advice}.")
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def find_encoding(path: Path, warn: Callable[[str], None]) -> str:
    if declared := declared_encoding(path):
        return declared
    if _is_utf8(path):
        return "utf-8"
    first = ""
    single = in_runs = 0
    with io.TextIOWrapper(open_bytes(path), "utf-8", "surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if line.isascii():
                continue
            raw = line.strip().encode("utf-8", "surrogateescape")
            if not _UNDECODED.search(line):
                in_runs += len(raw)  # A line of good UTF-8 would be garbled.
                continue
            first = first or f"line {number}: {shown(raw.decode('cp1252', 'replace'))}"
            for run in re.findall(rb"[\x80-\xff]+", raw):
                # Western words have an accent here and there; other scripts are all high bytes.
                single, in_runs = (single + 1, in_runs) if len(run) < 3 else (single, in_runs + 9)
    if in_runs > single:
        raise Unclear(f"{path} is not all UTF-8, nor does it look like cp1252 ({first}).", _FLAGS)
    warn(f"{path} is not UTF-8, so it was read as cp1252 ({first}). --encoding names another.")
    return "cp1252"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Any line end comes back as a line feed."""
    with io.TextIOWrapper(open_bytes(path), encoding, "surrogateescape") as file:
        try:
            for number, line in enumerate(file, 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise Unclear(
                        f"{path}, line {number}: {shown(line)} is not {encoding}.", _FLAGS
                    )
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise Unclear(f"{path} is not {encoding}, or is cut short: {error}.", _FLAGS) from None


def _is_utf8(path: Path) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        with open_bytes(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True
