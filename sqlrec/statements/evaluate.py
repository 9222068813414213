"""TO EVALUATE."""

from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Write
from sqlrec.display.charts import models_chart
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ModelToRun
from sqlrec.statements.lists import ListClauses
from sqlrec.statements.program import ProgramStatement
from sqlrec.statements.stages import segments, staged
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import check_measuring, is_measured_on_lists
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.shared import IntervalOptions
from sqlrec_runtime.spec.options.verbs import EvaluateOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.store import StoredModel

_COUNTS = {"loss": pa.float64(), "rows": pa.int64(), "users": pa.int64()}
_NAMES = pa.schema(
    {"model": pa.string(), "version": pa.int64(), "evaluated_at": pa.timestamp("us", "UTC")}
)


class Evaluate(ProgramStatement):
    def __init__(self, statement: syntax.Evaluate) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)
        self._settings = statement_settings("EVALUATE", IntervalOptions, self._values)
        self._mode = statement_settings("EVALUATE", EvaluateOptions, self._values).mode

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        names = [statement.model, *statement.others]
        self._models = [self._find_model(context, source, name) for name in names]
        columns = ColumnNames(context.columns_of(source, statement.query))
        clauses, label = ListClauses(statement, self._values, context), None
        if statement.label is not None:
            with at(source, statement.label):
                label = columns.bind(statement.label.text)
        self._rankers: list[ModelToRun | None] = []
        for name, model, then in zip_longest(names, self._models, statement.rankers):
            ranker = self._find_model(context, source, then) if then else None
            self._rankers.append(ranker)
            if model.stored:
                with at(source, name, statement.options):
                    self._check(model.stored, columns, label, clauses, bool(then))
            if then and ranker:
                clauses.check_ranker(ranker, then, model, columns.names)
        clauses.stage(folder)
        self._input = context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            model=self._models[0].reference,
            store=self._models[0].store,
            others=[[each.reference, each.store] for each in self._models[1:]],
            rankers=[
                each and [each.reference, each.store] for each in self._rankers if statement.rankers
            ],
            **clauses.files,
            label=label,
            options={k: v for k, v in self._values.items() if k != "evaluate.mode"},
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        titles = (
            model.reference + (f" THEN {ranker.reference}" if ranker else "")
            for model, ranker in zip(self._models, self._rankers, strict=True)
        )
        context.emit(Notice(f"Evaluated {listing(titles)}."))
        results = outcome["results"]
        measured = Result.of(
            results, {k: v for k, v in _COUNTS.items() if any(k in each for each in results)}
        )
        stages = []
        if self._models[1:] or self._mode == "append":
            names = self._names(outcome.get("counts", [len(results)]))
            stages.append(staged(names, folder / "models.parquet"))
        if self._settings.segment:
            stages.append(segments(self._input, folder))
        stages.append(staged(measured.arrow(), folder / "output.parquet"))
        columns = [name.lower() for stage in stages for name in stage.columns]
        if twice := [name for name in columns if columns.count(name) > 1]:
            raise Error(f"The result has a column {twice[0]} of its own. Rename the segment's.")
        if self._statement.into is not None:
            write = Write(
                verb="EVALUATE", append=self._mode == "append", replace=self._mode == "replace"
            )
            context.database.write_table(self._statement.into.parts, stages, write)
        result = context.read(stages) if stages[1:] else measured
        if self._models[1:]:
            result.chart = partial(models_chart, segment=self._settings.segment)
        return result

    def _names(self, counts: list[int]) -> pa.Table:
        """The columns that say whose each row is. `counts` has each model's number of rows."""
        now, rows = datetime.now(UTC), []
        for model, ranker, count in zip(self._models, self._rankers, counts, strict=True):
            assert model.stored is not None
            row = {
                "model": model.stored.name + (f" THEN {ranker.stored}" if ranker else ""),
                "version": model.stored.metadata.version,
                "evaluated_at": now,
            }
            rows += [row] * count
        return pa.Table.from_pylist(rows, _NAMES)

    def _check(
        self,
        stored: StoredModel,
        columns: ColumnNames,
        label: str | None,
        clauses: ListClauses,
        has_ranker: bool,
    ) -> None:
        model, settings = stored.metadata, self._settings
        asked = clauses.asked._replace(reorders=has_ranker or clauses.asked.reorders)
        check_measuring(model, asked)
        metrics_for(model.label, settings.metrics, settings.group)
        for name in filter(None, (settings.group, settings.segment)):
            columns.bind(name)
        if label and len(model.label.columns) != 1:
            raise Error(
                f"LABEL renames a model's one label, and {stored} has "
                f"{len(model.label.columns)}. Leave it out."
            )
        if is_measured_on_lists(model, settings, asked.any or bool(self._models[1:])):
            clauses.check_measuring(model, columns)
        elif "recommend.label" in self._values:
            message = (
                f"{stored} is measured on its rows, by every label. Leave recommend.label out."
            )
            raise OptionError("recommend.label", message, in_value=False)
        else:
            columns.bind_all([*model.columns, *([label] if label else model.label.columns)])
