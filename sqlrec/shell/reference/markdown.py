"""The pieces of Markdown that the generated pages share."""

import re
from collections.abc import Iterable, Sequence


def page(title: str, introduction: str, paragraphs: Iterable[str]) -> str:
    """Joins a page's paragraphs, and leaves out the empty ones."""
    notice = "<!-- Do not edit: `make docs` writes this page from the source. -->"
    return "\n\n".join(filter(None, [f"# {title}", notice, introduction, *paragraphs])) + "\n"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table, or no text at all if there are no rows."""
    if not rows:
        return ""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|" + "---|" * len(header))
    return "\n".join(lines)


def code(text: str) -> str:
    """The text as inline code. Empty text stays empty."""
    return f"`{text}`" if text else ""


def plain(text: str) -> str:
    """Help text on one line, with what Markdown would take for markup escaped."""
    one_line = " ".join(text.split())
    return re.sub(r"[*|]", r"\\\g<0>", one_line).replace("<", "&lt;")
