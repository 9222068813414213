"""Finds the tables and files that a statement reads."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|(?P<token>\$(\w*)\$.*?\$\2\$|[eE]'(?:[^'\\]|\\.|'')*+'"""
    r"""|'(?:[^']++|'')*+'|(?:"(?:[^"]++|"")*+"|\w+)(?:\.(?:"(?:[^"]++|"")*+"|\w+))*|\S)""",
    re.DOTALL,
)
_BEFORE_TABLE = {"FROM", "JOIN", "DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", "USING"}
_FIRST_BEFORE_TABLE = {"TABLE", "DESC", "SHOW"}
_ANY_TABLE = re.compile(rf"\b({'|'.join(_BEFORE_TABLE | _FIRST_BEFORE_TABLE)})\b", re.IGNORECASE)
_AFTER_TABLES = {
    "SELECT", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "QUALIFY", "WINDOW", "UNION",
    "EXCEPT", "INTERSECT", "RETURNING", "VALUES", ";",
}  # fmt: skip
_NOT_AN_ALIAS = _AFTER_TABLES | {
    "", ",", ")", "JOIN", "ON", "USING", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL",
    "ASOF", "POSITIONAL", "SEMI", "ANTI", "TABLESAMPLE",
}  # fmt: skip
_FILE = re.compile(r"\.((csv|tsv|json|jsonl|ndjson)(\.gz)?|xlsx|xlsm)$|[*?].*\.parquet$", re.I)
_DUCKDBS_OWN = re.compile(r"\.(parquet|duckdb|d?db|sqlite3?|avro|arrows?|vortex)$", re.I)


class Reference(NamedTuple):
    name: str
    start: int
    end: int
    is_quoted: bool
    has_alias: bool
    is_string: bool

    @property
    def is_file(self) -> bool:
        """Any name in single quotes may be one, and another if its ending says so."""
        is_ours = self.is_string and not _DUCKDBS_OWN.search(self.name)
        return (is_ours or bool(_FILE.search(self.name))) and "://" not in self.name


def find_references(sql: str) -> list[Reference]:
    if not _ANY_TABLE.search(sql):
        return []
    tokens = [match for match in _TOKEN.finditer(sql) if match["token"]]
    words = [token[0].upper() for token in tokens] + [""]
    found = []
    in_from = [False]
    expected = False
    for index, token in enumerate(tokens):
        word = words[index]
        was_expected = expected
        expected = False
        if word in ("(", "["):
            in_from.append(was_expected)
            expected = was_expected
        elif word in (")", "]"):
            in_from = in_from[:-1] or [False]
        elif word in _BEFORE_TABLE or (index == 0 and word in _FIRST_BEFORE_TABLE):
            is_comparison = words[index - 1] == "DISTINCT" and words[index - 2] in ("IS", "NOT")
            is_copy = words[0] == "COPY" and len(in_from) == 1
            if not is_comparison and not is_copy:
                expected = in_from[-1] = True
        elif word in _AFTER_TABLES:
            in_from[-1] = False
        elif word in (",", ":"):
            expected = in_from[-1] and words[index - 1] != ":" and words[index + 1] != ":"
        elif was_expected and words[index + 1] not in ("(", ":"):
            text = token[0]
            quote = token[0][0]
            is_quoted = quote in "'\"" and quote not in text[1:-1].replace(quote * 2, "")
            name = text[1:-1].replace(quote * 2, quote) if is_quoted else text.replace('"', "")
            has_alias = words[index + 1] not in _NOT_AN_ALIAS or words[index - 1] == ":"
            found.append(Reference(name, *token.span(), is_quoted, has_alias, quote == "'"))
    return found


def matching_files(name: str) -> list[Path]:
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if path.is_file():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = _inside(path) if path.is_dir() else filter(Path.is_file, matches)
    return sorted(file for file in files if file.name != "_SUCCESS")


def _inside(folder: Path) -> list[Path]:
    """As Spark and Hive read one: without what starts with _ or a dot."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [each for each in files if not re.search(r"(^|/)[_.]", str(each.relative_to(folder)))]
