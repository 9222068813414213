"""Finds the examples of a page of the manual, each with the output that the page shows for it."""

import re
from dataclasses import dataclass, field

from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
OUTPUT = "Output"
VARYING_OUTPUT = "Output (yours may differ)"
MESSAGES = "Messages"
ERROR = "Error"

_FENCED_BLOCK = re.compile(
    r'^```(?P<language>\w+)(?: title="(?P<title>[^"]*)")?\n(?P<text>.*?)^```',
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Block:
    language: str
    title: str | None
    text: str
    span: tuple[int, int]  # Where the text is in the page
    line: int
    shown: list["Block"] = field(default_factory=list)  # The blocks with this example's output

    def showing(self, *titles):
        return next((block for block in self.shown if block.title in titles), None)


def fenced_blocks(page):
    text = page.read_text()
    return [
        Block(
            language=match["language"],
            title=match["title"],
            text=match["text"],
            span=match.span("text"),
            line=text.count("\n", 0, match.start()) + 1,
        )
        for match in _FENCED_BLOCK.finditer(text)
    ]


def examples_of(page):
    """The blocks that are run. One with a file's name as its title is only listed."""
    examples = []
    for block in fenced_blocks(page):
        is_code = block.language in ("sql", "python") and block.title is None
        if is_code or block.language == "console":
            examples.append(block)
        elif block.title in (OUTPUT, VARYING_OUTPUT, MESSAGES, ERROR):
            examples[-1].shown.append(block)
    return examples


def commands_of(block):
    """Each command of a console block, with the output that is shown under it."""
    commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
    assert block.text.startswith("$ "), f"line {block.line}: a command starts with a dollar sign"
    return commands
