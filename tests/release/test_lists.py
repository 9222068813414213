"""A release's models give the same lists in Python, and the same replies over HTTP."""

import pytest

import recommenders
import server
from comparing import assert_holds, for_each


def if_it_serves(cases):
    return lambda plan: cases if plan.serves_lists else []


@pytest.fixture(scope="session")
def loaded_lists(session):
    return recommenders.loaded_lists(session)


@pytest.fixture(scope="session")
def replies(release):
    return server.replies()


@for_each("case", if_it_serves([*recommenders.OF_INTEGER_IDS, "two stages"]))
def test_a_loaded_model_gives_the_same_lists(release, case, loaded_lists):
    assert_holds(loaded_lists[case], release.record["loaded_lists"][case])


@for_each("case", if_it_serves(server.TITLES))
def test_the_server_gives_the_same_reply(release, case, replies):
    assert_holds(replies[case], release.record["replies"][case])


@for_each("case", if_it_serves(["blend", "auto"]))
def test_a_blend_has_several_members(release, case):
    """With one member, the other tests would not show that a blend's weights are kept."""
    trials = release.record["answers"][f"SHOW TRIALS {case}"]
    assert sum(trials["best"]) >= 2
