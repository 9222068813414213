"""The table of verbs is whole, and a new verb needs only its module and its place in the table."""

import json
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from sqlrec.language.grammar import MARKS
from sqlrec.statements.verb import Verb
from sqlrec.verbs.table import VERBS
from support import ROOT

TOUR = """
import json
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from pygments.token import Keyword

import sqlrec
from sqlrec.shell.console import Console
from sqlrec.shell.flags import Flags
from sqlrec.shell.help import help_lines
from sqlrec.shell.reference.options import options_page
from sqlrec.shell.repl.completion import SqlCompleter
from sqlrec.shell.repl.highlighting import StatementLexer

def offered(text):
    tab = CompleteEvent(completion_requested=True)
    return [each.text for each in SqlCompleter(console).get_completions(Document(text), tab)]

def error(script):
    try:
        console.session.sql(script)
    except sqlrec.Error as error:
        return str(error)

with Console(Flags("duckdb://:memory:", "models")) as console:
    script = "FROM range(5) TO TALLY BESIDE (SELECT ')' UNION SELECT ';') WITH tally.step = 10"
    tokens = StatementLexer().get_tokens(script)
    print(json.dumps({
        "rows": console.session.sql(script).rows(),
        "misspelled verb": error("FROM range(5) TO TALY"),
        "misspelled option": error("FROM missing; FROM range(5) TO TALLY WITH tally.stp = 1"),
        "verbs": offered("FROM t TO TAL"),
        "clauses": offered("FROM t TO TALLY "),
        "options": offered("FROM t TO TALLY WITH "),
        "keywords": [text for kind, text in tokens if kind is Keyword],
        "overview": list(help_lines("")),
        "help": "\\n".join(help_lines("TO TALLY")),
        "reference": options_page(),
    }))
"""


def test_a_new_verb_is_one_module_and_one_entry_of_the_table(tmp_path):
    package = shutil.copytree(ROOT / "sqlrec", tmp_path / "sqlrec")
    shutil.copy(Path(__file__).with_name("toy_verb.py"), package / "verbs/tally.py")
    with (package / "verbs/table.py").open("a") as table:
        table.write("from sqlrec.verbs.tally import Tally; VERBS += (Tally,)\n")
    command = [sys.executable, "-c", TOUR]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert seen["rows"] == [{"tally": 70}]
    assert "Did you mean TALLY?" in seen["misspelled verb"]
    assert "TO TALLY has no option tally.stp. Did you mean tally.step?" in seen["misspelled option"]
    assert seen["verbs"] == ["TALLY"]
    assert seen["clauses"] == ["BESIDE", "WITH"]
    assert seen["options"] == ["tally.step"]
    assert {"TALLY", "BESIDE"} <= set(seen["keywords"])
    assert "query TO TALLY [BESIDE (query)] [WITH options]" in seen["overview"]
    assert "What each row counts for." in seen["help"]
    assert "| `tally.step` | `1` | What each row counts for. |" in seen["reference"]


def test_the_table_has_every_verb():
    modules = [
        import_module(f"sqlrec.verbs.{path.stem}")
        for path in (ROOT / "sqlrec/verbs").glob("[!_]*.py")
    ]
    classes = {
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    }
    verbs = {each for each in classes if issubclass(each, Verb) and hasattr(each, "keywords")}
    assert verbs == set(VERBS)


def test_the_splitter_can_tell_every_verb_from_plain_sql():
    for verb in VERBS:
        first, second = verb.keywords.split()
        assert first in MARKS or second in MARKS
    assert len({verb.keywords for verb in VERBS}) == len(VERBS)
