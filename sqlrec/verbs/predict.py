"""TO PREDICT: adds a column of a model's predictions to a query's rows.

The query's rows are staged as Parquet files, called parts, and a worker process scores each part as
it appears. A database server can meanwhile load the parts that are scored. On Spark, the executors
score the rows, and no worker is needed.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlrec.compiler.options import at, blamed_on
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.database.distributed import Distributed, Scoring
from sqlrec.result import Result
from sqlrec.statements.column_verb import ColumnVerb
from sqlrec.statements.context import Context, written
from sqlrec.statements.on_executors import can_distribute, store_for_executors
from sqlrec.statements.program import Program, ProgramSteps
from sqlrec.statements.stages import beside, notify_of_replaced_columns
from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.catalog.outputs import choose_outputs, extra_column
from sqlrec_runtime.data import parts
from sqlrec_runtime.spec.columns import spelled
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.verbs import PredictOptions
from sqlrec_runtime.spec.values.names import ColumnNames

# These options say how the table is written, so the generated program does not get them.
_FRONT_OPTIONS = ("predict.mode", "predict.partition_by")


class Predict(ColumnVerb):
    keywords = "TO PREDICT"
    option_groups = STATEMENT_GROUPS["PREDICT"]

    def check(self) -> list[str]:
        notices = super().check()
        write_options = [name for name in _FRONT_OPTIONS if self.values.get(name)]
        with self.at_model():
            if write_options and self.into is None:
                message = f"{write_options[0]} needs a table: write TO PREDICT table.column."
                raise OptionError(write_options[0], message, in_value=False)
            if (
                "predict.partition_by" in write_options
                and self.settings(PredictOptions).mode == "append"
            ):
                message = "predict.partition_by replaces rows. Leave predict.mode out."
                raise OptionError("predict.mode", message)
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Steps(ProgramSteps):
    def __init__(self, statement: Predict) -> None:
        self._statement = statement
        self._source = statement.source
        self._targets = [statement.column]  # The columns to add, once the model is known
        self._settings = statement.settings(PredictOptions)

    def shortcut(self, context: Context) -> Result | None:
        """Scores on the database's own machines, if it has any and the result goes to a table.

        Without a table, the rows must come to this machine anyway.
        """
        statement = self._statement
        database = context.database
        if statement.into is None or not isinstance(database, Distributed):
            return None
        self._model = context.model_to_run(self._source, statement.model)
        if not can_distribute(context, [self._model], stages_queries=False):
            return None
        from sqlrec_runtime.tasks.scoring.predict import Predictor

        self._check(context)
        store = store_for_executors(context, self._model)
        column = database.folded(statement.column)
        load = partial(Predictor, store, self._model.reference, column, statement.values)
        scoring = Scoring(statement.query.text, lambda _: load, self._settings.num_workers)
        rows = database.score_into(statement.into.parts, self._write, scoring)
        return written(statement.into, rows, self._model.stored)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        self._model = self._find_model(context, self._source, statement.model)
        self._check(context)
        # The input and the output are folders of parts, and `finish` fills the input while the
        # program runs. A compiled program runs by itself, so it gets files named *.parquet.
        ending = ""
        if context.compiling:
            ending = ".parquet"
            context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            "predict.py.j2",
            folder,
            statement,
            data=f"input{ending}",
            output=f"output{ending}",
            model=self._model.reference,
            store=self._model.store,
            column=context.database.folded(statement.column),
            options=statement.values_without(*_FRONT_OPTIONS),
        )

    def finish(self, context: Context, folder: Path, program: Program) -> Result:
        """Stages the query while the program scores it, and may load the output as it is scored."""
        self._input = context.stage(self._statement.query.text, folder / "input")
        parts.complete(self._input.path)
        has_several_parts = len(self._input.parts()) > 1
        if not (
            has_several_parts and self._statement.into and context.database.loads_while_scoring
        ):
            return super().finish(context, folder, program)
        # Wait for the output's first part, which gives the columns.
        next(parts.follow(folder / "output", program.poll))
        output = replace(Stage.of(folder / "output"), rows=self._input.rows, meanwhile=program.poll)
        result = self._deliver(context, output)
        program.wait()
        return result

    def publish(self, context: Context, folder: Path, outcome: object) -> Result:
        return self._deliver(context, Stage.of(folder / "output"))

    def _check(self, context: Context) -> None:
        statement = self._statement
        source = self._source
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with statement.at_model():
                self._check_model(stored.metadata, columns, context)
        with statement.at_model():
            self._write = self._way_to_write(columns)
        self._check_table(context, columns.names)

    def _check_model(self, model: ModelMetadata, columns: ColumnNames, context: Context) -> None:
        """Checks the query's columns against the model, and chooses the columns to add."""
        outputs = choose_outputs(model, self._settings.output, self._statement.column)
        self._targets = list(outputs)
        extra_outputs = self._settings.extra_outputs
        if extra := extra_column(model, extra_outputs, self._targets):
            self._targets.append(extra)
        elif extra_outputs:
            why = f"{model.type} has one output"
            context.emit(Notice(f"predict.extra_outputs has no effect here: {why}."))
        columns.bind_all(needed_columns(model))
        for label in model.labels:
            if label.positive_by == "guess":
                positive = spelled(label.classes[1])
                context.emit(Notice(f"The probability is that of {label.column} being {positive}."))
        added = [f"{name}_probability" for name, kind in outputs.items() if kind == "class"]
        # Replacing the label needs no notice: in SQLFlow, a prediction usually takes its place.
        labels = {name.lower() for name in model.label.columns}
        non_labels = [name for name in columns.names if name.lower() not in labels]
        notify_of_replaced_columns(non_labels, [*self._targets, *added], context.emit)

    def _deliver(self, context: Context, output: Stage) -> Result:
        """Returns the query's columns with the predictions, or writes them to the table."""
        table = self._statement.into
        stored = self._model.stored
        stages = beside(self._input, output)
        if table is None:
            context.emit(Notice(f"Predicted with {stored}."))
            return context.read(stages)
        self._check_table(context, stages[0].columns)  # Another process may have made it meanwhile.
        return context.write(table, stages, stored, self._write)

    def _way_to_write(self, columns: ColumnNames) -> Write:
        key = self._settings.partition_by
        if key is not None and key.lower() == self._statement.column.lower():
            raise OptionError("predict.partition_by", f"{key} is the target. Name another column.")
        with blamed_on("predict.partition_by"):
            key = key and columns.bind(key)
        mode = self._settings.mode
        return Write(
            verb="PREDICT", append=mode == "append", partition_by=key, replace=mode == "replace"
        )

    def _check_table(self, context: Context, selected: list[str]) -> None:
        """Checks that the target table may be written. `selected` are the query's columns."""
        table = self._statement.into
        column = self._targets[0]
        if table is None:
            return
        columns = context.check_target(self._source, self._statement.query, table)
        if columns is not None and self._write.keeps_rows:
            with at(self._source, table):
                self._write.bind(table.parts, [*selected, *self._targets], columns)
        if columns is None or self._settings.mode or ColumnNames(columns).find(column):
            return
        raise self._source.error(
            f"The table {'.'.join(table.parts)} exists and has no column {column}, so it holds "
            "other data. TO PREDICT writes a whole table: choose a new name, or add "
            "WITH predict.mode = replace to replace this one.",
            table.span,
        )
