"""Checks what needs no database and no store: the names and values of models and options.

language/verbs.py names each statement's check. Some return notices.
"""

from pkgutil import resolve_name
from typing import Any

from sqlrec.compiler.command import check_command
from sqlrec.compiler.optimization import check_problem
from sqlrec.compiler.options import at, model_ref, option_values
from sqlrec.compiler.training import check_train
from sqlrec.language import syntax
from sqlrec.language.verbs import verb_of
from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.spec.explainers import check_explainer
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionError, names_in
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS, statement_settings
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.verbs import ExportOptions
from sqlrec_runtime.store.references import parse_alias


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


def check_scoring(statement: Any) -> list[str]:
    """For any statement that runs a stored model on a query's rows."""
    source, verb = statement.source, type(statement).__name__.upper()
    values = option_values(source, statement.options)
    with at(source, statement.model, statement.options):
        statement_settings(verb, STATEMENT_GROUPS[verb][0][1], values)
    check_model(statement)
    taken = names_in(STATEMENT_GROUPS[verb])
    return _notices({name: value for name, value in values.items() if name not in taken})


def check_predict(statement: syntax.Predict) -> list[str]:
    notices = check_scoring(statement)
    with at(statement.source, statement.model, statement.options):
        _check_write(statement, option_values(statement.source, statement.options))
    return notices


def check_lists(statement: syntax.Recommend | syntax.Evaluate | syntax.Promote) -> list[str]:
    notices, source = check_scoring(statement), statement.source
    rankers = _rankers_of(statement)
    for name in rankers:
        model_ref(source, name)
        if isinstance(statement, syntax.Recommend) and statement.similar:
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


def check_optimize(statement: syntax.Maximize | syntax.Minimize) -> list[str]:
    return check_problem(statement).notices


def check_run(statement: syntax.Run) -> list[str]:
    arguments, image = check_command(statement), statement.image.text
    ignored = arguments.ignored if arguments else {}
    notices = [f"--{name} has no effect here: {why}." for name, why in ignored.items()]
    if image.lower() != "local":
        notices.append(f"The image {image} has no effect here: the program runs on this machine.")
    return notices


def check_export(statement: syntax.ExportModel) -> None:
    export_options(statement)


def export_options(statement: syntax.ExportModel) -> ExportOptions:
    source = statement.source
    model_ref(source, statement.model)
    with at(source, statement.model, statement.options):
        options = statement_settings(
            "EXPORT", ExportOptions, option_values(source, statement.options)
        )
        if options.since is not None and options.format != "delta":
            raise OptionError("export.since", "export.since needs export.format = delta.", False)
    return options


def _rankers_of(statement: syntax.Statement) -> list[syntax.Name]:
    if isinstance(statement, syntax.Recommend):
        return [statement.ranker] if statement.ranker else []
    return list(filter(None, statement.rankers)) if isinstance(statement, syntax.Evaluate) else []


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


def _notices(values: dict[str, Any], model: ModelType | None = None) -> list[str]:
    return [
        f"{name} has no effect here: {why}." for name, why in ignored_options(values, model).items()
    ]
