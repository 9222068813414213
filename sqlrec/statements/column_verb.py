"""The base class of TO PREDICT and TO EMBED, which add a column to a query's rows."""

from dataclasses import dataclass, replace
from typing import Self

from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import WITH, Clause, Want
from sqlrec.statements.model_verb import ModelVerb


@dataclass(frozen=True, kw_only=True)
class ColumnVerb(ModelVerb):
    """A verb whose target is `table.column`. With only a column, it returns the rows instead."""

    usage = "[[schema.]table.]column [WITH options] USING model"
    takes = Want.NOTHING
    clauses = (WITH, Clause("USING", Want.STORED_MODEL, required=True))

    query: syntax.Query
    column: str
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        target = cursor.path("a column or table.column to write", longest=4)
        *table, column = target.parts
        if column.upper() == "USING" and cursor.peek().text.upper() not in ("USING", "WITH"):
            message = "Name the column to write before USING: p, or scored.p for a table."
            raise cursor.source.error(message, target.span)
        options = cursor.options()
        cursor.expect("USING")
        model = cursor.model()
        if cursor.peek().text.upper() == "INTO":
            message = f"The table goes before the column, as in scored.{column}. Leave INTO out."
            raise cursor.source.error(message, cursor.peek().span)
        into = replace(target, parts=tuple(table)) if table else None
        query = cursor.leading_query()
        return cls(query=query, column=column, into=into, model=model, options=options)
