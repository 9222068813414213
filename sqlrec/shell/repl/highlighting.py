"""Syntax highlighting for the REPL: SQL and sqlrec's clauses, in the terminal's own colours."""

from typing import ClassVar

from prompt_toolkit.styles import Style
from pygments.lexer import inherit, words
from pygments.lexers.sql import SqlLexer
from pygments.token import Keyword, Name, Operator

from sqlrec.compiler.columns import USAGE
from sqlrec.verbs.table import VERBS

_PHRASES = [verb.keywords for verb in VERBS]
_PHRASES += [clause.keyword for verb in VERBS for clause in verb.clauses]
_KEYWORDS = sorted({"EXCLUDE", *" ".join(_PHRASES).split()})


class StatementLexer(SqlLexer):
    tokens: ClassVar[dict[str, list[object]]] = {
        "root": [
            (r"\\[a-z?]+", Keyword),
            (r"\{\{\w+\}\}", Name.Variable),
            (r"[a-z_]+\.[\w.]+(?=\s*=)", Name.Attribute),
            (words(list(USAGE), suffix=r"(?=\s*\()"), Name.Function),
            (words(_KEYWORDS, suffix=r"\b"), Keyword),
            (r"[{}$\\]", Operator),
            inherit,
        ]
    }


STYLE = Style.from_dict(
    {
        "prompt": "bold",
        "continuation": "ansibrightblack",
        "completion-menu": "bg:#303030 #e4e4e4",
        "completion-menu.completion.current": "noreverse bg:#005f87 #ffffff",
        "completion-menu.meta.completion": "bg:#303030 #9e9e9e",
        "completion-menu.meta.completion.current": "bg:#005f87 #d0d0d0",
        "scrollbar.background": "bg:#303030",
        "scrollbar.button": "bg:#767676",
        "pygments.keyword": "ansiblue bold",
        "pygments.literal.string": "ansigreen",
        "pygments.literal.number": "ansimagenta",
        "pygments.comment": "ansibrightblack italic",
        "pygments.name.attribute": "ansicyan",
        "pygments.name.function": "ansiyellow",
        "pygments.name.variable": "ansiyellow",
    }
)
