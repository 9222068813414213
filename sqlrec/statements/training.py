"""The steps of TO TRAIN: from a query's rows to a generated program, and then to its result.

`prepare` checks the query's columns, stages its rows as Parquet, has `training_features.py` choose
the label and the features, and writes the program that a worker process runs. `publish` reports the
saved versions. The *base* is the model after USING, which a warm start continues.

A *side* is the columns FOR user or FOR item. The *first stage* is the stored model in
train.negatives_from.
"""

from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

import pyarrow as pa

from sqlrec.compiler.binding import Binding, bind
from sqlrec.compiler.negatives import sides_of
from sqlrec.compiler.options import at, blamed_on, model_ref, option_values
from sqlrec.compiler.profile import Profiler
from sqlrec.compiler.render import write_program, write_statement_pieces
from sqlrec.compiler.row_time import row_time
from sqlrec.compiler.time_zone import with_time_zone
from sqlrec.compiler.training import check_columns_of_cold_start, check_train
from sqlrec.database.base import Stage
from sqlrec.language import syntax
from sqlrec.result import Result, Row
from sqlrec.statements.assignments import check_assignments, write_assignments
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.training_features import FeatureChooser, stated_dims
from sqlrec_runtime.data.stage import schema_of
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.columns import Feature, Label, columns_of
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import id_columns, ranker_ids
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.list_checks import require_log
from sqlrec_runtime.spec.models.reading import read_settings, resolved_options
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import REPORT_FILE
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.models.warm_start import inherited_options
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.search import as_options
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import MissingModelError

_RESULT_TYPES = {"model": pa.string(), "version": pa.int64(), "rows": pa.int64()}
# The further columns of a result with train.online_by, which has a row for each slice of the data.
# `admitted` and `evicted` count the ids that the model gained and lost.
_SLICE_TYPES = {
    "seconds": pa.float64(),
    "slice": pa.string(),
    "admitted": pa.int64(),
    "evicted": pa.int64(),
}
# These options take effect before the program is written, so editing them there would do nothing.
_ALREADY_APPLIED_OPTIONS = {
    "train.ignore",
    "train.positive_label",
    "train.min_label",
    "train.verbose",
    "model.n_classes",
    "model.label_vocabulary",
    "model.label_dimension",
    "validation.select",
    "idx_table_name",
}
# These options are already applied to the features. The program only records them in the model.
_IN_FEATURES = ("embedding.dim", "model.pf_bin_size", "model.date_format")


class _Trained(TypedDict):
    results: list[Row]  # The rows of the statement's result


