"""Reads a script from a file or a pipe, in UTF-8 or, with a byte order mark, UTF-16."""

import codecs
import sys

from sqlrec.language.limits import MAX_SCRIPT_CHARACTERS
from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path

_MAX_BYTES = 4 * MAX_SCRIPT_CHARACTERS  # A character takes at most 4 bytes.


def read_script(file: str) -> str:
    """Returns the text of a file, or of standard input if `file` is `-`.

    Raises an Error if the text is unreadable, too long, or in neither encoding.
    """
    name = "The input" if file == "-" else file
    try:
        if file == "-":
            data = sys.stdin.buffer.read(_MAX_BYTES + 1)
        else:
            with full_path(file).open("rb") as stream:
                data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Error(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise Error(f"{name} is longer than the limit of {MAX_SCRIPT_CHARACTERS:,} characters.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
