"""What a resumed script has lost with its database session, and what can be brought back."""

import re
from dataclasses import dataclass, field

from sqlrec.language import syntax
from sqlrec.language.dialect import sql_tokens
from sqlrec.language.tables import queries_of, tables_named
from sqlrec_runtime.errors import Error

_SETTING = re.compile(r"(SET|RESET|USE|ATTACH|DETACH|LOAD|PRAGMA|PREPARE|DEALLOCATE)\b")
_CREATE = re.compile(
    r"CREATE (?:OR REPLACE )?(?P<temp>(?:LOCAL )?TEMP(?:ORARY)? )?"
    r"(?P<kind>TABLE|VIEW|MACRO|FUNCTION|SECRET|SCHEMA|TYPE) (?:IF NOT EXISTS )?"
    r"(?:[^\0]+? \. )?(?P<name>\"[^\"]*\"|`[^`]*`|\S+)?"
)
_BEGIN = re.compile(r"BEGIN|START TRANSACTION")
_END = re.compile(r"(COMMIT|END|ABORT|ROLLBACK)\b(?! TO\b)")


@dataclass
class Recovery:
    """`first` is the index to go on from: a transaction that was cut short starts again."""

    dialect: str
    first: int = 0
    replayed: list[syntax.Sql] = field(default_factory=list)  # Settings and views, to run again
    lost: dict[str, str] = field(default_factory=dict)  # Each name, and the table behind it

    @classmethod
    def plan(cls, done: list[syntax.Statement], dialect: str, in_memory: bool) -> "Recovery":
        recovery = cls(dialect, len(done))
        for index, statement in enumerate(done):
            if _BEGIN.match(recovery._opening(statement)):
                recovery.first = index
            elif _END.match(recovery._opening(statement)):
                recovery.first = len(done)
        for statement in done[: recovery.first]:
            recovery._account_for(statement, in_memory)
        return recovery

    def require_tables(self, statement: syntax.Statement) -> None:
        """Refuses to read a lost table, since a lasting one of that name might answer instead."""
        if not self.lost:
            return
        opening = self._opening(statement)
        if opening.startswith("DROP "):
            return
        made = _CREATE.match(opening)
        target = _name(made) if made else ""
        read = self._names_in(statement) - {target}
        if made:  # A table may be made anew from its own rows.
            read |= self._names_in_sql(self._after_as(statement.source.text))
        for name in read & self.lost.keys():
            raise Error(
                f"The statement at line {statement.source.line} needs the temporary table "
                f"{self.lost[name]}, which ended with the job's process and cannot be restored. "
                "Submit the rest of the script with the statements that make that table."
            )
        self.lost.pop(target, None)

    def skips_drop(self, statement: syntax.Statement) -> bool:
        """Whether it only drops lost tables, and so need not run. They then count as dropped."""
        names = self._names_in(statement) if self._opening(statement).startswith("DROP ") else set()
        if not names or not names <= self.lost.keys():
            return False
        for name in names:
            del self.lost[name]
        return True

    def _account_for(self, statement: syntax.Statement, in_memory: bool) -> None:
        opening = self._opening(statement)
        made = _CREATE.match(opening)
        if not isinstance(statement, syntax.Sql):
            table = getattr(statement, "table", None) or getattr(statement, "into", None)
            for each in getattr(statement, "tables", [table]):
                if in_memory and isinstance(each, syntax.Path):
                    self.lost[each.parts[-1].lower()] = each.parts[-1]
        elif _SETTING.match(opening) or (made and made["kind"] == "SECRET"):
            self.replayed.append(statement)
        elif made and (made["temp"] or in_memory):
            name = _name(made)
            if made["kind"] == "TABLE":
                self.lost[name] = name
            elif needed := self._names_in(statement) & self.lost.keys():
                self.lost[name] = self.lost[min(needed)]
            else:
                self.replayed.append(statement)
        elif opening.startswith("DROP ") and not self.skips_drop(statement):
            dropped = self._names_in(statement)
            views = ((each, _CREATE.match(self._opening(each))) for each in self.replayed)
            self.replayed = [each for each, view in views if not view or _name(view) not in dropped]

    def _names_in(self, statement: syntax.Statement) -> set[str]:
        return set().union(*map(self._names_in_sql, queries_of(statement)))

    def _names_in_sql(self, sql: str) -> set[str]:
        return {name[-1].lower() for name in tables_named(sql, self.dialect)}

    def _after_as(self, create: str) -> str:
        tokens, _ = sql_tokens(create, 0, len(create), self.dialect)
        return next((create[each.span.end :] for each in tokens if each.text.upper() == "AS"), "")

    def _opening(self, statement: syntax.Statement) -> str:
        """The first words of plain SQL, in capitals and without comments."""
        if not isinstance(statement, syntax.Sql):
            return ""
        text = statement.query.text
        tokens, _ = sql_tokens(text, 0, min(len(text), 2000), self.dialect)
        words = [token.text.upper() for token in tokens[:16]]
        end = next((i for i, word in enumerate(words) if word in ("AS", "(")), len(words))
        return " ".join(words[:end]) + " "


def _name(made: re.Match[str]) -> str:
    return (made["name"] or "").strip('"`').lower()
