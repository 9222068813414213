"""The suite's own time limit."""

import subprocess
import sys
from pathlib import Path

from support import ROOT

# PyDLL keeps the interpreter's lock during the call, so no Python code can end this test.
TESTS = """
import ctypes

def test_holds_the_lock():
    ctypes.PyDLL(None).sleep(120)
"""


def test_a_hang_that_holds_the_interpreters_lock_fails_with_its_stack(pytestconfig):
    assert float(pytestconfig.getini("faulthandler_timeout")) > 0
    Path("test_hang.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--rootdir", "."]
    command += ["-o", "faulthandler_timeout=1", "-n", "1", "--dist", "loadfile", "test_hang.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1
    assert "line 5 in test_holds_the_lock" in done.stderr
    assert "1 failed" in done.stdout, done.stdout
