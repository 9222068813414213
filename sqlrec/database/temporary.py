"""Remembers a session's temporary tables, so that none is ever mistaken for a real one.

Temporary tables vanish with a lost connection. After sqlrec has reconnected, such a name could
silently mean a permanent table, so statements that use it are refused.
"""

import re

from sqlrec.language.dialect import tokens_of
from sqlrec.language.tables import tables_named
from sqlrec_runtime.errors import Error

# These two match a statement in the form that `TemporaryTables._words` gives it. They capture the
# name of a new temporary table or view, and the old and the new name of a renamed table.
_CREATED = re.compile(
    r"^CREATE (?:\w+ ){0,3}?TEMP(?:ORARY)? (?:TABLE|VIEW) (?:IF NOT EXISTS )?(?:\S+ \. )?(\S+)"
    r"|^SELECT .* INTO TEMP(?:ORARY)? (?:TABLE )?(\S+)"
)
_RENAMED = re.compile(r"^ALTER TABLE (\S+) RENAME (?:TO|AS) (\S+)")
_SPACE = "\N{OPEN BOX}"  # Stands for a space inside a quoted name


class TemporaryTables:
    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        # Names are held in the form that `_key` gives them.
        self._live: set[str] = set()
        self._lost: set[str] = set()
        self._made_by: dict[str, str] = {}  # The CREATE statement of each view; empty for a table

    def follow(self, sql: str, first_word: str) -> None:
        """Takes note of any temporary table that a finished statement created, renamed or dropped."""
        if first_word not in ("CREATE", "DROP", "ALTER") and not re.search(r"(?i)INTO\s+TEMP", sql):
            return
        words = self._words(sql)
        if name := self._created(words):
            self._live.add(name)
            self._lost.discard(name)
            is_view = " VIEW " in words.partition(" AS ")[0]
            self._made_by[name] = sql if is_view else ""
        elif renamed := _RENAMED.match(words):
            if renamed[1] in self._live:
                self._live ^= set(renamed.groups())  # Removes the old name, and adds the new one
        elif re.match(r"DROP (TEMPORARY )?(TABLE|VIEW)", words):
            self._live -= set(words.split()[2:])

    def set_live(self, names: list[str]) -> None:
        """Records which temporary tables exist now, for a database that can list them."""
        self._live = set(map(_key, names))
        self._lost -= self._live

    def lose(self) -> bool:
        """Marks all temporary tables as lost with the connection. Returns whether there were any."""
        had_tables = bool(self._live)
        self._lost |= self._live
        self._live = set()
        return had_tables

    def holds(self, name: tuple[str, ...]) -> bool:
        """Whether a name without a schema is that of a temporary table or view which exists now."""
        return len(name) == 1 and _key(name[0]) in self._live

    def view(self, name: tuple[str, ...]) -> str:
        """Returns the statement that made the temporary view of this name, or else an empty text."""
        return self._made_by.get(_key(name[0]), "") if self.holds(name) else ""

    def check_sql(self, sql: str) -> None:
        """Refuses a statement that names a lost table, unless it creates that table again."""
        if not self._lost:
            return
        words = self._words(sql)
        names = tables_named(sql, self._dialect)
        if not re.match(r"SELECT|WITH|INSERT|UPDATE|DELETE", words):
            # In any other statement, each word that does not follow a dot may be a table.
            names = {(word,) for word in re.findall(r"(?<!\. )(?<!\S)\S+", words)}
        for name in names:
            if _key(name[-1]) != self._created(words):
                self.check_name(name)

    def check_name(self, name: tuple[str, ...]) -> None:
        """Refuses the name of a lost table."""
        # On MySQL a temporary table hides a real one under its full name too.
        is_hidden = len(name) == 1 or self._dialect == "mysql"
        if is_hidden and _key(name[-1]) in self._lost:
            raise Error(
                f"The temporary table {name[-1].lower()} was lost with the database connection. "
                "Create it again, or start a new session to use a lasting table of that name."
            )

    def _created(self, words: str) -> str | None:
        """Returns the name of the temporary table or view that a statement creates, if any."""
        match = _CREATED.match(words)
        return (match[1] or match[2]) if match else None

    def _words(self, sql: str) -> str:
        """Returns a statement's tokens in capitals, without quotes, and joined by single spaces."""
        tokens = tokens_of(sql, self._dialect)
        return " ".join(
            _key(token.text.strip('"`[]')) if token.is_quoted else token.text.upper()
            for token in tokens
        )


def _key(name: str) -> str:
    """Returns a name as one word in capitals."""
    return name.upper().replace(" ", _SPACE)
