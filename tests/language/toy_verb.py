"""TO TALLY, a whole verb that counts rows."""

from dataclasses import dataclass
from typing import ClassVar, Self

from sqlrec.compiler.options import at, option_values
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.verb import DirectVerb
from sqlrec_runtime.spec.options.declaration import Count, Groups, OptionGroup, option, read_group
from sqlrec_runtime.spec.options.groups import check_options


class TallyOptions(OptionGroup):
    step: Count = option(1, "What each row counts for.")


@dataclass(frozen=True, kw_only=True)
class Tally(DirectVerb):
    keywords = "TO TALLY"
    usage = "[BESIDE (query)] [WITH options]"
    clauses = (Clause("BESIDE", Want.SUBQUERY), WITH)
    option_groups: ClassVar[Groups] = [("tally.", TallyOptions)]

    query: syntax.Query
    beside: syntax.Query | None
    options: tuple[syntax.Option, ...]

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        beside = cursor.subquery() if cursor.accept("BESIDE") else None
        return cls(query=cursor.leading_query(), beside=beside, options=cursor.options())

    def check(self) -> list[str]:
        values = option_values(self.source, self.options)
        with at(self.source, self.query, self.options):
            check_options(values, self.option_groups, self.keywords)
        return []

    def run(self, context: Context) -> Result:
        step = read_group(TallyOptions, "tally.", option_values(self.source, self.options)).step
        queries = filter(None, (self.query, self.beside))
        rows = sum(len(context.database.execute(query.text).rows()) for query in queries)
        return Result.of([{"tally": rows * step}], {"tally": "int64"})
