"""What a release stored still opens, and means the same."""

import json
from pathlib import Path

import numpy as np
import pytest

import scenario
import spellings
import upgrades
from comparing import assert_same, for_each


@for_each("model", lambda plan: plan.versions)
def test_a_model_gives_the_same_scores(release, session, model):
    assert_same(scenario.predicted(session, model), release.record["predicted"][model])
    assert_same(
        {"p": scenario.loaded_scores(session, model)}, {"p": release.record["loaded"][model]}
    )


@pytest.mark.parametrize("model", spellings.MODELS)
def test_a_model_knows_its_ids_in_any_spelling(release, session, model):
    for query in (spellings.ROWS, spellings.AS_TEXT):
        found = spellings.scores(session, model, query)
        assert_same({"p": found}, {"p": release.record["spellings"][model]})


@for_each("question", lambda plan: plan.questions)
def test_a_statement_gives_the_same_answer(release, session, question):
    expected = release.record["answers"][question]
    upgraded = upgrades.statement(question) if release.plan.serves_lists else question
    found = scenario.plain(session.sql(upgraded).arrow())
    if upgraded != question:  # As it is written, it still gives the same columns.
        assert session.sql(question).columns == list(expected)
        expected = {name: values for name, values in expected.items() if name != "loss"}
        found = {name: found[name] for name in expected}
    assert_same(found, expected, tolerance=1e-4)


@for_each("name", lambda plan: plan.warm_starts)
def test_a_warm_start_keeps_what_the_model_knew(release, session, name):
    """It sees a sixth of the users, so what it knows of the others was stored."""
    query, model, _, columns = scenario.MODELS[name]
    options = "train.num_boost_round = 1" if name == "trees" else "train.max_steps = 1"
    if name == "online":  # A slice that is new to it, so that the next delta lies on the old ones
        query, options = query.replace("day,", "4 AS day,"), f"{options}, train.online_by = day"
    label = "".join(columns.partition("LABEL")[1:])
    session.sql(f"""FROM ({query}) WHERE user_id < 10 TO TRAIN {model} WITH {options} {label}
        USING {name} INTO {name}""")
    try:
        (_, after), (_, before) = (
            list(scores.items())[-1]
            for scores in (scenario.predicted(session, name), release.record["predicted"][name])
        )
        assert after != before
        assert np.corrcoef(after[:148], before[:148])[0, 1] > 0.95
    finally:
        newest = max(row["version"] for row in session.sql(f"SHOW VERSIONS {name}").rows())
        session.sql(f"DROP MODEL {name}@{newest}")
    assert_same(scenario.predicted(session, name), release.record["predicted"][name])


def test_its_programs_run(release, session):
    plan = release.plan
    if plan.serves_lists:
        upgrades.edit_programs()
    printed = scenario.run_programs([*plan.programs, *plan.training_programs])
    for name, found in scenario.program_outputs(plan.outputs).items():
        assert_same(found, release.record["outputs"][name], tolerance=1e-4)
    assert "auc" in printed and "promoted" in printed
    if "export" in plan.programs:
        assert list(Path("programs/export/1/exported").rglob("saved_model.pb"))
    for name in plan.training_programs:
        kept, trained = (session.sql(f"SHOW FEATURES {m}").rows() for m in (f"kept_{name}", name))
        assert kept == trained
        if name in plan.row_models and name != "towers":
            (measured,) = session.sql(f"FROM clicks TO EVALUATE kept_{name}").rows()
            assert measured.get("auc", measured.get("auc_clicked")) > 0.8, name
        session.sql(f"DROP MODEL kept_{name}")


def test_its_killed_job_goes_on_from_its_checkpoint(release, session):
    job, step = release.record["job"], release.record["checkpoint"]
    (listed,) = json.loads(scenario.command("jobs", "--format", "json"))
    assert (listed["id"], listed["state"]) == (job, "failed")
    scenario.command("resume", job)
    scenario.command("wait", job)
    assert f"checkpoint of step {step:,}" in scenario.command("logs", job)
    assert session.sql("FROM steps").rows() == [{"step": 1}, {"step": 2}]
    scores = scenario.loaded_scores(session, "resumed")
    session.sql("DROP MODEL resumed")
    np.testing.assert_allclose(scores, release.record["resumed"], atol=1e-3)
