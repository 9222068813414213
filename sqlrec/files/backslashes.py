"""Reads delimited text files that escape with backslashes, as Spark, MySQL and PHP write them.

Such text is rewritten with the doubled quotes of standard CSV, before DuckDB parses it.
"""

import mmap
import re
from pathlib import Path


def escapes_quotes(text: Path, separator: str) -> bool:
    r"""Whether the file escapes quotes with a backslash.

    It does if more of the file has well-formed quotes when \" is a quote than when it is not.
    So "Monitor 27\", black" is one cell, and "C:\data\" ends with a backslash.
    """
    if not text.stat().st_size:
        return False
    sep = re.escape(separator)
    opening = rf'(?:^|(?<=[{sep} ]))"'
    closing = rf'" *+(?={sep}|$)'
    # Each of these matches the text for as long as its quotes are well-formed: the first if inner
    # quotes are doubled, and the second if they may be escaped.
    if_doubled = rf'(?:[^"]++|{opening}(?:[^"]++|"")*+{closing})*+'
    if_escaped = rf'(?:[^"\\]++|\\.|{opening}(?:[^"\\]++|\\.|"")*+{closing})*+'
    with (
        text.open("rb") as file,
        mmap.mmap(file.fileno(), length=0, access=mmap.ACCESS_READ) as content,
    ):
        if content.find(b'\\"') < 0:
            return False
        return _readable_length(if_escaped, content) > _readable_length(if_doubled, content)


def _readable_length(pattern: str, content: mmap.mmap) -> int:
    """Returns how many bytes at the start of the file match the pattern."""
    readable = re.match(pattern.encode(), content, re.DOTALL | re.MULTILINE)
    return readable.end() if readable else 0


def without_escapes(text: str, separator: str) -> str:
    """Returns the text as standard CSV.

    Each cell that has a backslash is unescaped and put in quotes, with inner quotes doubled.
    """
    sep = re.escape(separator)
    quoted = rf' *"(?P<quoted>(?:[^"\\]++|\\.|"")*+)" *?(?={sep}|$)'
    bare = rf"(?P<bare>(?:[^{sep}\n\\]++|\\.)++)"
    # Other backslashes stay: \N is NULL, and \d may be a part of a path.
    escape = re.compile(rf'\\(["\\\n{sep}])|"(")')

    def plain(cell: re.Match[str]) -> str:
        if "\\" not in cell[0]:
            return cell[0]
        inside = cell["bare"] or cell["quoted"]
        value = escape.sub(lambda match: match[1] or match[2], inside)
        return '"' + value.replace('"', '""') + '"'

    return re.sub(f"{quoted}|{bare}", plain, text, flags=re.DOTALL | re.MULTILINE)
