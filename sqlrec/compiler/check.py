"""Checks what needs no database and no store: the names and values of models and options."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sqlrec.compiler.columns import Request, read_requests
from sqlrec.compiler.options import at, option_values
from sqlrec.language import syntax
from sqlrec.language.limits import MAX_COLUMNS
from sqlrec.language.source import Source
from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.families.network.custom_model import require_module
from sqlrec_runtime.families.trees.settings import purpose_of
from sqlrec_runtime.spec.catalog import ModelType, find_model
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.explainers import check_explainer
from sqlrec_runtime.spec.groups import STATEMENT_GROUPS, statement_settings
from sqlrec_runtime.spec.ignored_options import moot_options
from sqlrec_runtime.spec.options import ExportOptions
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef, parse_alias


@dataclass(frozen=True)
class CheckedTrain:
    settings: TrainSettings
    values: dict[str, Any]
    into: ModelRef
    requests: list[Request] = field(default_factory=list)


def check(statement: syntax.Statement) -> list[str]:
    """Returns notices about the options that will change nothing."""
    source = statement.source
    match statement:
        case syntax.Train():
            checked = check_train(statement)
            return _notices(checked.values, checked.settings.model_type)
        case (
            syntax.Predict()
            | syntax.Evaluate()
            | syntax.Explain()
            | syntax.Recommend()
            | syntax.Promote()
        ):
            return _notices(_check_scoring(statement))
        case syntax.AlterModel(model=model, alias=alias):
            model_ref(source, model)
            with at(source, alias):
                parse_alias(alias.text)
        case syntax.ShowVersions(model=model):
            if not model_ref(source, model).is_bare:
                raise source.error("SHOW VERSIONS takes a name without @.", model.span)
        case syntax.ShowTrain(model=model) | syntax.ShowFeatures(model=model):
            model_ref(source, model)
        case syntax.ExportModel():
            check_export(statement)
        case syntax.DropModel(model=model) | syntax.ShowEmbeddings(model=model):
            model_ref(source, model)
    return []


def _notices(values: dict[str, Any], model: ModelType | None = None) -> list[str]:
    return [
        f"{name} has no effect here: {why}." for name, why in moot_options(values, model).items()
    ]


def _check_scoring(
    statement: syntax.Predict
    | syntax.Evaluate
    | syntax.Explain
    | syntax.Recommend
    | syntax.Promote,
) -> dict[str, Any]:
    source, verb = statement.source, type(statement).__name__.upper()
    values = option_values(source, statement.options)
    with at(source, statement.model, statement.options):
        statement_settings(verb, STATEMENT_GROUPS[verb][0][1], values)
        _check_write(statement, values)
        if values.get("summary.file"):
            require_extra("matplotlib", "plots", "Pictures")
    model_ref(source, statement.model)
    if isinstance(statement, syntax.Promote):
        with at(source, statement.alias):
            parse_alias(statement.alias.text)
    if isinstance(statement, syntax.Explain) and statement.explainer is not None:
        with at(source, statement.explainer):
            check_explainer(statement.explainer.text)
    return values


def _check_write(statement: syntax.Statement, values: dict[str, Any]) -> None:
    given = [name for name in ("predict.mode", "predict.partition_by") if values.get(name)]
    if given and getattr(statement, "table", None) is None:
        raise OptionError(
            given[0], f"{given[0]} needs a table: write TO PREDICT table.column.", False
        )
    if len(given) == 2 and values["predict.mode"].lower() == "append":
        raise OptionError(
            "predict.mode", "predict.partition_by replaces rows. Leave predict.mode out."
        )


def check_export(statement: syntax.ExportModel) -> ExportOptions:
    source = statement.source
    model_ref(source, statement.model)
    with at(source, statement.model, statement.options):
        options = statement_settings(
            "EXPORT", ExportOptions, option_values(source, statement.options)
        )
        if options.since is not None and options.format != "delta":
            raise OptionError("export.since", "export.since needs export.format = delta.", False)
    return options


def check_train(statement: syntax.Train) -> CheckedTrain:
    source = statement.source
    with at(source, statement.model_type, statement.options):
        model_type = find_model(statement.model_type.text)
        values = option_values(source, statement.options)
        settings = _read_settings(model_type, values, statement.warm_start is not None)
        purpose_of(settings)
        if model_type.trees:
            require_extra("xgboost", "xgboost", "Tree models")
        if model_type.is_own:
            require_module(model_type.name)
    requests = read_requests(source, statement.columns, model_type.groups)
    into = model_ref(source, statement.into)
    if not into.is_bare:
        message = "INTO takes a name without @: each training adds the next version."
        raise source.error(message, statement.into.span)
    if statement.warm_start is not None:
        model_ref(source, statement.warm_start)
    elif not statement.labels and not model_type.retrieves:
        raise source.error(missing_label_text(model_type), statement.into.span)
    else:
        _check_columns(statement, model_type, requests)
    if len({label.text.lower() for label in statement.labels}) < len(statement.labels):
        raise source.error("A label is named twice.", statement.labels[-1].span)
    if len(statement.labels) > 1 and not model_type.has_many_labels:
        raise source.error(
            f"{model_type.name} takes one label. MMoE takes several.", statement.labels[1].span
        )
    return CheckedTrain(settings, values, into, requests)


def _check_columns(statement: syntax.Train, model: ModelType, requests: list[Request]) -> None:
    message = None
    if model.retrieves and {request.group for request in requests} != {"user", "item"}:
        message = f"{model.name} needs each column on a side: COLUMN … FOR user COLUMN … FOR item."
    if model.name == "DIN" and not any(request.share for request in requests):
        message = "DIN needs a history, such as COLUMN SEQUENCE(history, 50, share = item_id)."
    if message is not None:
        raise statement.source.error(message, statement.model_type.span)


def _read_settings(model: ModelType, values: dict[str, Any], inherits: bool) -> TrainSettings:
    """The arguments of an optimizer or loss that is inherited are checked once it is known."""
    if inherits:
        with suppress(OptionError):
            return TrainSettings.read(model, values)
        values = {
            k: v
            for k, v in values.items()
            if not k.partition(".")[0].endswith(("optimizer", "loss"))
        }
    return TrainSettings.read(model, values)


def missing_label_text(model: ModelType) -> str:
    return f"{model.name} needs a label. Add LABEL and its column before INTO."


def model_ref(source: Source, name: syntax.Name) -> ModelRef:
    with at(source, name):
        return ModelRef.parse(name.text)


def check_column_count(source: Source, query: syntax.Query, columns: list[str]) -> None:
    if len(columns) > MAX_COLUMNS:
        message = f"The query has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}."
        raise source.error(f"{message} Select fewer, or pack numbers into lists.", query.span)
