"""The options of TO MAXIMIZE and TO MINIMIZE.

The *unknown* is the variable to solve for. It has one value for each row of the query, and its
*keys* are the columns that identify a row.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from sqlrec_runtime.errors import closest
from sqlrec_runtime.spec.options.declaration import (
    Groups,
    OptionError,
    OptionGroup,
    Seconds,
    option,
    read_group,
)

# The names that may follow USING, each with the description that completion shows
SOLVERS = {"highs": "The solver", "glpk": "SQLFlow's solver. HiGHS takes its place."}


class Domain(NamedTuple):
    """The values that the unknown can take. Both bounds are included."""

    lower: float
    upper: float
    is_integer: bool


# The values of var_type
DOMAINS = {
    "Binary": Domain(0, 1, is_integer=True),
    "Integers": Domain(-math.inf, math.inf, is_integer=True),
    "PositiveIntegers": Domain(1, math.inf, is_integer=True),
    "NegativeIntegers": Domain(-math.inf, -1, is_integer=True),
    "NonPositiveIntegers": Domain(-math.inf, 0, is_integer=True),
    "NonNegativeIntegers": Domain(0, math.inf, is_integer=True),
    "Reals": Domain(-math.inf, math.inf, is_integer=False),
    # A linear program has no open bounds, so these two include 0.
    "PositiveReals": Domain(0, math.inf, is_integer=False),
    "NegativeReals": Domain(-math.inf, 0, is_integer=False),
    "NonPositiveReals": Domain(-math.inf, 0, is_integer=False),
    "NonNegativeReals": Domain(0, math.inf, is_integer=False),
}
_SPELLINGS = {name.lower(): name for name in DOMAINS}
_DomainName = Annotated[
    Literal[*DOMAINS],  # type: ignore[valid-type]
    BeforeValidator(lambda value: _SPELLINGS.get(str(value).lower(), value)),
]
# Matches the option `variables`, as in pick(user_id, item_id): the unknown, then any keys
_VARIABLES = re.compile(r"([^(),]++)(?:\(([^()]++)\))?")


class UnknownOptions(OptionGroup):
    variables: str | None = option(
        None,
        "The name of the unknown to solve for, and the columns that identify its rows, as in "
        '"pick(user_id, item_id)".',
    )
    var_type: _DomainName | None = option(None, "The values that the unknown can take.")


class SolverOptions(OptionGroup):
    seconds: Seconds | None = option(
        None, "Stop after this many seconds, and write the best solution so far with a warning."
    )


OPTIMIZATION_GROUPS: Groups = [("solver.", SolverOptions), ("", UnknownOptions)]


@dataclass(frozen=True)
class OptimizationSettings:
    """The checked options of one problem."""

    unknown: str
    keys: list[str]
    domain: Domain
    seconds: float | None

    @classmethod
    def read(cls, values: Mapping[str, object]) -> "OptimizationSettings":
        options = read_group(UnknownOptions, "", values)
        if options.variables is None or options.var_type is None:
            raise OptionError(
                "variables" if options.variables is None else "var_type",
                'Name the unknown and its type, as in WITH variables = "pick(user_id, item_id)", '
                'var_type = "Binary".',
            )
        match = _VARIABLES.fullmatch(options.variables.strip())
        names = [""]
        if match:
            key_list = match[2] or match[1]  # Without brackets, the unknown's name is the key too.
            names = [match[1], *key_list.split(",")]
        unknown, *keys = (name.strip().strip('"`') for name in names)
        if not (unknown and all(keys)):
            message = 'Write one unknown and its key columns, as in "pick(user_id, item_id)".'
            raise OptionError("variables", message)
        folded = {key.casefold() for key in keys}
        if len(folded) < len(keys):
            raise OptionError("variables", "A key is named twice. Remove one.")
        if len(keys) > 1 and unknown.casefold() in folded:
            raise OptionError("variables", f"{unknown} is a key. Give the unknown another name.")
        seconds = read_group(SolverOptions, "solver.", values).seconds
        return cls(unknown, keys, DOMAINS[options.var_type], seconds)

    @property
    def result_column(self) -> str:
        """The name of the solution's column, which must differ from that of the key."""
        is_also_the_key = self.unknown.casefold() == self.keys[0].casefold()
        return f"{self.unknown}_value" if is_also_the_key else self.unknown


def ignored_solver_options(names: Iterable[str]) -> dict[str, str]:
    """The options of SQLFlow's solving service, each with the reason that it changes nothing."""
    reasons = {}
    for name in names:
        if name.startswith(("data.", "worker.")):
            reasons[name] = "the problem is solved on this machine."
        elif name.startswith("solver."):
            short_name = name.removeprefix("solver.")
            if short_name not in SolverOptions.model_fields:
                likely_name = closest(short_name, SolverOptions.model_fields)
                hint = f" Did you mean solver.{likely_name}?" if likely_name else ""
                reasons[name] = f"it is not passed to the solver, HiGHS.{hint}"
    return reasons
