"""The watchdog tells a stalled process from one that waits by turns, or computes."""

import hashlib
import subprocess
import sys
import threading
import time

import pytest

from sqlrec_runtime.families.network.cluster.watchdog import Watchdog
from support import ROOT


def blocks():
    threading.Event().wait(60)


def takes_slow_steps():
    for _ in range(25):
        time.sleep(0.1)


def computes_in_one_call():
    hashlib.pbkdf2_hmac("sha256", b"a", b"b", 5_000_000)


@pytest.mark.parametrize(
    ("work", "stalls"), [(blocks, True), (takes_slow_steps, False), (computes_in_one_call, False)]
)
def test_only_an_idle_process_inside_one_call_has_stalled(work, stalls):
    # Each case has a process of its own, since other tests leave busy threads in this one.
    program = (
        f"import os, runpy; names = runpy.run_path({__file__!r}); "
        f"names['Watchdog'](1.5, lambda: os._exit(7)).start(); names[{work.__name__!r}]()"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests")
    assert done.returncode == (7 if stalls else 0)


def test_a_stopped_watchdog_calls_nothing():
    stalled = threading.Event()
    watchdog = Watchdog(0.05, stalled.set)
    watchdog.start()
    watchdog.stop()
    assert not stalled.wait(0.3)
