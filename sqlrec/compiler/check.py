"""Checks what needs no database and no store: the names and values of models and options."""

from dataclasses import dataclass, field
from typing import Any

from sqlrec.compiler.columns import Request, read_requests
from sqlrec.compiler.options import at, option_values
from sqlrec.language import syntax
from sqlrec.language.limits import MAX_COLUMNS
from sqlrec.language.source import Source
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.spec.settings import TrainSettings, evaluate_settings, predict_settings
from sqlrec_runtime.store.references import ModelRef, parse_alias

_UNAVAILABLE = {
    syntax.Explain: "TO EXPLAIN",
    syntax.Recommend: "TO RECOMMEND",
    syntax.Promote: "TO PROMOTE",
    syntax.ShowEmbeddings: "SHOW EMBEDDINGS",
    syntax.ExportModel: "EXPORT MODEL",
}


@dataclass(frozen=True)
class CheckedTrain:
    settings: TrainSettings
    values: dict[str, Any]
    into: ModelRef
    requests: list[Request] = field(default_factory=list)


def check(statement: syntax.Statement) -> None:
    source = statement.source
    if type(statement) in _UNAVAILABLE:
        message = f"{_UNAVAILABLE[type(statement)]} is not available in this release."
        raise source.error(message, statement.model.span)  # type: ignore[attr-defined]
    match statement:
        case syntax.Train():
            check_train(statement)
        case syntax.Predict(model=model, options=options):
            with at(source, model, options):
                predict_settings(option_values(source, options))
            model_ref(source, model)
        case syntax.Evaluate(model=model, options=options):
            with at(source, model, options):
                evaluate_settings(option_values(source, options))
            model_ref(source, model)
        case syntax.AlterModel(model=model, alias=alias):
            model_ref(source, model)
            with at(source, alias):
                parse_alias(alias.text)
        case syntax.ShowVersions(model=model):
            if not model_ref(source, model).is_bare:
                raise source.error("SHOW VERSIONS takes a name without @.", model.span)
        case syntax.ShowTrain(model=model) | syntax.ShowFeatures(model=model):
            model_ref(source, model)
        case syntax.DropModel(model=model):
            model_ref(source, model)


def check_train(statement: syntax.Train) -> CheckedTrain:
    source = statement.source
    with at(source, statement.model_type, statement.options):
        model_type = find_model(statement.model_type.text)
        values = option_values(source, statement.options)
        settings = TrainSettings.read(model_type, values)
    requests = read_requests(source, statement.columns, model_type.groups)
    into = model_ref(source, statement.into)
    if not into.is_bare:
        message = "INTO takes a name without @: each training adds the next version."
        raise source.error(message, statement.into.span)
    if statement.warm_start is not None:
        message = "Warm start (USING) is not available in this release."
        raise source.error(message, statement.warm_start.span)
    if not statement.labels:
        message = f"{model_type.name} needs a label. Add LABEL and its column before INTO."
        raise source.error(message, statement.into.span)
    if len(statement.labels) > 1:
        raise source.error(f"{model_type.name} takes one label.", statement.labels[1].span)
    return CheckedTrain(settings, values, into, requests)


def model_ref(source: Source, name: syntax.Name) -> ModelRef:
    with at(source, name):
        return ModelRef.parse(name.text)


def check_column_count(source: Source, query: syntax.Query, columns: list[str]) -> None:
    if len(columns) > MAX_COLUMNS:
        message = f"The query has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}."
        raise source.error(f"{message} Select fewer, or pack numbers into lists.", query.span)
