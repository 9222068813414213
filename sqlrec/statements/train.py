"""TO TRAIN."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.binding import Binding, bind
from sqlrec.compiler.check import check_train
from sqlrec.compiler.derive import Deriver
from sqlrec.compiler.label import derive_label, describe_label
from sqlrec.compiler.options import at
from sqlrec.compiler.profile import Profiler
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Embedding, Feature, Label
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.tables import hashed_rows, require_memory

_RESULT_TYPES = {"model": pa.string(), "version": pa.int64(), "rows": pa.int64()}
# The front acts on these itself. In the program, editing them would change nothing.
_FRONT_OPTIONS = {
    "train.ignore",
    "train.positive_label",
    "train.verbose",
    "model.n_classes",
    "model.label_vocabulary",
    "validation.select",
}


class Train(ProgramStatement):
    resumable = True

    def __init__(self, statement: syntax.Train) -> None:
        self._statement = statement
        self._source = statement.source
        self._checked = check_train(statement)
        self._settings = self._checked.settings
        self.quiet = self._settings.train.verbose == 0

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, checked, settings = self._statement, self._checked, self._settings
        with at(self._source, statement.into):
            store = context.store(checked.into)
            if not context.compiling:
                store.check_writable(checked.into.name)
        if not context.resumable and any("checkpoint" in name for name in checked.values):
            context.emit(Notice("Checkpoints are written only in jobs: see `sqlrec submit`."))
        binding = bind(statement, checked, context.columns_of(self._source, statement.query))
        self._check_validation_query(context, binding)

        stage = context.stage(statement.query.text, folder / "input.parquet")
        if not stage.rows:
            message = "The query returned no rows to train on. Check its filters and joins."
            raise self._source.error(message, statement.query.span)
        if settings.validation.select is not None:
            context.stage(settings.validation.select, folder / "validation.parquet")
        label, features = self._derive(context, stage, binding)

        # The model's defaults are written out, so that they are there to edit.
        options = {f"model.{name}": value for name, value in settings.model.model_dump().items()}
        resolved = settings.values()
        options |= {n: resolved[n] for n in checked.values if n in resolved.keys() - _FRONT_OPTIONS}
        return write_program(
            folder,
            "train",
            self._source.text,
            model=settings.model_type.name,
            features=features,
            label=label,
            options=options,
            has_validation_data=settings.validation.select is not None,
            into=checked.into.name,
            store=store.location,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        return Result.of([outcome], _RESULT_TYPES)

    def _check_validation_query(self, context: Context, binding: Binding) -> None:
        if (query := self._settings.validation.select) is None:
            return
        with at(self._source, self._statement.model_type, self._statement.options):
            try:
                columns = ColumnNames(context.database.query_columns(query))
                columns.bind_all([*binding.columns, binding.label], "validation.select")
            except Error as error:
                raise OptionError("validation.select", str(error)) from None

    def _derive(
        self, context: Context, stage: Stage, binding: Binding
    ) -> tuple[Label, list[Feature]]:
        statement, settings = self._statement, self._settings
        context.emit(Started("Deriving features"))
        features: dict[str, Feature] = {}
        with closing(Profiler(stage)) as profiler:
            with at(self._source, statement.labels[0], statement.options):
                label = derive_label(profiler, binding.label, settings)
                metrics_for(label.task, settings.validation.metrics)
            context.emit(Notice(describe_label(label)))
            profiles = profiler.profile(binding.columns)
            deriver = Deriver(profiler, settings.embedding.dim, context.emit)
            for column, request in binding.features:
                with at(self._source, request.selector):
                    features |= {repr(f): f for f in deriver.features(profiles[column], request)}
        embeddings = [feature for feature in features.values() if isinstance(feature, Embedding)]
        require_memory(embeddings, hashed_rows(embeddings), settings, label.outputs)
        return label, list(features.values())
