"""Remembers a session's temporary tables, so that none is ever mistaken for a real one.

When a connection is lost they go with it, and a name may then mean a lasting table.
"""

import re

from sqlrec.language.dialect import tokens_of
from sqlrec.language.tables import tables_named
from sqlrec_runtime.errors import Error

_CREATED = re.compile(
    r"^CREATE (?:\w+ ){0,3}?TEMP(?:ORARY)? (?:TABLE|VIEW) (?:IF NOT EXISTS )?(?:\S+ \. )?(\S+)"
    r"|^SELECT .* INTO TEMP(?:ORARY)? (?:TABLE )?(\S+)"
)
_RENAMED = re.compile(r"^ALTER TABLE (\S+) RENAME (?:TO|AS) (\S+)")
_SPACE = "\N{OPEN BOX}"  # Stands for a space inside a quoted name


class TemporaryTables:
    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._live: set[str] = set()
        self._lost: set[str] = set()
        self._made_by: dict[str, str] = {}  # The CREATE statement of each view

    def follow(self, sql: str, first_word: str) -> None:
        """Take note of a statement that has run."""
        if first_word not in ("CREATE", "DROP", "ALTER") and not re.search(r"(?i)INTO\s+TEMP", sql):
            return
        words = self._words(sql)
        if name := self._created(words):
            self._live.add(name)
            self._lost.discard(name)
            self._made_by[name] = sql if " VIEW " in words.partition(" AS ")[0] else ""
        elif (renamed := _RENAMED.match(words)) and renamed[1] in self._live:
            self._live ^= set(renamed.groups())
        elif re.match(r"DROP (TEMPORARY )?(TABLE|VIEW)", words):
            self._live -= set(words.split()[2:])

    def set_live(self, names: list[str]) -> None:
        """For a database that can list them."""
        self._live = set(map(_key, names))
        self._lost -= self._live

    def lose(self) -> bool:
        """The connection has ended. Returns whether it had any temporary tables."""
        lost, self._live = self._live, set()
        self._lost |= lost
        return bool(lost)

    def holds(self, name: tuple[str, ...]) -> bool:
        return len(name) == 1 and _key(name[0]) in self._live

    def view(self, name: tuple[str, ...]) -> str:
        """The statement that made a temporary view of this name, if there is one."""
        return self._made_by.get(_key(name[0]), "") if self.holds(name) else ""

    def check_sql(self, sql: str) -> None:
        """Refuses a statement that names a lost table, unless it creates that again."""
        if not self._lost:
            return
        words = self._words(sql)
        names = tables_named(sql, self._dialect)
        if not re.match(r"SELECT|WITH|INSERT|UPDATE|DELETE", words):
            names = {(word,) for word in re.findall(r"(?<!\. )(?<!\S)\S+", words)}
        for name in names:
            if _key(name[-1]) != self._created(words):
                self.check_name(name)

    def check_name(self, name: tuple[str, ...]) -> None:
        # On MySQL a temporary table hides a real one under its full name too.
        is_hidden = len(name) == 1 or self._dialect == "mysql"
        if is_hidden and _key(name[-1]) in self._lost:
            raise Error(
                f"The temporary table {name[-1].lower()} was lost with the database connection. "
                "Create it again, or start a new session to use a lasting table of that name."
            )

    def _created(self, words: str) -> str | None:
        found = _CREATED.match(words)
        return (found[1] or found[2]) if found else None

    def _words(self, sql: str) -> str:
        tokens = tokens_of(sql, self._dialect)
        return " ".join(
            _key(token.text.strip('"`[]')) if token.is_quoted else token.text.upper()
            for token in tokens
        )


def _key(name: str) -> str:
    return name.upper().replace(" ", _SPACE)
