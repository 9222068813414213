"""Runs a test on each release's cases, and compares today's answers with the release's."""

import pytest

from releases import RELEASES


def for_each(argument, cases_of):
    """Gives a test each `release` and, as `argument`, each case that `cases_of` finds in its plan."""
    pairs = [
        pytest.param(commit, case, id=f"{commit}-{_shortened(case)}")
        for commit, plan in RELEASES.items()
        for case in cases_of(plan)
    ]
    return pytest.mark.parametrize(
        ["release", argument], pairs, indirect=["release"], scope="session"
    )


def _shortened(case):
    text = " ".join(case.split())
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"


def assert_same(found, expected, tolerance=1e-5):
    """Columns of values, of which only floats may differ, by their rounding."""
    assert list(found) == list(expected)
    assert_holds(found, expected, tolerance)


def assert_holds(found, expected, tolerance=1e-5, place="answer"):
    """Nested values as JSON holds them. An object may have gained keys, and floats may be rounded."""
    if isinstance(expected, dict):
        assert isinstance(found, dict), place
        for key, value in expected.items():
            assert key in found, f"{place} lacks {key!r}: {found}"
            assert_holds(found[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert isinstance(found, list), place
        assert len(found) == len(expected), place
        for index, value in enumerate(expected):
            assert_holds(found[index], value, tolerance, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True), place
    else:
        assert found == expected, place
