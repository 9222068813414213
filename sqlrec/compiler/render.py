"""Writes the Python program that a worker runs for a statement, from a file of templates/.

Every value that a template prints goes through `literal`. So whatever a user typed enters a program
only as an escaped literal, and never as code.
"""

import dataclasses
import json
import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlrec.language.syntax import Statement, Training
from sqlrec_runtime import __version__
from sqlrec_runtime.errors import redact
from sqlrec_runtime.spec.options.search import PREFIXES, RETRAIN_FILE

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from jinja2 import Environment


def write_program(template: str, folder: Path, statement: Statement, /, **values: object) -> Path:
    """Writes program.py, and statement.sql without secrets, to `folder`. Returns the program."""
    program = folder / "program.py"
    text = _environment().get_template(template).render(**values)
    program.write_text(text, encoding="utf-8")
    (folder / "statement.sql").write_bytes(redact(statement.source.masked).encode())
    return program


def write_statement_pieces(folder: Path, statement: Training) -> None:
    """Writes the statement in pieces, so that tuning can show it with the settings that it chose.

    They are the text before the options, the options that are not searched, and the text after.
    """
    source = statement.source
    start = statement.model_type.span.end
    # The masked text up to the model's name. This cuts nothing if a secret stands after the name.
    head = source.masked.removesuffix(source.text[start:])
    text = source.hide_secrets(source.text)
    fixed = [
        redact(text[slice(*option.span)])
        for option in statement.options
        if not option.name.text.lower().startswith((*PREFIXES, "tune."))
    ]
    # If nothing was cut, take `text`, whose stars keep the offsets of the original.
    before = text[:start] if head == source.masked else head
    pieces = [redact(before), fixed, redact(text[statement.options[-1].span.end :])]
    (folder / RETRAIN_FILE).write_text(json.dumps(pieces), "utf-8")


def literal(value: object) -> str:
    """Returns Python source for a plain value, or for a dataclass of plain values."""
    if isinstance(value, str):
        return '"' + "".join('\\"' if char == '"' else repr(char)[1:-1] for char in value) + '"'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{type(value).__name__}({', '.join(_arguments(value))})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, bool | int | float | None):
        return repr(value)
    raise TypeError(f"{type(value).__name__} has no literal")


def _arguments(value: "DataclassInstance") -> list[str]:
    """Returns the source of a dataclass's arguments: the first, and those not at their default."""
    # Keyword-only fields go last, since the first argument is written without its name.
    first, *rest = sorted(dataclasses.fields(value), key=lambda field: bool(field.kw_only))
    arguments = [literal(getattr(value, first.name))]
    for field in rest:
        default = field.default_factory() if callable(field.default_factory) else field.default
        if getattr(value, field.name) != default:
            arguments.append(f"{field.name}={literal(getattr(value, field.name))}")
    return arguments


def _class_names(value: object) -> set[str]:
    """Returns the names of all dataclasses within a value, which a program must import."""
    if isinstance(value, list | tuple):
        return set().union(*map(_class_names, value))
    if dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {type(value).__name__} | _class_names(parts)
    return set()


@cache
def _environment() -> "Environment":
    import jinja2  # Checking a script does not need it.

    package = Path(__file__).parents[1]
    folder = package / "_templates"
    if not folder.is_dir():  # An editable install has no copy of the templates in the package.
        folder = package.parent / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, _Code) else literal(value),
    )
    environment.filters["imports"] = lambda value: _Code(", ".join(sorted(_class_names(value))))
    environment.globals["version"] = _Code(__version__)
    return environment


class _Code(str):
    """Text that a template prints as it is. Everything else goes through `literal`."""
