"""The options of TO MAXIMIZE and TO MINIMIZE, and what they say of the unknown."""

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

SOLVERS = {"highs": "The solver", "glpk": "SQLFlow's solver. HiGHS takes its place."}


class Domain(NamedTuple):
    lower: float
    upper: float
    is_integer: bool


DOMAINS = {
    "Binary": Domain(0, 1, True),
    "Integers": Domain(-math.inf, math.inf, True),
    "PositiveIntegers": Domain(1, math.inf, True),
    "NegativeIntegers": Domain(-math.inf, -1, True),
    "NonPositiveIntegers": Domain(-math.inf, 0, True),
    "NonNegativeIntegers": Domain(0, math.inf, True),
    "Reals": Domain(-math.inf, math.inf, False),
    # A linear program has no open bounds, so these two include 0.
    "PositiveReals": Domain(0, math.inf, False),
    "NegativeReals": Domain(-math.inf, 0, False),
    "NonPositiveReals": Domain(-math.inf, 0, False),
    "NonNegativeReals": Domain(0, math.inf, False),
}
_SPELLINGS = {name.lower(): name for name in DOMAINS}
_DomainName = Annotated[
    Literal[*DOMAINS],  # type: ignore[valid-type]
    BeforeValidator(lambda value: _SPELLINGS.get(str(value).lower(), value)),
]
_VARIABLES = re.compile(r"([^(),]++)(?:\(([^()]++)\))?")


class UnknownOptions(OptionGroup):
    variables: str | None = option(
        None, 'The unknown, and the columns that label its rows: "pick(user_id, item_id)".'
    )
    var_type: _DomainName | None = option(None, "The values that the unknown can take.")


class SolverOptions(OptionGroup):
    seconds: Seconds | None = option(
        None, "Stop after this long with the best solution so far, and say so."
    )


OPTIMIZATION_GROUPS: Groups = [("solver.", SolverOptions), ("", UnknownOptions)]


@dataclass(frozen=True)
class OptimizationSettings:
    unknown: str
    keys: list[str]
    domain: Domain
    seconds: float | None

    @classmethod
    def read(cls, values: Mapping[str, object]) -> "OptimizationSettings":
        given = read_group(UnknownOptions, "", values)
        if given.variables is None or given.var_type is None:
            raise OptionError(
                "variables" if given.variables is None else "var_type",
                'Name the unknown and its type, as in WITH variables = "pick(user_id, item_id)", '
                'var_type = "Binary".',
            )
        found = _VARIABLES.fullmatch(given.variables.strip())
        names = [found[1], *(found[2] or found[1]).split(",")] if found else [""]
        unknown, *keys = (name.strip().strip('"`') for name in names)
        if not (unknown and all(keys)):
            message = 'Write one unknown and its key columns, as in "pick(user_id, item_id)".'
            raise OptionError("variables", message)
        folded = {key.casefold() for key in keys}
        if len(folded) < len(keys):
            raise OptionError("variables", "A key is named twice.")
        if keys[1:] and unknown.casefold() in folded:
            raise OptionError("variables", f"{unknown} is a key. Give the unknown another name.")
        seconds = read_group(SolverOptions, "solver.", values).seconds
        return cls(unknown, keys, DOMAINS[given.var_type], seconds)

    @property
    def result_column(self) -> str:
        return self.unknown + "_value" * (self.unknown.casefold() == self.keys[0].casefold())


def ignored_solver_options(names: Iterable[str]) -> dict[str, str]:
    """The options of SQLFlow's solving service, each with the reason that it changes nothing."""
    reasons = {}
    for name in names:
        if name.startswith(("data.", "worker.")):
            reasons[name] = "the problem is solved on this machine."
        elif name.startswith("solver.") and name[7:] not in SolverOptions.model_fields:
            near = closest(name[7:], SolverOptions.model_fields)
            reasons[name] = "HiGHS is not given it." + (
                f" Did you mean solver.{near}?" * bool(near)
            )
    return reasons
