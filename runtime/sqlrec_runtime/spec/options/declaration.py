"""The building blocks for declaring the options after WITH, and for checking their values.

An option *group* is a pydantic model whose fields are options under one prefix: the field `epoch`
of the group under "train." is the option train.epoch. The annotated types here accept the forms in
which a statement or a variable may give a value.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.values.durations import seconds_in


class OptionError(Error):
    """An option is wrong.

    The message points at the value of `option` if `in_value`, or else at its name.
    """

    def __init__(self, option: str, message: str, in_value: bool = True) -> None:
        super().__init__(message)
        self.option = option
        self.in_value = in_value


class OptionGroup(BaseModel):
    """The options under one prefix. Checks, completion, help and docs all come from these."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, protected_namespaces=()
    )


Groups = list[tuple[str, type[OptionGroup]]]  # Each with its prefix


def option(default: object, description: str, **limits: Any) -> Any:
    """Declares a field of an OptionGroup. Users read `description` in help and in docs/options.md."""
    return Field(default, description=description, **limits)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def as_list(value: object) -> Sequence[object]:
    """Reads a value as a list: a list stays, text in brackets is split, and anything else is wrapped."""
    pattern = r"\[(.*)\]|\((.*)\)"
    inside = re.fullmatch(pattern, value.strip()) if isinstance(value, str) else None
    if inside:  # A variable's list comes as text.
        items = (item.strip(" '\"") for item in (inside[1] or inside[2] or "").split(","))
        return list(filter(None, items))
    return value if isinstance(value, list | tuple) else [value]


def _as_names(value: object) -> object:
    """Like `as_list`, but comma-separated text needs no brackets."""
    if isinstance(value, str) and not value.startswith("["):
        return [name.strip() for name in value.split(",") if name.strip()]
    return as_list(value)


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _as_seconds(value: object) -> object:
    if not isinstance(value, str):
        return _not_boolean(value)
    try:
        return float(value)  # A variable's number comes as text.
    except ValueError:
        return seconds_in(value)


def _checked_length(value: object) -> object:
    """Checks a length of time. Text with a unit stays text, and anything else becomes a number.

    The two must stay apart, since what a bare number means depends on the column FOR time.
    """
    length = _as_seconds(value)
    if not isinstance(length, int | float) or not 0 < length < math.inf:
        raise ValueError("give a number above 0, or a length such as '7 days'")
    has_unit = isinstance(value, str) and value.strip()[-1].isalpha()
    return value if has_unit else length


Numeric = BeforeValidator(_not_boolean)  # Refuses true and false, which pydantic takes for numbers
InSeconds = BeforeValidator(_as_seconds)  # Also accepts a length such as '5 minutes'
Listed = BeforeValidator(as_list)  # Also accepts a single value, or a list written as text
# Ignores case
Folded = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

# Up to 2**53, a float holds every integer exactly.
Count = Annotated[int, Field(ge=1, le=2**53), Numeric]
Whole = Annotated[int, Field(ge=0, le=2**53), Numeric]
Positive = Annotated[float, Field(gt=0), Numeric]
NonNegative = Annotated[float, Field(ge=0), Numeric]
Seconds = Annotated[float, Field(gt=0), InSeconds]
# A length of time between events: text such as '7 days', or a bare number
TimeLength = Annotated[float | str, BeforeValidator(_checked_length)]
Rate = Annotated[float, Field(ge=0, lt=1), Numeric]
ColumnName = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[ColumnName], BeforeValidator(_as_names)]

Group = TypeVar("Group", bound=OptionGroup)


def read_group(group: type[Group], prefix: str, values: Mapping[str, object]) -> Group:
    """Builds a group from those options in `values` that belong to it under `prefix`.

    A bad value raises an OptionError. The names of other options are not checked.
    """
    names = {prefix + name: name for name in group.model_fields}
    try:
        return group(**{names[name]: value for name, value in values.items() if name in names})
    except ValidationError as error:
        raise _option_error(error, group, prefix) from None


def _option_error(error: ValidationError, group: type[OptionGroup], prefix: str) -> OptionError:
    """Rewords pydantic's first complaint for the user."""
    fault = error.errors()[0]
    field = str(fault["loc"][0])
    name = prefix + field
    value = fault["input"]
    if fault["type"] == "literal_error":
        choices = literal_choices(group.model_fields[field].annotation)
        message = f"{name} cannot be {_spelled(value)}.{suggest(str(value), choices)}"
    elif fault["type"] == "value_error":
        message = f"{name} cannot be {_spelled(value)}: {fault['ctx']['error']}"
    else:
        # "Input should be a valid integer, …" becomes "it should be an integer".
        rule = fault["msg"].partition(",")[0].replace("Input", "it").replace("a valid ", "a ")
        message = f"{name} cannot be {_spelled(value)}: {rule.replace('a int', 'an int')}"
        # Other tools take 0 or -1 to mean "none" or "no limit". Here the option is left out for that.
        if value in (0, -1) and group.model_fields[field].default is None:
            message += ", or be left out"
    return OptionError(name, message if message[-1] in ".?" else f"{message}.")


def only(group: type[OptionGroup], *names: str) -> type[OptionGroup]:
    """A new group with only the named options, for models to which the others mean nothing."""
    fields: dict[str, Any] = {
        name: (group.model_fields[name].annotation, group.model_fields[name]) for name in names
    }
    return create_model(group.__name__, __base__=OptionGroup, **fields)


def literal_choices(annotation: object) -> list[str]:
    """The strings that the Literals within a type annotation allow."""
    if isinstance(annotation, str):
        return [annotation]
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated:
        parts = parts[:1]  # The rest are validators.
    return [choice for part in parts for choice in literal_choices(part)]


def names_in(groups: Iterable[tuple[str, type[OptionGroup]]]) -> list[str]:
    """The full names of all options in these groups."""
    return [prefix + name for prefix, group in groups for name in group.model_fields]


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)[:60]
