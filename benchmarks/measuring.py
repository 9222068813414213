"""Runs a command as a user would, and measures it."""

import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SQLREC = [sys.executable, "-m", "sqlrec", "--format", "json"]


class Measured(NamedTuple):
    output: str
    seconds: float
    peak_mib: float  # Of all its processes together, without mapped files
    cpu_seconds: float


def measured(command: list[str], folder: Path) -> Measured:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQLREC", "SQLFLOW"))}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started, peak, used = time.time(), 0, cpu_of_children()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=log)
        while process.poll() is None:
            peak = max(peak, sum(map(anonymous_kib, family(process.pid))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.time() - started
        for file in (output, log):
            file.seek(0)
        if process.returncode:
            sys.exit(log.read())
        return Measured(output.read(), seconds, peak / 1024, cpu_of_children() - used)


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def output_of(command: list[str], folder: Path) -> str:
    return measured(command, folder).output


def family(pid: int) -> list[int]:
    with suppress(OSError):
        files = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for file in files for child in file.read_text().split()]
        return [pid, *(each for child in children for each in family(child))]
    return []


def anonymous_kib(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1])
    return 0


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    precision = "bfloat16" if re.search("avx512_bf16|amx_bf16", info) else "float32"
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}, {precision}"
