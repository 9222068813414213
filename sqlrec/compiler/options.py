"""Converts a statement's options and names to plain values, and points errors at their text.

Most checks raise errors that know nothing of the statement. Inside `with at(…)`, such an error gets
a line, a column and a caret.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from sqlrec.language import syntax
from sqlrec.language.source import Source, StatementError
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.store.references import ModelRef, parse_alias, parse_experiment

OptionValue = bool | int | float | str | list["OptionValue"] | None
OptionValues = dict[str, OptionValue]

# What these words mean without quotes
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def option_values(source: Source, options: Sequence[syntax.Option]) -> OptionValues:
    """Returns the values of a WITH clause, by their names in lower case.

    Raises an Error if an option is set twice.
    """
    values: OptionValues = {}
    for option in options:
        name = option.name.text.lower()
        if name in values:
            raise source.error(f"{name} is set twice. Remove one.", option.name.span)
        values[name] = value_of(source, option.value)
    return values


def value_of(source: Source, expression: syntax.Expression) -> OptionValue:
    """Returns an option's value. Raises an Error if it is no number, word, string or list."""
    match expression:
        case syntax.Number(value):
            return value
        case syntax.Name(text, quoted):
            return text if quoted else _WORDS.get(text.lower(), text)
        case syntax.List(items):
            return [value_of(source, item) for item in items]
    raise source.error("Expected a number, a word, a string or a list.", expression.span)


def model_ref(source: Source, name: syntax.Name) -> ModelRef:
    with at(source, name):
        return ModelRef.parse(name.text)


def alias_name(source: Source, name: syntax.Name) -> str:
    with at(source, name):
        return parse_alias(name.text)


def experiment_name(source: Source, name: syntax.Name) -> str:
    with at(source, name):
        return parse_experiment(name.text)


def ignored_notices(names: Iterable[str], model: ModelType | None = None) -> list[str]:
    """Returns a notice for each of these options that is accepted but has no effect."""
    reasons = ignored_options(names, model)
    return [f"{name} has no effect here: {why}." for name, why in reasons.items()]


@contextmanager
def at(source: Source, node: syntax.Node, options: Sequence[syntax.Option] = ()) -> Iterator[None]:
    """Gives the block's errors a caret: under the option that they name, or else under `node`."""
    try:
        yield
    except StatementError:
        raise
    except Error as error:
        if isinstance(error, OptionError):
            for option in options:
                if option.name.text.lower() == error.option:
                    node = option.value if error.in_value else option.name
        raise source.error(str(error), node.span) from None


@contextmanager
def blamed_on(option: str) -> Iterator[None]:
    """Turns the block's errors into errors of `option`, so that `at` points at its value."""
    try:
        yield
    except Error as error:
        raise OptionError(option, str(error)) from None
