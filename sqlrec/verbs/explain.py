"""TO EXPLAIN: shows how much each feature contributes to a model's scores on a query's rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlrec.compiler.options import at
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import ModelVerb
from sqlrec.statements.program import ProgramSteps
from sqlrec_runtime.catalog.checks import require_rows_model
from sqlrec_runtime.catalog.explainers import (
    SPLIT_COUNTS,
    check_explainer,
    check_explaining_signals,
)
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.verbs import ExplainOptions
from sqlrec_runtime.spec.values.names import ColumnNames


@dataclass(frozen=True, kw_only=True)
class Explain(ModelVerb):
    keywords = "TO EXPLAIN"
    usage = "model [WITH options] [USING explainer] [INTO table]"
    clauses = (WITH, Clause("USING", Want.EXPLAINER), INTO)
    option_groups = STATEMENT_GROUPS["EXPLAIN"]

    query: syntax.Query
    explainer: syntax.Name | None = None
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        return cls(
            query=cursor.leading_query(),
            model=cursor.model(),
            options=cursor.options(),
            explainer=cursor.name("an explainer") if cursor.accept("USING") else None,
            into=cursor.into(),
        )

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        return {"summary": cls.option_groups}

    def check(self) -> list[str]:
        notices = super().check()
        if self.values.get("summary.file"):
            with self.at_model():
                require_extra("matplotlib", "plots", "Pictures")
        if self.explainer is not None:
            with at(self.source, self.explainer):
                check_explainer(self.explainer.text)
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Steps(ProgramSteps):
    """Stages the query, has a worker run the explainer, and returns or writes its output."""

    def __init__(self, statement: Explain) -> None:
        self._statement = statement
        self._explainer = check_explainer(statement.explainer.text if statement.explainer else None)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        stored = self._model.stored
        if stored and find_model(stored.metadata.type).has_signals:
            with at(source, statement.explainer or statement.model, statement.options):
                check_explaining_signals(stored.metadata, self._explainer, statement.values)
        elif stored:
            with at(source, statement.explainer or statement.model):
                require_rows_model(stored.metadata, "TO EXPLAIN")
                check_explainer(self._explainer, stored.metadata)
            with statement.at_model():
                columns.bind_all(stored.metadata.columns)
                if label := statement.settings(ExplainOptions).label:
                    columns.bind(label)
        context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            "explain.py.j2",
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            explainer=self._explainer,
            options=statement.values,
        )

    def publish(self, context: Context, folder: Path, outcome: object) -> Result:
        context.emit(Notice(f"Explained {self._model.reference}."))
        output = Stage.of(folder / "output.parquet")
        into = self._statement.into
        if into is not None:
            written = context.write(into, [output], self._model.stored, Write(verb="EXPLAIN"))
            # The default explainer (None) and SPLIT_COUNTS give a short summary, which is shown too.
            if self._explainer not in (None, SPLIT_COUNTS):
                return written
        return context.read([output])
