"""What a statement's SQL says about tables, as far as its text shows."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlrec.language import syntax
from sqlrec.language.dialect import tokens_of

_BEFORE_A_TABLE = {"FROM", "JOIN", "TABLE", "DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", ","}


def queries_of(statement: syntax.Statement) -> Iterator[str]:
    """All the SQL that a statement sends to the database."""
    for value in vars(statement).values():
        if isinstance(value, syntax.Query):
            yield value.text
    for option in getattr(statement, "options", ()):
        if option.name.text.lower() == "validation.select" and isinstance(
            option.value, syntax.Name
        ):
            yield option.value.text


def tables_named(sql: str, dialect: str) -> set[tuple[str, ...]]:
    """Each name, with any qualifiers. For SQL that sqlglot cannot parse, every likely one."""
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except (SqlglotError, RecursionError):
        tree = None
    if tree is None or isinstance(tree, exp.Command):
        tokens = tokens_of(sql, dialect)
        return {
            (token.text.strip("\"'`"),)
            for before, token in pairwise(tokens)
            if before.text.upper() in _BEFORE_A_TABLE or before.text == "."
        }
    tables = (table for table in tree.find_all(exp.Table) if table.name)
    return {tuple(part.name for part in table.parts) for table in tables if not _is_cte(table)}


def _is_cte(table: exp.Table) -> bool:
    """Inside its own definition, a CTE's name still means the table, unless it is recursive."""
    node: exp.Expr = table
    while not table.db and (parent := node.parent) is not None:
        if isinstance(parent, exp.With):
            ctes = parent.expressions if parent.recursive else parent.expressions[: node.index]
        else:
            ctes = [] if isinstance(node, exp.With) else getattr(parent, "ctes", [])
        if any(cte.alias.lower() == table.name.lower() for cte in ctes):
            return True
        node = parent
    return False
