"""Works out how to resume a job's script in a new database session.

The earlier session's settings, views and variables are restored by running their statements again.
Its temporary tables are *lost*, and a variable is *stale* if the table that it was read from has
changed since. A later statement that needs either is refused. This module also tells which
statements must not run twice.

Statements are classified by their *opening*: their first words, in capitals.
"""

import re
from dataclasses import dataclass, field

from sqlrec.compiler.options import option_values
from sqlrec.language import syntax
from sqlrec.language.dialect import sql_tokens, tokens_of
from sqlrec.language.tables import queries_of, tables_named
from sqlrec_runtime.errors import Error

# These patterns match a statement's opening, which has a space after each token.
# A statement that sets up the session. LOAD DATA and LOAD XML add rows, and any other LOAD takes an
# extension.
_SETTING = re.compile(
    r"(SET|RESET|USE|ATTACH|DETACH|LOAD(?! DATA | XML )|PRAGMA|PREPARE|DEALLOCATE)\b"
)
_VARIABLE = re.compile(r"SET (?:VARIABLE|@) (?P<name>\w+)")  # Sets a variable
# Captures what is created, whether it is temporary, and its name without any schema
_CREATE = re.compile(
    r"CREATE (?:OR REPLACE )?(?P<temp>(?:LOCAL )?TEMP(?:ORARY)? )?"
    r"(?P<kind>TABLE|VIEW|MACRO|FUNCTION|SECRET|SCHEMA|TYPE) (?:IF NOT EXISTS )?"
    r"(?:[^\0]+? \. )?(?P<name>\"[^\"]*\"|`[^`]*`|\S+)?"
)
_BEGIN = re.compile(r"BEGIN|START TRANSACTION")
_END = re.compile(r"(COMMIT|END|ABORT|ROLLBACK)\b(?! TO\b)")  # Ends a transaction
# May change rows, and change them further if it runs twice
_CHANGE = re.compile(
    r"(INSERT|UPDATE|DELETE|MERGE|REPLACE|LOAD DATA|LOAD XML|CALL|EXEC|EXECUTE|DO)\b"
)
_REDEFINITION = re.compile(r"(DROP|TRUNCATE|ALTER|RENAME)\b")  # Removes or alters a table
# These show a change inside a WITH, FROM or COPY statement.
_CHANGE_WORDS = {"INSERT", "UPDATE", "DELETE", "MERGE"}

# How much of a statement is read for its opening
_OPENING_CHARACTERS = 2000
_OPENING_WORDS = 16


