"""Finds the program that TO RUN names, and parses the arguments of the built-in programs.

A *command* is the list of strings after CMD: the program's name, and then its arguments.
"""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from sqlrec_runtime.errors import Error, closest, suggest

MAX_BINS = 1000  # The upper limit of --bin_num
_METHODS = ("bucket", "log_bucket")  # The values of --bin_method
_BINNING_ARGUMENTS = ("columns", "bin_method", "bin_num", "bin_input_table", "reverse_cumsum")


@dataclass(frozen=True)
class BuiltIn:
    """The declaration of a built-in program. `outputs` is the number of tables that it writes."""

    summary: str
    arguments: tuple[str, ...]  # The first is required.
    outputs: int = 1


BUILT_IN = {
    "binning.py": BuiltIn("Statistics and bins of each column", _BINNING_ARGUMENTS),
    "two_dim_binning.py": BuiltIn(
        "Statistics and joint bins of two columns", _BINNING_ARGUMENTS, outputs=3
    ),
    "psi.py": BuiltIn("The drift between two binnings", ("refer_stats_table", "bin_prob_column")),
}


class ArgumentError(Error):
    """An argument is wrong. `index` is its position in the command, so the message can point at it."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


@dataclass
class Arguments:
    """The parsed arguments of a built-in program. `methods` and `bin_counts` line up with `columns`."""

    columns: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    bin_counts: list[int] = field(default_factory=list)
    reverse: bool = False  # --reverse_cumsum
    table: str | None = None  # The table with an earlier binning's result
    shares_column: str = "bin_prob"  # For psi.py: the column with each bin's share of the rows
    ignored: dict[str, str] = field(default_factory=dict)  # Arguments without effect, and why


def is_built_in(program: str) -> bool:
    """Whether the name means a built-in program. A user's file of the same name takes precedence."""
    return program in BUILT_IN and not Path(program).is_file()


def command_line(program: str) -> list[str]:
    """The command line that starts a user's executable, Python file or Python module.

    A relative path is resolved from the current folder.

    Raises an Error if the program cannot be found.
    """
    if not program.endswith(".py"):
        executable = shutil.which(program)
        if executable is None:
            raise Error(f"There is no executable {program}.{_executable_hint(program)}")
        return [str(Path(executable).absolute())]
    if Path(program).is_file():
        return [sys.executable, str(Path(program).absolute())]
    module = program.removesuffix(".py")
    package = module.partition(".")[0]
    if package.isidentifier() and (Path(package).is_dir() or find_spec(package)):
        return [sys.executable, "-m", module]
    likely_name = closest(program, BUILT_IN, cutoff=0.8)
    hint = f" Did you mean {likely_name}?" if likely_name else ""
    raise Error(f"There is no file or module {program}.{hint}")


def _executable_hint(program: str) -> str:
    if Path(program).is_file():
        if "/" in program:
            return " Make it executable."
        return f" Write ./{program}, and make it executable."
    if " " in program:
        return " Give each argument in quotes of its own."
    if f"{program}.py" in BUILT_IN:
        return f" Did you mean {program}.py?"
    return ""


def read_arguments(command: Sequence[str]) -> Arguments:
    """Parses and checks the command of a built-in program."""
    program = command[0]
    parsed = _parse_flags(command)
    values = {name: value for name, (value, _) in parsed.items()}
    required = BUILT_IN[program].arguments[0]
    if not values.get(required):
        raise ArgumentError(f'{program} needs an argument "--{required}=…".')
    columns = values["columns"].split(",") if "columns" in values else []
    arguments = Arguments(
        columns=[name.strip() for name in columns],
        reverse=_is_reversed(*parsed.get("reverse_cumsum", ("false", 0))),
        table=values.get("bin_input_table") or values.get("refer_stats_table"),
        shares_column=values.get("bin_prob_column", "bin_prob"),
    )
    reasons = {"dbname": "tables are found as a query finds them"}
    if arguments.table:
        reasons |= dict.fromkeys(("bin_method", "bin_num"), f"{arguments.table} gives the bins")
    arguments.ignored = {name: why for name, why in reasons.items() if name in parsed}
    if program == "two_dim_binning.py" and len(arguments.columns) != 2:
        raise ArgumentError(f"{program} takes two columns.", parsed["columns"][1])

    def for_each_column(name: str, default: str) -> list[tuple[str, int]]:
        """An argument's value for each column, with its position. One value serves all columns."""
        value, index = parsed.get(name, (default, 0))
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


def _parse_flags(command: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Maps each argument's name to its value and position. Reads --name=value and --name value."""
    known = [f"--{name}" for name in (*BUILT_IN[command[0]].arguments, "dbname")]
    parsed: dict[str, tuple[str, int]] = {}
    items = enumerate(command[1:], 1)
    for index, item in items:
        name, equals, value = item.partition("=")
        if name not in known:
            raise ArgumentError(
                f"{command[0]} has no argument {name}.{suggest(name, known)}", index
            )
        if name[2:] in parsed:
            raise ArgumentError(f"{name} is given twice. Remove one.", index)
        if not equals:
            index, value = next(items, (index, "--"))
            if value.startswith("--"):
                raise ArgumentError(f"{name} needs a value: write {name}=….", index)
        parsed[name[2:]] = value, index
    return parsed
