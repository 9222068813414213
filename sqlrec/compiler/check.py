"""Checks what needs no database and no store: the names and values of models and options."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from sqlrec.compiler.columns import Request, read_requests
from sqlrec.compiler.options import at, option_values
from sqlrec.language import syntax
from sqlrec.language.limits import MAX_COLUMNS
from sqlrec.language.source import Source
from sqlrec.language.verbs import verb_of
from sqlrec_runtime.errors import Error, require_extra
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.explainers import check_explainer
from sqlrec_runtime.spec.groups import STATEMENT_GROUPS, statement_settings
from sqlrec_runtime.spec.ignored_options import ignored_options
from sqlrec_runtime.spec.models import ModelType
from sqlrec_runtime.spec.options import ExportOptions
from sqlrec_runtime.spec.rules import Rules
from sqlrec_runtime.spec.search_checks import own_space
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.references import ModelRef, parse_alias

_SIDES = ("user", "item", "time")


@dataclass(frozen=True)
class CheckedTrain:
    settings: TrainSettings
    values: dict[str, Any]
    into: ModelRef
    requests: list[Request] = field(default_factory=list)


def check(statement: syntax.Statement) -> list[str]:
    """Returns notices about the options that will change nothing."""
    verb = verb_of(statement)
    return (resolve_name(f"{__name__}:{verb.check}")(statement) if verb else None) or []


def check_training(statement: syntax.Train) -> list[str]:
    checked = check_train(statement)
    return _notices(checked.values, checked.settings.model_type)


def check_model(statement: Any) -> None:
    if hasattr(statement, "model"):
        model_ref(statement.source, statement.model)


def check_alias(statement: syntax.AlterModel | syntax.Promote) -> None:
    check_model(statement)
    with at(statement.source, statement.alias):
        parse_alias(statement.alias.text)


def check_versions(statement: syntax.ShowVersions) -> None:
    if not model_ref(statement.source, statement.model).is_bare:
        raise statement.source.error("SHOW VERSIONS takes a name without @.", statement.model.span)


def _notices(values: dict[str, Any], model: ModelType | None = None) -> list[str]:
    return [
        f"{name} has no effect here: {why}." for name, why in ignored_options(values, model).items()
    ]


def check_scoring(statement: Any) -> list[str]:
    """For any statement that runs a stored model on a query's rows."""
    source, verb = statement.source, type(statement).__name__.upper()
    values = option_values(source, statement.options)
    with at(source, statement.model, statement.options):
        statement_settings(verb, STATEMENT_GROUPS[verb][0][1], values)
    check_model(statement)
    return _notices(values)


def check_predict(statement: syntax.Predict) -> list[str]:
    notices = check_scoring(statement)
    with at(statement.source, statement.model, statement.options):
        _check_write(statement, option_values(statement.source, statement.options))
    return notices


def check_lists(statement: syntax.Recommend | syntax.Evaluate | syntax.Promote) -> list[str]:
    notices, source = check_scoring(statement), statement.source
    rankers = list(
        filter(None, getattr(statement, "rankers", [getattr(statement, "ranker", None)]))
    )
    for name in rankers:
        model_ref(source, name)
        if getattr(statement, "similar", False):
            raise source.error(
                "SIMILAR has no user for a ranker to read. Leave THEN out.", name.span
            )
    with at(source, statement.model, statement.options):
        values = option_values(source, statement.options)
        Rules.read(type(statement).__name__.upper(), values).check(bool(rankers))
    return notices


def check_evaluate(statement: syntax.Evaluate) -> list[str]:
    notices, source = check_lists(statement), statement.source
    for name in statement.others:
        model_ref(source, name)
    if statement.into is None and "evaluate.mode" in option_values(source, statement.options):
        with at(source, statement.model, statement.options):
            raise OptionError("evaluate.mode", "evaluate.mode needs a table: add INTO.", False)
    return notices


def check_explain(statement: syntax.Explain) -> list[str]:
    notices, source = check_scoring(statement), statement.source
    if option_values(source, statement.options).get("summary.file"):
        with at(source, statement.model):
            require_extra("matplotlib", "plots", "Pictures")
    if statement.explainer is not None:
        with at(source, statement.explainer):
            check_explainer(statement.explainer.text)
    return notices


def check_promote(statement: syntax.Promote) -> list[str]:
    notices = check_lists(statement)
    check_alias(statement)
    return notices


def check_exporting(statement: syntax.ExportModel) -> None:
    check_export(statement)


def _check_write(statement: syntax.Predict, values: dict[str, Any]) -> None:
    given = [name for name in ("predict.mode", "predict.partition_by") if values.get(name)]
    if given and statement.table is None:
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
        for name in settings.space.keys() & values.keys():
            raise OptionError(name, f"{name} is both set and searched. Remove one.", False)
        if space := own_space(settings, values, statement.warm_start is not None):
            values |= space
            settings = _read_settings(model_type, values, statement.warm_start is not None)
        model_type.check_installed()
        if (first_stage := settings.negatives.negatives_from) is not None:
            try:
                ModelRef.parse(first_stage)
            except Error as error:
                raise OptionError("train.negatives_from", str(error)) from None
    draws = settings.negatives.negatives is not None
    requests = read_requests(source, statement.columns, [*model_type.groups, *_SIDES * draws])
    needed = {"item"} if first_stage else {"user", "item"}
    if draws and not needed <= {each.group for each in requests}:
        message = (
            "train.negatives needs each column on a side: COLUMN … FOR user COLUMN … FOR item."
        )
        raise source.error(message, statement.model_type.span)
    if draws and statement.labels[1:]:
        raise source.error(
            "train.negatives goes with one label, or none.", statement.labels[1].span
        )
    into = model_ref(source, statement.into)
    if not into.is_bare:
        message = "INTO takes a name without @: each training adds the next version."
        raise source.error(message, statement.into.span)
    if statement.warm_start is not None and (
        model_type.learns_from_events or model_type.tunes_itself
    ):
        message = f"{model_type.name} is fitted anew on all its rows each time. Leave USING out."
        raise source.error(message, statement.warm_start.span)
    if statement.warm_start is not None:
        model_ref(source, statement.warm_start)
    elif not statement.labels and not settings.has_only_positives:
        raise source.error(missing_label_text(model_type), statement.into.span)
    else:
        _check_columns(statement, model_type, requests)
    if len({label.text.lower() for label in statement.labels}) < len(statement.labels):
        raise source.error("A label is named twice.", statement.labels[-1].span)
    if len(statement.labels) > 1 and not model_type.takes_several_labels:
        raise source.error(
            f"{model_type.name} takes one label. MMoE takes several.", statement.labels[1].span
        )
    return CheckedTrain(settings, values, into, requests)


def _check_columns(statement: syntax.Train, model: ModelType, requests: list[Request]) -> None:
    groups, has_history = {each.group for each in requests}, any(each.share for each in requests)
    if message := model.column_fault(groups, has_history):
        raise statement.source.error(message, statement.model_type.span)


def _read_settings(model: ModelType, values: dict[str, Any], inherits: bool) -> TrainSettings:
    """The arguments of an optimizer or loss that is inherited are checked once it is known."""
    if inherits:
        with suppress(OptionError):
            return TrainSettings.read(model, values)
        values = {
            k: v
            for k, v in values.items()
            if not re.match(r"((range|choice)\.)?\w*(optimizer|loss)\.", k)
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
