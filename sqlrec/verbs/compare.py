"""TO COMPARE: compares the arms of an experiment on the metrics in a query's rows.

An arm is one variant, such as the control. `statements/compared_rows.py` does the work.
"""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at
from sqlrec.files.uses import Use
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Want
from sqlrec.result import Result
from sqlrec.statements.comparisons import deliver
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import OptionsVerb
from sqlrec_runtime.spec.options.experiments import CompareOptions


@dataclass(frozen=True, kw_only=True)
class Compare(OptionsVerb):
    keywords = "TO COMPARE"
    usage = "arm_column [WITH options] [INTO table]"
    takes = Want.QUERY_COLUMN
    clauses = (WITH, INTO)
    option_groups = [("compare.", CompareOptions)]  # noqa: RUF012

    query: syntax.Query
    arm: syntax.Name
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        return cls(
            query=cursor.leading_query(),
            arm=cursor.name("the column that holds each row's arm"),
            options=cursor.options(),
            into=cursor.into(),
        )

    def file_uses(self) -> dict[str, Use]:
        options = self.settings(CompareOptions)
        numbers = [*(options.metrics or ()), *options.before, options.per]
        uses = {name: Use.VALUE for name in numbers if name}
        uses[self.arm.text] = Use.CATEGORY
        if options.unit:
            uses[options.unit] = Use.ID
        return uses

    def run(self, context: Context) -> Result:
        from sqlrec.statements.compared_rows import Roles, compare_rows  # It imports SciPy.

        options = self.settings(CompareOptions)
        columns = context.columns_of(self.source, self.query)
        with at(self.source, self.arm, self.options):
            roles = Roles.bound(columns, self.arm.text, options)
        if self.into is not None:
            context.check_target(self.source, self.query, self.into)
        with at(self.source, self.arm, self.options):
            comparison = compare_rows(context, self.query.text, columns, roles, options)
        return deliver(context, comparison, self.into, self.word)
