"""Finds the queries of a statement, and the tables that they name, from their text alone."""

import logging
from collections.abc import Iterator
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlrec.language import syntax
from sqlrec.language.dialect import tokens_of

# The tokens that a table's name may follow
_BEFORE_A_TABLE = {"FROM", "JOIN", "TABLE", "DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", ","}


def queries_of(statement: syntax.Statement) -> Iterator[str]:
    """Yields all the SQL that a statement sends to the database."""
    for value in vars(statement).values():
        if isinstance(value, syntax.Query):
            yield value.text
    for option in getattr(statement, "options", ()):
        is_validation_query = option.name.text.lower() == "validation.select"
        if is_validation_query and isinstance(option.value, syntax.Name):
            yield option.value.text


def tables_named(sql: str, dialect: str) -> set[tuple[str, ...]]:
    """Returns the tables that SQL names, each as its parts, such as ("schema", "table").

    For SQL that sqlglot cannot parse, it returns every word that stands where a table could.
    """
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
    """Whether a name refers to a query of a WITH clause (a CTE), and not to a real table.

    Inside its own definition, a CTE's name still means the table, unless the CTE is recursive.
    """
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
