"""Follows a page of the manual as a reader would, and checks the output that it shows."""

import io
import os
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import sqlrec
from http_server import running
from manual import pages
from manual.outputs import is_same_output, missing_messages
from sqlrec.shell.formats import write_result
from sqlrec.shell.progress import ProgressDisplay
from support import Workspace

_FOLDER_IN_THE_MANUAL = "~/shop"
_SERVER_IN_THE_MANUAL = "localhost:8501"
# `make outputs` sets this. Output that is out of date is then replaced by what was printed.
_REWRITE_VARIABLE = "SQLREC_REWRITE_OUTPUTS"


class Printed(NamedTuple):
    stdout: str
    stderr: str
    has_failed: bool


class Reader:
    """Runs examples in the current folder, with the `sqlrec` and `python` of `environment`."""

    def __init__(self, environment):
        self._programs = Path(environment, "bin")
        self._server = None
        self._server_stack = ExitStack()
        self._corrections = {}  # For each span of the page that is wrong, the right text
        self._faults = []

    def follow(self, page):
        with self._server_stack:
            for example in pages.examples_of(page):
                if example.language == "console":
                    self._follow_commands(example)
                elif example.language == "sql":
                    self._check(example, self.run_sql(example.text))
                else:
                    script = self._with_real_address(example.text)
                    self._check(example, self._run(["python", "-c", script]))
        if os.environ.get(_REWRITE_VARIABLE):
            self._rewrite(page)
        assert not self._faults, "\n\n".join(self._faults)

    def run_sql(self, script):
        return self._run(["sqlrec", "-e", script])

    def _run(self, command):
        path = f"{self._programs}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "no_proxy": "*"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        return Printed(done.stdout, done.stderr, has_failed=done.returncode != 0)

    def _check(self, example, printed):
        folder = str(Path.cwd())
        printed = printed._replace(
            stdout=printed.stdout.replace(folder, _FOLDER_IN_THE_MANUAL),
            stderr=printed.stderr.replace(folder, _FOLDER_IN_THE_MANUAL),
        )
        error = example.showing(pages.ERROR)
        assert printed.has_failed == bool(error), f"line {example.line}: {printed.stderr}"
        if error:
            message = printed.stderr[printed.stderr.rindex("Error: ") :]
            if not is_same_output(error.text, message):
                self._correct(error, message)
        output = example.showing(pages.OUTPUT, pages.VARYING_OUTPUT)
        if output is None and printed.stdout:
            self._faults.append(f"line {example.line} does not show:\n{printed.stdout}")
        if output:
            varies = output.title == pages.VARYING_OUTPUT
            if not is_same_output(output.text, printed.stdout, varies):
                self._correct(output, printed.stdout)
        messages = example.showing(pages.MESSAGES)
        if messages and (missing := missing_messages(messages.text, printed.stderr)):
            self._faults.append(f"line {messages.line}: {missing} not in:\n{printed.stderr}")

    def _follow_commands(self, example):
        varies = example.title == pages.VARYING_OUTPUT
        transcript = ""
        for command, shown in pages.commands_of(example):
            if command.startswith("sqlrec serve"):
                printed = self._start_server(command)
                is_right = not missing_messages(shown, printed)
            else:
                printed = self._run_command(command, may_fail=shown.startswith("Error:"))
                is_right = is_same_output(shown, printed, varies)
            transcript += f"$ {command}\n{shown if is_right else printed}"
        if transcript != example.text:
            self._correct(example, transcript)

    def _run_command(self, command, may_fail):
        """Returns its stdout, or the error that the page expects."""
        # Without --fail, curl takes an error's reply for success.
        script = self._with_real_address(command).replace("curl ", "curl --fail-with-body ")
        printed = self._run(["bash", "-o", "pipefail", "-c", script])
        assert printed.has_failed == may_fail, f"{command}\n{printed.stdout}{printed.stderr}"
        text = printed.stderr if may_fail else printed.stdout
        return text and text.rstrip("\n") + "\n"

    def _start_server(self, command):
        """Ends the last server, starts this one on a free port, and returns what it has said."""
        self._server_stack.close()
        _, *arguments = shlex.split(command.replace("\\\n", ""))
        command = [self._programs / "sqlrec", *arguments, "--port", "0"]
        self._server = self._server_stack.enter_context(running(command))
        return self._server.log.replace(self._server.url, "http://127.0.0.1:8501/")

    def _with_real_address(self, text):
        if self._server is None:
            return text
        address = self._server.url.removeprefix("http://").rstrip("/")
        return text.replace(_SERVER_IN_THE_MANUAL, address)

    def _correct(self, block, text):
        self._corrections[block.span] = text
        if not os.environ.get(_REWRITE_VARIABLE):
            self._faults.append(f"line {block.line} shows:\n{block.text}but it is:\n{text}")

    def _rewrite(self, page):
        text = page.read_text()
        for (start, end), correction in sorted(self._corrections.items(), reverse=True):
            text = text[:start] + correction + text[end:]
        page.write_text(text)


class QuickReader(Reader):
    """Runs SQL in this process with a warm worker, which saves seconds on every example."""

    def __init__(self, environment, worker):
        super().__init__(environment)
        self._worker = worker

    def run_sql(self, script):
        stdout = io.StringIO()
        stderr = io.StringIO()
        display = ProgressDisplay(stderr)
        # Each example has a session of its own, so that other processes can open the database.
        with Workspace(Path.cwd(), self._worker, display) as session:
            try:
                for result in session.run(session.check(script)):
                    if result.returns_rows:
                        write_result(result, "table", stdout, display)
            except sqlrec.Error as error:
                return Printed(stdout.getvalue(), f"{stderr.getvalue()}Error: {error}\n", True)
        return Printed(stdout.getvalue(), stderr.getvalue(), has_failed=False)
