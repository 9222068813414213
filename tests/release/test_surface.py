"""Nothing that a release offered is gone."""

import surface


def refused(session, statements):
    assert statements
    return {each: why for each in statements if (why := surface.refusal(session, each))}


def test_its_statements_are_understood(release, session):
    assert refused(session, release.record["statements"]) == {}


def test_its_models_options_and_choices_are_accepted(release, session):
    assert refused(session, release.record["options"]) == {}


def test_its_commands_and_flags_are_there(release):
    assert set(release.record["flags"]) - set(surface.flags()) == set()


def test_its_python_names_can_be_called_as_before(release):
    before, today = release.record["python"], surface.python_names()
    assert before.keys() - today.keys() == set()
    for name, parameters in before.items():
        assert names(parameters) <= names(today[name]), name
        assert required(today[name]) <= required(parameters), name
        assert by_position(today[name])[: len(by_position(parameters))] == by_position(parameters)


def names(parameters):
    return {name for name, _, _ in parameters}


def required(parameters):
    return {name for name, _, is_required in parameters if is_required}


def by_position(parameters):
    return [name for name, is_positional, _ in parameters if is_positional]