class TrainingSteps(ProgramSteps):
    """One run of a TO TRAIN statement."""

    resumable = True

    def __init__(self, statement: syntax.Training) -> None:
        self._statement = statement
        self._source = statement.source
        self._checked = check_train(statement)
        self._base: StoredModel | None = None
        self.quiet = self._settings.train.verbose == 0
        self.needs_new_process = self._settings.needs_new_process

    @property
    def _settings(self) -> TrainSettings:
        return self._checked.settings

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        into = self._checked.into
        with at(self._source, statement.into):
            store = context.store(into)
            if not context.compiling:
                store.check_writable(into.name)
        keeps_checkpoints = context.resumable or Shape.of(self._settings.cluster).is_cluster
        if not keeps_checkpoints and any("checkpoint" in name for name in self._options()):
            context.emit(
                Notice("Checkpoints are written only in jobs and clusters: see `sqlrec submit`.")
            )
        self._open_base(context)
        columns = context.columns_of(self._source, statement.query)
        binding = bind(
            statement, self._checked, columns, self._base.metadata if self._base else None
        )
        self._check_validation_query(context, binding)
        # A cluster model may also write a table of each row's cluster.
        if table := column_policy(self._settings).assignments_table:
            check_assignments(context, statement, table)
        sides = {}
        if self._settings.negatives.negatives:
            sides = self._sides(context, binding, columns)

        stage = context.stage(statement.query.text, folder / "input.parquet")
        if not stage.rows:
            message = "The query returned no rows to train on. Check its filters and joins."
            raise self._source.error(message, statement.query.span)
        if (select := self._settings.validation.select) is not None:
            context.stage(select, folder / "validation.parquet")
        chooser = FeatureChooser(statement, self._checked, self._base, binding, context)
        label, features = chooser.choose(stage)
        self._checked = with_time_zone(
            chooser.checked, context.database, statement.query.text, stage, features
        )
        if sides and not self._settings.negatives.negatives_from:
            with at(self._source, statement.model_type):
                ranker_ids(features, sides)  # It raises if a side has no id.
        if context.compiling:
            context.planned[store.location, into.name] = store.planned(
                self._planned_metadata(label, features, binding, columns)
            )
        if self._settings.space:  # The statement gives ranges of options to tune.
            write_statement_pieces(folder, statement)
        base_store = self._base and self._base.blobs.location
        return write_program(
            "train.py.j2",
            folder,
            statement,
            model=self._settings.model_type.name,
            features=features,
            label=list(label.parts) if label.task == "several" else label,
            time=binding.time,
            kind=binding.kind,
            latest_by=self._row_time(context, stage, binding),
            sides=sides,
            stated_dims=stated_dims(binding) if "embedding.dim" in self._settings.space else [],
            id_types=_id_types(stage, features) if label.task == "retrieval" else {},
            options=self._options(),
            in_features=_IN_FEATURES,
            has_validation_data=select is not None,
            warm_start=self._base and str(self._base),
            warm_start_store=None if base_store == store.location else base_store,
            inherits=self._base_is_planned,
            into=into.name,
            store=store.location,
        )

    def publish(self, context: Context, folder: Path, outcome: _Trained) -> Result:
        if table_name := column_policy(self._settings).assignments_table:
            saved = self._saved(context, outcome)
            write_assignments(context, self._statement, table_name, saved, folder)
        if self._settings.model_type.has_report:
            return _report(context, self._saved(context, outcome))
        if (column := self._settings.train.online_by) is None:
            return Result.of(outcome["results"], _RESULT_TYPES)
        table = Result.of(outcome["results"], _RESULT_TYPES | _SLICE_TYPES).arrow()
        schema = schema_of(folder / "input.parquet")
        # Online training names each slice by its value's text. Restore the column's own type.
        with suppress(pa.ArrowException):
            slices = table["slice"].cast(schema.field(ColumnNames(schema.names).bind(column)).type)
            table = table.set_column(table.column_names.index("slice"), "slice", slices)
        return Result(table)

    def _at_options(self) -> AbstractContextManager[None]:
        return at(self._source, self._statement.model_type, self._statement.options)

    def _saved(self, context: Context, outcome: _Trained) -> StoredModel:
        into = self._checked.into
        version = outcome["results"][0]["version"]
        assert isinstance(version, int)
        return context.store(into).open_version(into.name, version)

    @property
    def _base_is_planned(self) -> bool:
        """Whether the base has yet to be trained, by an earlier program of a compiled script."""
        return self._base is not None and not self._base.metadata.version

    def _options(self) -> dict[str, object]:
        """Returns the options to write into the program.

        The model's own arguments are written with their defaults too, so that they are there to
        edit.
        """
        model = self._settings.model_type
        values = self._checked.values
        options = {model.prefix + name: value for name, value in self._settings.keywords.items()}
        if self._base_is_planned:  # The program will inherit the rest.
            values = model.with_our_names(option_values(self._source, self._statement.options))
        resolved = resolved_options(self._settings)
        effective = resolved.keys() - ignored_options(values, model).keys()
        options |= {name: resolved[name] for name in values if name in effective}
        options = {
            name: value for name, value in options.items() if name not in _ALREADY_APPLIED_OPTIONS
        }
        return options | as_options(self._settings.space)

    def _planned_metadata(
        self, label: Label, features: list[Feature], binding: Binding, columns: list[str]
    ) -> ModelMetadata:
        """Returns what a compiled script's later statements can know of the untrained model."""
        used = {*columns_of(features), *label.columns}
        events = self._settings.model_type.event_columns(features, binding.time)
        return ModelMetadata(
            name=self._checked.into.name,
            type=self._settings.model_type.name,
            created=datetime.now(UTC),
            features=features,
            labels=list(label.parts),
            options=resolved_options(self._settings),
            time=binding.time,
            events=events and events.model_copy(update={"kind": binding.kind}),
            unused_columns=[name for name in columns if name not in used],
            # The rest is known only after the training.
            summary=[],
            metrics={},
            libraries={},
            statement="",
            program="",
            rows=0,
            steps=0,
            seconds=0,
        )

    def _open_base(self, context: Context) -> None:
        """Opens the model after USING, and adds its options to the statement's."""
        statement = self._statement
        model = self._settings.model_type
        values = self._checked.values
        if statement.warm_start is None:
            return
        ref = model_ref(self._source, statement.warm_start)
        with at(self._source, statement.warm_start, statement.options):
            try:
                self._base = context.open(ref)
            except MissingModelError:
                if not statement.if_exists:
                    raise
                check_columns_of_cold_start(statement, self._checked)
                context.emit(Notice(f"There is no {ref} yet, so training starts cold."))
            else:
                self._base.require_trust(context.trust_code)
                values = inherited_options(self._base.metadata, model, values)
                context.emit(Notice(f"Going on from {self._base}."))
            self._checked = replace(
                self._checked, values=values, settings=read_settings(model, values)
            )

    def _sides(
        self, context: Context, binding: Binding, columns: list[str]
    ) -> dict[str, list[str]]:
        """Returns each side's columns for train.negatives, and checks any first stage."""
        with self._at_options():
            if (name := self._settings.negatives.negatives_from) is not None:
                with blamed_on("train.negatives_from"):
                    first_stage = context.open(ModelRef.parse(name)).metadata
                    ids = require_log(first_stage, "train.negatives_from")
                    ColumnNames(columns).bind_all([*ids.user, *ids.item])
            return sides_of(binding, columns, self._settings)

    def _check_validation_query(self, context: Context, binding: Binding) -> None:
        """Checks that validation.select returns the columns that the model needs."""
        if (query := self._settings.validation.select) is None:
            return
        needed = self._base.metadata.columns if self._base else binding.columns
        if self._settings.negatives.negatives:
            needed = binding.columns
        if self._settings.model_type.id_groups and self._base:
            needed = self._settings.model_type.needed_columns(self._base.metadata)
        elif id_groups := self._settings.model_type.id_groups:
            first_column_of = {
                request.group: column for column, request in reversed(binding.features)
            }
            needed = [first_column_of[group] for group in id_groups]
        with self._at_options(), blamed_on("validation.select"):
            columns = ColumnNames(context.database.query_columns(query))
            columns.bind_all([*needed, *binding.labels], "validation.select")

    def _row_time(self, context: Context, stage: Stage, binding: Binding) -> str | None:
        """Returns the column by which the latest rows are held out for validation, if there is one."""
        if not validation_policy(self._settings).leaves_the_split_open:
            return None
        with closing(Profiler(stage)) as profiler:
            return row_time(profiler, stage.columns, binding, self._settings, context.emit)


def _report(context: Context, saved: StoredModel) -> Result:
    """Returns the report that the training stored, with the model's name and version in front."""
    report = map_table(saved, REPORT_FILE)
    metrics = saved.metadata.metrics
    figures = [f"{name} {value:.4g}" for name, value in metrics.items() if value is not None]
    if figures:
        context.emit(Notice(f"On the validation rows: {', '.join(figures)}."))
    for name, value in (("version", saved.metadata.version), ("model", saved.name)):
        report = report.add_column(0, name, pa.repeat(value, len(report)))
    return Result(report)


def _id_types(stage: Stage, features: list[Feature]) -> dict[str, str]:
    """Returns the SQL types of the items' ids, where the staged file does not keep them."""
    ids = id_columns(features, "item")
    return {name: kind for name, kind in stage.as_returned().types.items() if name in ids}
