"""Finds the tables and files that a DuckDB statement reads, by a quick scan of its tokens."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

# Matches a comment, or else a token: a string of any form, a dotted name, or one other character.
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|(?P<token>\$(\w*)\$.*?\$\2\$|[eE]'(?:[^'\\]|\\.|'')*+'"""
    r"""|'(?:[^']++|'')*+'|(?:"(?:[^"]++|"")*+"|\w+)(?:\.(?:"(?:[^"]++|"")*+"|\w+))*|\S)""",
    re.DOTALL,
)
# A table may follow these words.
_BEFORE_TABLE = {"FROM", "JOIN", "DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", "USING"}
_FIRST_BEFORE_TABLE = {"TABLE", "DESC", "SHOW"}  # A table follows these only as the first word.
# A statement without any of those words names no table.
_ANY_TABLE = re.compile(rf"\b({'|'.join(_BEFORE_TABLE | _FIRST_BEFORE_TABLE)})\b", re.IGNORECASE)
# These words end a FROM clause.
_AFTER_TABLES = {
    "SELECT", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "QUALIFY", "WINDOW", "UNION",
    "EXCEPT", "INTERSECT", "RETURNING", "VALUES", ";",
}  # fmt: skip
# After a table, these are not its alias. The empty text stands for the end.
_NOT_AN_ALIAS = _AFTER_TABLES | {
    "", ",", ")", "JOIN", "ON", "USING", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL",
    "ASOF", "POSITIONAL", "SEMI", "ANTI", "TABLESAMPLE",
}  # fmt: skip
# The endings of the files that sqlrec reads, and of those that it leaves to DuckDB
_FILE = re.compile(r"\.((csv|tsv|json|jsonl|ndjson)(\.gz)?|xlsx|xlsm)$|[*?].*\.parquet$", re.I)
_DUCKDBS_OWN = re.compile(r"\.(parquet|duckdb|d?db|sqlite3?|avro|arrows?|vortex)$", re.I)


class Reference(NamedTuple):
    """A name that stands where a statement expects a table."""

    name: str  # Without its quotes
    start: int  # The offsets of its token in the statement
    end: int
    is_quoted: bool  # Whether the whole name is in one pair of quotes
    has_alias: bool
    is_string: bool  # Whether those are single quotes

    @property
    def is_file(self) -> bool:
        """Whether this may be a local file for sqlrec to read.

        That is a name that `_FILE` matches, or any other string without one of DuckDB's own endings.
        """
        is_ours = self.is_string and not _DUCKDBS_OWN.search(self.name)
        return (is_ours or bool(_FILE.search(self.name))) and "://" not in self.name


def find_references(sql: str) -> list[Reference]:
    """Returns the names of tables and files in a statement, in order. Table functions are left out."""
    if not _ANY_TABLE.search(sql):
        return []
    tokens = [match for match in _TOKEN.finditer(sql) if match["token"]]
    words = [token[0].upper() for token in tokens] + [""]
    references = []
    in_from = [False]  # For each level of open brackets: whether it is inside a FROM clause
    expects_table = False  # Whether the next token stands where a table may
    for index, token in enumerate(tokens):
        word = words[index]
        was_expected = expects_table
        expects_table = False
        if word in ("(", "["):
            in_from.append(was_expected)
            expects_table = was_expected
        elif word in (")", "]"):
            in_from = in_from[:-1] or [False]
        elif word in _BEFORE_TABLE or (index == 0 and word in _FIRST_BEFORE_TABLE):
            is_comparison = words[index - 1] == "DISTINCT" and words[index - 2] in ("IS", "NOT")
            # The file of COPY t FROM 'x.csv' is for DuckDB's own reader.
            is_copy = words[0] == "COPY" and len(in_from) == 1
            if not is_comparison and not is_copy:
                expects_table = True
                in_from[-1] = True
        elif word in _AFTER_TABLES:
            in_from[-1] = False
        elif word in (",", ":"):
            # A table follows a comma, or the colon of DuckDB's `alias: table`, but not a :: cast.
            expects_table = in_from[-1] and words[index - 1] != ":" and words[index + 1] != ":"
        elif was_expected and words[index + 1] not in ("(", ":"):
            text = token[0]
            quote = text[0]
            is_quoted = quote in "'\"" and quote not in text[1:-1].replace(quote * 2, "")
            name = text[1:-1].replace(quote * 2, quote) if is_quoted else text.replace('"', "")
            has_alias = words[index + 1] not in _NOT_AN_ALIAS or words[index - 1] == ":"
            references.append(Reference(name, *token.span(), is_quoted, has_alias, quote == "'"))
    return references


def matching_files(name: str) -> list[Path]:
    """Returns the files that a path, a folder or a pattern names, sorted."""
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if path.is_file():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = _files_in_folder(path) if path.is_dir() else filter(Path.is_file, matches)
    return sorted(file for file in files if file.name != "_SUCCESS")


def _files_in_folder(folder: Path) -> list[Path]:
    """Returns a folder's files as Spark and Hive read them: without names that start with _ or a dot."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if not re.search(r"(^|/)[_.]", str(path.relative_to(folder)))]
