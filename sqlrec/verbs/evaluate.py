"""TO EVALUATE: measures one or more stored models on a query's rows.

A model is measured either on its predictions for the rows, or on the lists of items that it makes
for their users. The result has a row for each model and segment (a value of validation.segment).
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NotRequired, Self, TypedDict

from sqlrec.compiler.options import at, model_ref
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Write
from sqlrec.display.charts import models_chart
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.result import Result, Row
from sqlrec.statements.context import Context, ModelToRun
from sqlrec.statements.lists import (
    LISTS,
    THEN,
    ListClauses,
    ListVerb,
    parse_lists,
    parse_model_and_ranker,
)
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.stages import segments, staged
from sqlrec_runtime.catalog.checks import has_loss_column
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.list_checks import check_measuring
from sqlrec_runtime.spec.options.declaration import Groups, OptionError, only
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.validation import IntervalOptions
from sqlrec_runtime.spec.options.verbs import EvaluateOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.stored import StoredModel

# The result's first columns, where it has them. Any other is a metric, and so a float.
_FIXED_TYPES = {"loss": "float64", "rows": "int64", "users": "int64"}


@dataclass(frozen=True, kw_only=True)
class Evaluate(ListVerb):
    keywords = "TO EVALUATE"
    usage = "model [THEN ranker] {, …} lists [WITH options] [LABEL name] [INTO table]"
    clauses = (THEN, *LISTS, WITH, Clause("LABEL", Want.QUERY_COLUMN), INTO)
    option_groups = STATEMENT_GROUPS["EVALUATE"]

    label: syntax.Name | None = None
    others: tuple[syntax.Name, ...] = ()  # The models after the first
    rankers: tuple[syntax.Name | None, ...] = ()  # One for each model, or () without any THEN

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        pairs = cursor.separated(lambda: parse_model_and_ranker(cursor))
        models, rankers = zip(*pairs, strict=True)
        return cls(
            query=cursor.leading_query(),
            model=models[0],
            others=models[1:],
            rankers=rankers if any(rankers) else (),
            **parse_lists(cursor),
            options=cursor.options(),
            label=cursor.label() if cursor.accept("LABEL") else None,
            into=cursor.into(),
        )

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        interval = only(IntervalOptions, "interval")
        return {"evaluate": [("evaluate.", EvaluateOptions), ("validation.", interval)]}

    def check(self) -> list[str]:
        notices = super().check()
        self.check_lists([name for name in self.rankers if name])
        for name in self.others:
            model_ref(self.source, name)
        if self.into is None and "evaluate.mode" in self.values:
            with self.at_model():
                raise OptionError(
                    "evaluate.mode", "evaluate.mode needs a table: add INTO.", in_value=False
                )
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Outcome(TypedDict):
    """What the generated program reports when it ends."""

    results: list[Row]
    counts: NotRequired[list[int]]  # With several models: how many results each has


class _Steps(ProgramSteps):
    """Stages the queries, has a worker measure the models, and assembles the result."""

    def __init__(self, statement: Evaluate) -> None:
        self._statement = statement
        self._settings = statement.settings(IntervalOptions)
        self._mode = statement.settings(EvaluateOptions).mode

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        names = [statement.model, *statement.others]
        self._models = [self._find_model(context, source, name) for name in names]
        columns = ColumnNames(context.columns_of(source, statement.query))
        clauses = ListClauses(statement, context)
        label = None
        if statement.label is not None:
            with at(source, statement.label):
                label = columns.bind(statement.label.text)
        self._rankers: list[ModelToRun | None] = []
        for name, model, ranker_name in zip_longest(names, self._models, statement.rankers):
            ranker = self._find_model(context, source, ranker_name) if ranker_name else None
            self._rankers.append(ranker)
            if model.stored:
                with at(source, name, statement.options):
                    self._check(model.stored, columns, label, clauses, bool(ranker_name))
            if ranker_name and ranker:
                clauses.check_ranker(ranker, ranker_name, model, columns.names)
        clauses.stage(folder)
        self._input = context.stage(statement.query.text, folder / "input.parquet")
        rankers = []
        if statement.rankers:
            rankers = [ranker and [ranker.reference, ranker.store] for ranker in self._rankers]
        return write_program(
            "evaluate.py.j2",
            folder,
            statement,
            model=self._models[0].reference,
            store=self._models[0].store,
            others=[[model.reference, model.store] for model in self._models[1:]],
            rankers=rankers,
            **clauses.files,
            label=label,
            options=statement.values_without("evaluate.mode"),
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        titles = (
            model.reference + (f" THEN {ranker.reference}" if ranker else "")
            for model, ranker in zip(self._models, self._rankers, strict=True)
        )
        context.emit(Notice(f"Evaluated {listing(titles)}."))
        results = outcome["results"]
        present = {name for row in results for name in row}
        types = {name: kind for name, kind in _FIXED_TYPES.items() if name in present}
        measured = Result.of(results, types)
        has_several_models = len(self._models) > 1
        stages = []
        if has_several_models or self._mode == "append":
            names = self._model_columns(outcome.get("counts", [len(results)]))
            stages.append(staged(names, folder / "models.parquet"))
        if self._settings.segment:
            stages.append(segments(self._input, folder))
        stages.append(staged(measured, folder / "output.parquet"))
        columns = [name.lower() for stage in stages for name in stage.columns]
        if duplicates := [name for name in columns if columns.count(name) > 1]:
            raise Error(
                f"The result has a column {duplicates[0]} of its own. Rename the segment's."
            )
        if self._statement.into is not None:
            write = Write(
                verb="EVALUATE", append=self._mode == "append", replace=self._mode == "replace"
            )
            context.database.write_table(self._statement.into.parts, stages, write)
        result = context.read(stages) if len(stages) > 1 else measured
        if has_several_models:
            result.chart = partial(models_chart, segment=self._settings.segment)
        return result

    def _model_columns(self, counts: list[int]) -> Result:
        """Returns the columns that name each row's model.

        `counts` has each model's number of rows.
        """
        import pyarrow as pa

        now = datetime.now(UTC)
        rows = []
        for model, ranker, count in zip(self._models, self._rankers, counts, strict=True):
            assert model.stored is not None
            row = {
                "model": model.stored.name + (f" THEN {ranker.stored}" if ranker else ""),
                "version": model.stored.metadata.version,
                "evaluated_at": now,
            }
            rows += [row] * count
        types = {"model": "string", "version": "int64", "evaluated_at": pa.timestamp("us", "UTC")}
        return Result.of(rows, types)

    def _check(
        self,
        stored: StoredModel,
        columns: ColumnNames,
        label: str | None,
        clauses: ListClauses,
        has_ranker: bool,
    ) -> None:
        """Checks that one model can be measured on a query with these columns."""
        model = stored.metadata
        settings = self._settings
        asked = clauses.asked._replace(reorders=has_ranker or clauses.asked.reorders)
        check_measuring(model, asked)
        metrics_for(model.label, settings.metrics, settings.group)
        for name in filter(None, (settings.group, settings.segment)):
            columns.bind(name)
        # A model without a label uses another model's label to choose the rows that count as liked.
        borrows_label = not model.label.columns and any(
            other.stored and other.stored.metadata.label.columns for other in self._models
        )
        if label and len(model.label.columns) != 1 and not borrows_label:
            raise Error(
                f"LABEL renames a model's one label, and {stored} has "
                f"{len(model.label.columns)}. Leave it out."
            )
        if not has_loss_column(model, settings, asked.any or len(self._models) > 1):
            clauses.check_measuring(model, columns)
        elif "recommend.label" in self._statement.values:
            message = (
                f"{stored} is measured on its rows, by every label. Leave recommend.label out."
            )
            raise OptionError("recommend.label", message, in_value=False)
        else:
            columns.bind_all([*model.columns, *([label] if label else model.label.columns)])