@dataclass
class Recovery:
    """The plan for resuming a script, which is kept current as further statements run."""

    dialect: str
    first: int = 0  # The index to go on from. A transaction that was cut short starts again.
    replayed: list[syntax.Sql] = field(default_factory=list)  # Settings and views, to run again
    # Each lost table or view, with the temporary table that is the cause
    lost: dict[str, str] = field(default_factory=dict)
    # Each variable that a query set, and a table of that query which has changed since
    stale: dict[str, str] = field(default_factory=dict)

    @classmethod
    def plan(cls, done: list[syntax.Statement], dialect: str, in_memory: bool) -> "Recovery":
        """Plans from the statements that are `done`.

        An `in_memory` database has lost all tables.
        """
        recovery = cls(dialect, len(done))
        for index, statement in enumerate(done):
            if _BEGIN.match(recovery._opening(statement)):
                recovery.first = index
            elif _END.match(recovery._opening(statement)):
                recovery.first = len(done)
        for statement in done[: recovery.first]:
            recovery._account_for(statement, in_memory)
        recovery._find_stale_variables(done[: recovery.first])
        return recovery

    def require_variables(self, statement: syntax.Statement) -> None:
        """Refuses to read a variable whose query would give it another value today.

        A variable that the statement sets anew is no longer stale.
        """
        if not self.stale:
            return
        texts = [text for source in (statement, *self.replayed) for text in queries_of(source)]
        for name, table in self.stale.items():
            use = rf"getvariable\(\s*'{name}'|(?<!SET )@{name}\b"
            if any(re.search(use, text, re.IGNORECASE) for text in texts):
                raise Error(
                    f"The statement at line {statement.source.line} needs the variable {name}, which "
                    f"ended with the job's process. It was read from {table}, which has changed since. "
                    "Submit the rest of the script with that variable's value."
                )
        self.stale.pop(self._variable_of(statement), None)

    def require_tables(self, statement: syntax.Statement) -> None:
        """Refuses to read a lost table, since a permanent one of that name might answer instead.

        A table that the statement creates anew is no longer lost.
        """
        if not self.lost:
            return
        opening = self._opening(statement)
        if opening.startswith("DROP "):
            return
        create = _CREATE.match(opening)
        target = _name(create) if create else ""
        read = self._names_in(statement) - {target}
        if create:  # A table may be made anew from its own rows.
            read |= self._names_in_sql(self._after_as(statement.source.text))
        for name in read & self.lost.keys():
            raise Error(
                f"The statement at line {statement.source.line} needs the temporary table "
                f"{self.lost[name]}, which ended with the job's process and cannot be restored. "
                "Submit the rest of the script with the statements that make that table."
            )
        self.lost.pop(target, None)

    def skips_drop(self, statement: syntax.Statement) -> bool:
        """Whether the statement only drops lost tables, and so need not run.

        If so, those tables are also taken out of `lost`.
        """
        names = self._names_in(statement) if self._opening(statement).startswith("DROP ") else set()
        if not names or not names <= self.lost.keys():
            return False
        for name in names:
            del self.lost[name]
        return True

    def unrepeatable(self, statements: list[syntax.Statement]) -> set[int]:
        """Returns the numbers, from 1, of the statements that would change rows twice if run twice.

        Of a transaction only the COMMIT counts, since nothing before it survives a kill.
        """
        numbers = set()
        in_transaction = False
        has_changes = False
        for number, statement in enumerate(statements, 1):
            opening = self._opening(statement)
            if _BEGIN.match(opening):
                in_transaction = True
                has_changes = False
            elif end := _END.match(opening):
                if in_transaction and has_changes and end[1] in ("COMMIT", "END"):
                    numbers.add(number)
                in_transaction = False
            elif self._is_unsafe_to_repeat(statement, opening):
                has_changes = True
                if not in_transaction:
                    numbers.add(number)
        return numbers

    def _is_unsafe_to_repeat(self, statement: syntax.Statement, opening: str) -> bool:
        """Whether a second run would add to the effect of the first."""
        if not isinstance(statement, syntax.Sql):
            options = option_values(statement.source, getattr(statement, "options", ()))
            modes = (options.get(name) for name in ("predict.mode", "evaluate.mode"))
            return any(str(mode).lower() == "append" for mode in modes)
        text = statement.query.text
        if create := _CREATE.match(opening):  # A table may be made anew from its own rows.
            is_lasting_table = create["kind"] == "TABLE" and not create["temp"]
            return is_lasting_table and _name(create) in self._names_in_sql(self._after_as(text))
        if opening.startswith(("WITH ", "FROM ", "COPY ")):
            words = {token.text.upper() for token in tokens_of(text, self.dialect)}
            loads_a_file = opening.startswith("COPY ") and "TO" not in words
            return loads_a_file or bool(words & _CHANGE_WORDS)
        return bool(_CHANGE.match(opening))

    def _account_for(self, statement: syntax.Statement, in_memory: bool) -> None:
        """Notes a statement that is done: as one to run again, or as the maker of a lost table."""
        opening = self._opening(statement)
        create = _CREATE.match(opening)
        if not isinstance(statement, syntax.Sql):
            if in_memory:
                for table in _result_tables(statement):
                    self.lost[table.parts[-1].lower()] = table.parts[-1]
        elif _SETTING.match(opening) or (create and create["kind"] == "SECRET"):
            self.replayed.append(statement)
        elif create and (create["temp"] or in_memory):
            name = _name(create)
            if create["kind"] == "TABLE":
                self.lost[name] = name
            elif needed := self._names_in(statement) & self.lost.keys():
                self.lost[name] = self.lost[min(needed)]
            else:
                self.replayed.append(statement)
        elif opening.startswith("DROP ") and not self.skips_drop(statement):
            dropped = self._names_in(statement)
            remaining = []
            for replayed in self.replayed:
                view = _CREATE.match(self._opening(replayed))
                if not view or _name(view) not in dropped:
                    remaining.append(replayed)
            self.replayed = remaining

    def _find_stale_variables(self, done: list[syntax.Statement]) -> None:
        """Fills in `stale`, and keeps the SET statements of those variables from running again."""
        sources: dict[str, set[str]] = {}
        for statement in done:
            if name := self._variable_of(statement):
                sources[name] = self._names_in(statement)
                self.stale.pop(name, None)
            if not any(sources.values()):
                continue
            changed = self._tables_changed_by(statement) | self.lost.keys()
            for variable, tables in sources.items():
                if tables & changed:
                    self.stale[variable] = min(tables & changed)
        self.replayed = [
            replayed for replayed in self.replayed if self._variable_of(replayed) not in self.stale
        ]

    def _variable_of(self, statement: syntax.Statement) -> str:
        """Returns the name of the variable that the statement sets, or ''."""
        setting = _VARIABLE.match(self._opening(statement))
        return setting["name"].lower() if setting else ""

    def _tables_changed_by(self, statement: syntax.Statement) -> set[str]:
        """Returns the tables that may change.

        For an INSERT or the like, that includes those read.
        """
        if not isinstance(statement, syntax.Sql):
            return {table.parts[-1].lower() for table in _result_tables(statement)}
        opening = self._opening(statement)
        if create := _CREATE.match(opening):
            return {_name(create)}
        if _REDEFINITION.match(opening) or self._is_unsafe_to_repeat(statement, opening):
            return self._names_in(statement)
        return set()

    def _names_in(self, statement: syntax.Statement) -> set[str]:
        return set().union(*map(self._names_in_sql, queries_of(statement)))

    def _names_in_sql(self, sql: str) -> set[str]:
        return {name[-1].lower() for name in tables_named(sql, self.dialect)}

    def _after_as(self, create: str) -> str:
        """Returns the query of a CREATE … AS statement, or ''."""
        tokens, _ = sql_tokens(create, 0, len(create), self.dialect)
        return next(
            (create[token.span.end :] for token in tokens if token.text.upper() == "AS"), ""
        )

    def _opening(self, statement: syntax.Statement) -> str:
        """Returns the first words of plain SQL, in capitals and without comments.

        They end before any AS or opening bracket. Any statement but plain SQL gives ''.
        """
        if not isinstance(statement, syntax.Sql):
            return ""
        text = statement.query.text
        tokens, _ = sql_tokens(text, 0, min(len(text), _OPENING_CHARACTERS), self.dialect)
        words = [token.text.upper() for token in tokens[:_OPENING_WORDS]]
        end = next((i for i, word in enumerate(words) if word in ("AS", "(")), len(words))
        return " ".join(words[:end]) + " "


def _result_tables(statement: syntax.Statement) -> list[syntax.Path]:
    """Returns the tables that a verb writes. TO TRAIN's INTO names a model, and is left out."""
    targets = getattr(statement, "tables", [getattr(statement, "into", None)])
    return [target for target in targets if isinstance(target, syntax.Path)]


def _name(create: re.Match[str]) -> str:
    return (create["name"] or "").strip('"`').lower()
