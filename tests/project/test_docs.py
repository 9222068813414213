"""The manual names all that a user can type, and its generated pages are current."""

import re
import tomllib

import pytest

import sqlrec
from manual.pages import PAGES
from sqlrec.compiler.columns import USAGE
from sqlrec.shell.cli import cli
from sqlrec.shell.reference.__main__ import PAGES as GENERATED_PAGES
from sqlrec.verbs.table import VERBS
from sqlrec_runtime.catalog.explainers import EXPLAINERS
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.serving.openapi import ENDPOINTS
from sqlrec_runtime.spec.options.declaration import names_in
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.metrics import METRICS
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS
from sqlrec_runtime.spec.programs import BUILT_IN
from support import ROOT

QUICKSTART = (ROOT / "examples/quickstart.sql").read_text()


def test_quickstart(db):
    _, trained, measured, written, best = db.run(db.check(QUICKSTART))
    assert trained.rows()[0]["version"] == 1
    assert measured.rows()[0]["auc"] > 0.8
    assert written.rows()[0]["rows"] == 8160
    assert best.rows()[0]["click_probability"] > 0.7


@pytest.mark.parametrize("name", GENERATED_PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED_PAGES[name](), "run `make docs`"


def undocumented(names):
    """Only whole names count, so that DeepFM does not stand for FM. The changelog is no manual."""
    text = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", text)]


def test_every_statement_is_documented():
    assert undocumented(verb.keywords for verb in VERBS) == []


def test_every_model_and_optimizer_is_documented():
    assert undocumented([*(model.name for model in all_models()), *OPTIMIZERS]) == []


def test_every_column_function_explainer_metric_and_loss_is_documented():
    assert undocumented(rf"`{name}(?=\()" for name in USAGE) == []
    assert undocumented(f"`{name}`" for name in (*EXPLAINERS, *METRICS, *LOSSES)) == []


def test_every_option_is_documented():
    groups = [each for model in all_models() for each in model.option_groups({})]
    groups += [each for verb in VERBS for each in verb.option_groups]
    # The combined estimators' two optimizers take the arguments of any optimizer.
    names = {re.sub("^(dnn|linear)_", "", name) for name in names_in(groups)}
    assert undocumented(f"`{re.escape(name)}`" for name in sorted(names)) == []


def test_every_command_and_flag_is_documented():
    assert undocumented(rf"sqlrec \[?{name}" for name in cli.commands) == []
    spellings = {
        "|".join(each.opts) for command in cli.commands.values() for each in command.params
    }
    assert undocumented(f"({each})" for each in sorted(spellings) if each.startswith("-")) == []


def test_every_built_in_program_is_documented():
    text = (ROOT / "docs/programs.md").read_text()
    arguments = {f"--{name}" for each in BUILT_IN.values() for name in each.arguments}
    assert [name for name in (*BUILT_IN, *arguments) if f"`{name}" not in text] == []


def test_every_route_is_documented():
    text = (ROOT / "docs/serving.md").read_text()
    paths = [re.sub(r"\{.*?\}", r"\\w+", each.path) for each in ENDPOINTS]
    assert [path for path in paths if not re.search(f"{path}[`?]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_changelog_is_for_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert newest == project["version"] == sqlrec.__version__
