"""Reads an old table's constraints and defaults from its SQL, for the table that replaces it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sqlrec.language.dialect import SqlToken, tokens_of

Tokens = list[SqlToken]

# The first words of an entry of CREATE TABLE that is a constraint, and not a column
_STARTS_TABLE_RULE = {"CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN"}
# The first words of a column's clauses that the new table takes over
_KEPT_CLAUSES = {"PRIMARY", "UNIQUE", "NOT", "CHECK", "DEFAULT", "REFERENCES", "COLLATE", "COMMENT"}
# These clauses are not carried over. The first three make the database compute values, and a result
# brings its own. CONSTRAINT only names the next clause, which may not stay.
_DROPPED_CLAUSES = {"GENERATED", "AS", "AUTO_INCREMENT", "CONSTRAINT"}


@dataclass(frozen=True)
class TableRules:
    """A table's constraints and defaults, as SQL from its CREATE TABLE. Column keys are in lower case."""

    of_column: dict[str, list[str]] = field(default_factory=dict)  # Such as NOT NULL
    of_table: list[str] = field(default_factory=list)  # Such as UNIQUE (a, b)

    @classmethod
    def read(cls, create_table: str, dialect: str, new_columns: Iterable[str]) -> "TableRules":
        """Reads the rules of a CREATE TABLE statement, except those that need a column which is lost."""

        def text(tokens: Tokens) -> str:
            return create_table[tokens[0].span.start : tokens[-1].span.end]

        columns: dict[str, Tokens] = {}
        table_rules = []
        for entry in _entries(tokens_of(create_table, dialect)):
            # MySQL also lists indexes here, and it quotes every column's name.
            is_index = dialect == "mysql" and not entry[0].is_quoted
            if is_index or _keyword(entry[0]) in _STARTS_TABLE_RULE:
                table_rules.append(entry)
            else:
                columns[name_of(entry[0])] = entry[1:]
        lost = lost_columns(columns, new_columns)
        of_column = {
            name: [text(clause) for clause in _clauses(tokens) if _clause_stays(clause, lost)]
            for name, tokens in columns.items()
            if name not in lost
        }
        of_table = [text(rule) for rule in table_rules if lost.isdisjoint(columns_named(rule))]
        return cls(of_column, of_table)

    def __bool__(self) -> bool:
        return bool(self.of_table) or any(self.of_column.values())

    def without_collation(self, columns: Iterable[str]) -> "TableRules":
        """Returns the rules without any COLLATE clause on these columns."""
        of_column = dict(self.of_column)
        for name in map(str.lower, columns):
            clauses = of_column.get(name, [])
            of_column[name] = [clause for clause in clauses if not clause.startswith("COLLATE")]
        return TableRules(of_column, self.of_table)

    def clauses(self, column: str) -> str:
        return " ".join(self.of_column.get(column.lower(), []))


def lost_columns(old: Iterable[str], new: Iterable[str]) -> set[str]:
    """Returns, in lower case, the `old` columns that are not among the `new` ones."""
    return {name.lower() for name in old} - {name.lower() for name in new}


def columns_named(tokens: Tokens) -> set[str]:
    """Returns the words of an index or a constraint that may be columns of its own table.

    Those are the words after the first bracket and before any REFERENCES, except for functions
    and text literals.
    """
    names = set()
    is_past_its_name = False
    for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True):
        if _keyword(token) == "REFERENCES":
            break
        is_function = not token.is_quoted and following.text == "("
        if is_past_its_name and not is_function and not token.text.startswith("'"):
            names.add(name_of(token))
        is_past_its_name |= token.text == "("
    return names


def name_of(token: SqlToken) -> str:
    """Returns the name that a token spells, without quotes and in lower case."""
    if not token.is_quoted:
        return token.text.lower()
    quote = token.text[-1]
    return token.text[1:-1].replace(quote * 2, quote).lower()


def _clause_stays(clause: Tokens, lost: set[str]) -> bool:
    if _keyword(clause[0]) == "CHECK":
        return lost.isdisjoint(columns_named(clause))
    return _keyword(clause[0]) in _KEPT_CLAUSES


def _entries(statement: Tokens) -> list[Tokens]:
    """Returns the columns and constraints between the statement's first brackets."""
    entries: list[Tokens] = []
    for token, depth in _with_depth(statement):
        if depth == 0 and token.text == ")":
            break
        if (depth, token.text) in ((0, "("), (1, ",")):
            entries.append([])
        elif depth:
            entries[-1].append(token)
    return entries


def _clauses(column: Tokens) -> list[Tokens]:
    """Returns the clauses after a column's type. Each starts with one of the known keywords."""
    clauses: list[Tokens] = []
    for token, depth in _with_depth(column):
        if depth == 0 and _keyword(token) in _KEPT_CLAUSES | _DROPPED_CLAUSES:
            clauses.append([])
        if clauses:
            clauses[-1].append(token)
    return clauses


def _with_depth(tokens: Tokens) -> Iterator[tuple[SqlToken, int]]:
    """Yields each token with the number of brackets around it."""
    depth = 0
    for token in tokens:
        if token.text in (")", "]", "}"):
            depth -= 1
        yield token, depth
        if token.text in ("(", "[", "{"):
            depth += 1


def _keyword(token: SqlToken) -> str:
    """Returns a token's first word in capitals (PRIMARY KEY is one token), or nothing if it is quoted."""
    return "" if token.is_quoted else token.text.split()[0].upper()
