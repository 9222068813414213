"""Runs a user's own program for TO RUN, and passes its output on as notices.

The program gets no shell, and only a few environment variables. It runs under reaper.py, which ends
every process that the program leaves behind.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlrec_runtime.errors import Error, count_of, redact
from sqlrec_runtime.programs import reaper
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.programs import command_line

# The variables that the program inherits. They are listed, since no list of secrets could be
# complete.
_INHERITED = {
    "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE",
    "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "JAVA_HOME",
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_VISIBLE_DEVICES",
}  # fmt: skip
_LINE_BYTES = 4000  # A longer line is split.
_LINES_IN_FULL = 1000  # After this many lines, one line a second is shown.
_LAST_LINES = 20  # How many lines an error quotes


def run_process(command: Sequence[str], data: Path, outputs: list[Path]) -> None:
    """Runs the command on the input at `data`, for it to write `outputs`. Raises if it fails."""
    environment = {name: value for name, value in os.environ.items() if name in _INHERITED}
    environment |= {
        "SQLREC_INPUT": str(data),
        "SQLREC_OUTPUTS": json.dumps(list(map(str, outputs))),
        "PYTHONUNBUFFERED": "1",
    }
    with subprocess.Popen(
        # -I and -S keep PYTHON* variables and site packages from affecting the reaper.
        [sys.executable, "-I", "-S", reaper.__file__, *command_line(command[0]), *command[1:]],
        # Nothing is written to it. When it closes, the reaper ends the program.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        last = _relay(process.stdout.fileno())
        code = process.wait()
    if code:
        said = "".join(f"\n  {line}" for line in last)
        raise Error(
            f"{Path(command[0]).name} {_ending(code)}, so nothing was written. "
            + ("" if outputs else "Without INTO, its SQLREC_OUTPUTS was empty. ")
            + (f"Its last lines:{said}" if last else "It printed nothing.")
        )


def _relay(pipe: int) -> deque[str]:
    """Shows the program's output until the pipe closes, and returns the last lines."""
    last: deque[str] = deque(maxlen=_LAST_LINES)
    held_back: deque[str] = deque(maxlen=_LAST_LINES)
    shown_at = 0.0
    read_count = 0
    shown_count = 0
    for line in _lines(pipe):
        if line is not None:
            read_count += 1
            last.append(line)
            if read_count > _LINES_IN_FULL and time.monotonic() - shown_at <= 1:
                held_back.append(line)
                continue
        # At a pause, a user may well interrupt, and should see where the program stands.
        lines_to_show = held_back if line is None else [line]
        for text in lines_to_show:
            emit(Notice(redact(text)))
            shown_at = time.monotonic()
            shown_count += 1
        held_back.clear()
    hidden = read_count - shown_count
    if hidden:
        emit(Notice(f"Its output was long, and is shown without {count_of(hidden, 'line')}."))
    return last


def _lines(pipe: int) -> Iterator[str | None]:
    """Yields the pipe's lines, and a None for each second of silence."""
    rest = b""
    is_open = True
    while is_open:
        if not select.select([pipe], [], [], 1)[0]:
            yield None
            continue
        data = os.read(pipe, _LINE_BYTES - len(rest))
        is_open = bool(data)
        *lines, rest = (rest + data).split(b"\n")
        if len(rest) == _LINE_BYTES or (rest and not is_open):
            lines = [*lines, rest]
            rest = b""
        # A progress bar redraws its line after a carriage return.
        yield from (line.decode(errors="replace").rstrip().rpartition("\r")[2] for line in lines)


def _ending(code: int) -> str:
    """Says how the program ended. As in a shell, the exit code 128 + n stands for signal n."""
    signals = {128 + number: number.name for number in signal.Signals}
    return f"was ended by {signals[code]}" if code in signals else f"failed with exit code {code}"
