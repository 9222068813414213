"""A program in a real pseudo-terminal, and the screen that a user would see."""

import os
import termios
import time
from pathlib import Path

import pexpect
import pyte

from support import SQLREC

CTRL_C, CTRL_D, CTRL_R, TAB, UP = "\x03", "\x04", "\x12", "\t", "\x1b[A"


class Terminal:
    def __init__(self, *arguments, rows=70, columns=110, **variables):
        self.screen = pyte.Screen(columns, rows)
        self.raw = ""
        self._stream = pyte.Stream(self.screen)
        self.process = pexpect.spawn(
            SQLREC,
            list(arguments),
            dimensions=(rows, columns),
            env=os.environ | {"TERM": "xterm-256color"} | variables,
            encoding="utf-8",
        )
        self.screen.write_process_input = self.process.send  # It answers where the cursor is.
        self.wait_for_prompt()

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def type(self, keys):
        self.process.send(keys)

    def wait_for(self, condition, seconds=120):
        is_met = condition if callable(condition) else lambda: condition in self.text
        deadline = time.monotonic() + seconds
        while self._read() or not is_met():
            if is_met() and not callable(condition):
                break
            assert time.monotonic() < deadline, f"waiting for {condition}:\n{self.text}"
        return self.text

    def wait_for_prompt(self):
        cursor = self.screen.cursor
        return self.wait_for(lambda: self.screen.display[cursor.y].rstrip() == "sqlrec>")

    def wait_for_work(self):
        """Until a statement has used some processor time. Ctrl-C would be a mere key before that."""
        self.wait_for(lambda: termios.tcgetattr(self.process.child_fd)[3] & termios.ISIG)
        before = self._cpu_seconds()
        self.wait_for(lambda: self._cpu_seconds() > before + 0.3)

    def run(self, line):
        """What the screen shows after entering a line, on a cleared screen."""
        self.type("\x0c")
        self.wait_for(lambda: self.text == "sqlrec>")
        self.type(line + "\r")
        self.wait_for(lambda: self.screen.cursor.y > 0)
        return self.wait_for_prompt()

    def exit_code(self):
        self.process.expect(pexpect.EOF, timeout=60)
        self.process.close()
        return self.process.exitstatus

    def _cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _read(self):
        try:
            data = self.process.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT:
            return False
        self.raw += data
        self._stream.feed(data)
        return True
