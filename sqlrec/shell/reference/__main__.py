"""Writes the generated pages into docs/. `make docs` runs this in the repository's root."""

from pathlib import Path

from sqlrec.shell.reference.commands import commands_page
from sqlrec.shell.reference.options import options_page
from sqlrec.shell.reference.python_api import python_page

PAGES = {"commands.md": commands_page, "options.md": options_page, "python.md": python_page}

if __name__ == "__main__":
    for name, make_page in PAGES.items():
        Path("docs", name).write_text(make_page(), "utf-8")
