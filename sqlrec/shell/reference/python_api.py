"""The page docs/python.md: the public functions and classes, with their docstrings."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields

import sqlrec
from sqlrec.session import Session
from sqlrec.shell.reference.markdown import code, page, plain, table
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.spec import events

# These classes have further methods, which only sqlrec's own shells and server are meant to call.
_PUBLIC_METHODS: dict[type, tuple[str, ...]] = {
    Session: ("sql", "register", "unregister", "check", "run", "compile", "close"),
    sqlrec.Result: ("rows", "df", "arrow"),
    LoadedModel: ("predict", "recommend", "similar", "search"),
}
_UPDATES = (
    events.Started,
    events.Progress,
    events.Validated,
    events.Notice,
    events.Features,
    events.Chart,
)
_INTRODUCTION = """\
`sqlrec.connect` opens a session, which runs statements. `sqlrec.load_model` loads a trained
model into your own process, to score rows and make lists with no database.
[Installing and running](usage.md#python) has an example of both."""


def python_page() -> str:
    paragraphs = []
    for function in (sqlrec.connect, sqlrec.load_model):
        paragraphs += _function(f"## sqlrec.{function.__name__}", function)
    for owner, method_names in _PUBLIC_METHODS.items():
        paragraphs += [f"## {owner.__name__}", _docstring(owner)]
        for name in method_names:
            paragraphs += _function(f"### {owner.__name__}.{name}", getattr(owner, name))
    paragraphs += ["## sqlrec.Error", _docstring(sqlrec.Error), *_updates()]
    return page("Python API", _INTRODUCTION, paragraphs)


def _function(heading: str, function: Callable[..., object]) -> list[str]:
    """The signature is shown without its types, which the docstring gives in words."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    call = f"{function.__name__}{inspect.Signature(parameters)}"
    return [heading, f"```text\n{call}\n```", _docstring(function)]


def _updates() -> Iterator[str]:
    rows = []
    for update in _UPDATES:
        field_names = ", ".join(code(field.name) for field in fields(update))
        summary = _docstring(update).partition("\n\n")[0]
        rows.append((code(update.__name__), field_names, plain(summary)))
    yield "## Updates"
    yield (
        "The `listener` of `connect` is called with these objects while a statement runs. "
        f"Import their classes from `{events.__name__}`."
    )
    yield table(("Class", "Fields", "Meaning"), rows)


def _docstring(documented: object) -> str:
    return inspect.getdoc(documented) or ""
