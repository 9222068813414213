"""The examples of the docs run, and the generated page is current."""

import re
import shlex
import subprocess
import sys

import pytest

from http_server import serving
from sqlrec.compiler.columns import USAGE
from sqlrec.language import syntax
from sqlrec.language.verbs import VERBS
from sqlrec.shell import reference
from sqlrec.shell.cli import cli
from sqlrec_runtime.spec.catalog import all_models
from sqlrec_runtime.spec.declaration import names_in
from sqlrec_runtime.spec.explainers import EXPLAINERS
from sqlrec_runtime.spec.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.losses import LOSSES
from sqlrec_runtime.spec.metrics import METRICS
from sqlrec_runtime.spec.optimizers import OPTIMIZERS
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUICKSTART = (ROOT / "examples/quickstart.sql").read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_quickstart(db):
    _, trained, measured, written, best = db.run(db.check(QUICKSTART))
    assert trained.rows()[0]["version"] == 1
    assert measured.rows()[0]["auc"] > 0.8
    assert written.rows()[0]["rows"] == 8160
    assert best.rows()[0]["click_probability"] > 0.7


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sql") + blocks(p, "python")], ids=lambda p: p.name
)
def test_examples_run(db, page):
    db.sql(QUICKSTART.partition(";\n")[0].replace("range(60000)", "range(0, 60000, 8)"))
    for script in blocks(page, "sql"):
        db.sql(script)
    for program in blocks(page, "python"):
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    for session in blocks(page, "console"):
        (_, _, _, *arguments), *requests = map(shlex.split, session.splitlines())
        db.close()
        with serving(db, *arguments, address=db.settings.data_source) as server:
            for _, _, url, _, body in requests:
                reply = (
                    server.http.post(url.partition("/")[2], content=body).raise_for_status().json()
                )
                assert reply.get("items") or reply["predictions"]


def test_the_options_page_is_current():
    assert (ROOT / "docs/options.md").read_text() == reference.markdown(), "run `make docs`"


def test_every_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in cli.commands if not re.search(rf"sqlrec \[?{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_statement_function_model_option_and_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    statements = [verb.node.__name__ for verb in VERBS]
    assert set(statements) == {kind.__name__ for kind in syntax.Statement.__subclasses__()} - {
        "Sql"
    }
    words = [re.findall("[A-Z][a-z]+", name) for name in statements]
    wanted = [" ".join(each if each[1:] else ["TO", *each]).upper() for each in words]
    wanted += [f"`{name}(" for name in USAGE] + [
        f"`{name}`" for name in (*EXPLAINERS, *METRICS, *LOSSES)
    ]
    wanted += [model.name for model in all_models()] + list(OPTIMIZERS)
    groups = [each for model in all_models() for each in model.option_groups({})]
    groups += [each for found in STATEMENT_GROUPS.values() for each in found]
    # The combined estimators' two optimizers take the arguments of any optimizer.
    wanted += [f"`{re.sub('^(dnn|linear)_', '', name)}`" for name in names_in(groups)]
    commands = cli.commands.values()
    wanted += [
        min(p.opts, key=len) for each in commands for p in each.params if p.opts[0].startswith("-")
    ]
    assert sorted({name for name in wanted if name not in text}) == []
