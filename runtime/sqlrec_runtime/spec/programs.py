"""Which program a TO RUN names, and the arguments of those that are built in."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from sqlrec_runtime.errors import Error, closest, suggest

MAX_BINS = 1000
_METHODS = ("bucket", "log_bucket")
_OF_BINNING = ("columns", "bin_method", "bin_num", "bin_input_table", "reverse_cumsum")


@dataclass(frozen=True)
class BuiltIn:
    summary: str
    arguments: tuple[str, ...]  # The first is required.
    outputs: int = 1


BUILT_IN = {
    "binning.py": BuiltIn("Statistics and bins of each column", _OF_BINNING),
    "two_dim_binning.py": BuiltIn("The same for two columns, and their joint bins", _OF_BINNING, 3),
    "psi.py": BuiltIn("The drift between two binnings", ("refer_stats_table", "bin_prob_column")),
}


class ArgumentError(Error):
    """The front turns `index`, a place in the command, into a caret."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


@dataclass
class Arguments:
    """The arguments of a built-in program. The three lists are equally long."""

    columns: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    bin_counts: list[int] = field(default_factory=list)
    reverse: bool = False
    table: str | None = None  # An earlier binning's result
    shares_column: str = "bin_prob"
    ignored: dict[str, str] = field(default_factory=dict)  # Each with the reason


def is_built_in(program: str) -> bool:
    """A user's own file of the same name comes first."""
    return program in BUILT_IN and not Path(program).is_file()


def command_line(program: str) -> list[str]:
    """What starts a user's program. A file is found from the current folder."""
    if not program.endswith(".py"):
        if (found := shutil.which(program)) is not None:
            return [str(Path(found).absolute())]
        hint = f" Write ./{program}, and make it executable." * Path(program).is_file()
        hint = hint or " Give each argument in quotes of its own." * (" " in program)
        hint = hint or f" Did you mean {program}.py?" * (f"{program}.py" in BUILT_IN)
        raise Error(f"There is no executable {program}.{hint}")
    if Path(program).is_file():
        return [sys.executable, str(Path(program).absolute())]
    package = (module := program.removesuffix(".py")).partition(".")[0]
    if package.isidentifier() and (Path(package).is_dir() or find_spec(package)):
        return [sys.executable, "-m", module]
    near = closest(program, BUILT_IN, cutoff=0.8)
    raise Error(f"There is no file or module {program}.{f' Did you mean {near}?' * bool(near)}")


def read_arguments(command: Sequence[str]) -> Arguments:
    program = command[0]
    given = _named(command)
    text = {name: value for name, (value, _) in given.items()}
    if not text.get(required := BUILT_IN[program].arguments[0]):
        raise ArgumentError(f'{program} needs an argument "--{required}=…".')
    arguments = Arguments(
        columns=[name.strip() for name in text["columns"].split(",")] if "columns" in text else [],
        reverse=_is_reversed(*given.get("reverse_cumsum", ("false", 0))),
        table=text.get("bin_input_table") or text.get("refer_stats_table"),
        shares_column=text.get("bin_prob_column", "bin_prob"),
    )
    reasons = {"dbname": "tables are found as a query finds them"}
    if arguments.table:
        reasons |= dict.fromkeys(("bin_method", "bin_num"), f"{arguments.table} gives the bins")
    arguments.ignored = {name: why for name, why in reasons.items() if name in given}
    if program == "two_dim_binning.py" and len(arguments.columns) != 2:
        raise ArgumentError(f"{program} takes two columns.", given["columns"][1])

    def for_each_column(name: str, default: str) -> list[tuple[str, int]]:
        value, index = given.get(name, (default, 0))
        items = [(item.strip().lower(), index) for item in value.split(",")]
        if len(items) not in (1, len(arguments.columns)):
            raise ArgumentError(f"Give one --{name} for all columns, or one for each.", index)
        return items * (len(arguments.columns) // len(items))

    for method, index in for_each_column("bin_method", "bucket"):
        if method not in _METHODS:
            raise ArgumentError(f"There is no method {method}.{suggest(method, _METHODS)}", index)
        arguments.methods.append(method)
    for count, index in for_each_column("bin_num", "10"):
        if not (count.isdecimal() and len(count) < 10 and 1 <= int(count) <= MAX_BINS):
            raise ArgumentError(f"--bin_num takes whole numbers from 1 to {MAX_BINS:,}.", index)
        arguments.bin_counts.append(int(count))
    return arguments


def _is_reversed(value: str, index: int) -> bool:
    if value.lower() in ("true", "yes", "1"):
        return True
    if value.lower() in ("false", "no", "0", ""):
        return False
    raise ArgumentError("--reverse_cumsum is true or false.", index)


def _named(command: Sequence[str]) -> dict[str, tuple[str, int]]:
    """The value and the place of each --name=value, or of each --name and the value after it."""
    known = [f"--{name}" for name in (*BUILT_IN[command[0]].arguments, "dbname")]
    given: dict[str, tuple[str, int]] = {}
    items = enumerate(command[1:], 1)
    for index, item in items:
        name, equals, value = item.partition("=")
        if name not in known:
            raise ArgumentError(
                f"{command[0]} has no argument {name}.{suggest(name, known)}", index
            )
        if name[2:] in given:
            raise ArgumentError(f"{name} is given twice. Remove one.", index)
        if not equals:
            index, value = next(items, (index, "--"))
            if value.startswith("--"):
                raise ArgumentError(f"{name} needs a value: write {name}=….", index)
        given[name[2:]] = value, index
    return given
