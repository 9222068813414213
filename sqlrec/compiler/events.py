"""Chooses the features of a model that learns from events, such as ItemKNN.

An event is one interaction of a user with an item. The first column FOR user and the first FOR item
are the ids of these two sides, and further columns FOR item are the items' attributes. This module
also checks the column FOR kind, which says what the user did.

`Kind`, as in `profile.kind`, is something else: a column's broad data type.
"""

import re
from collections import Counter
from dataclasses import replace

from sqlrec.compiler.categories import category_of, dense, refuse_rounded_ids
from sqlrec.compiler.columns import Request
from sqlrec.compiler.derive import is_vector
from sqlrec.compiler.free_text import is_free_text
from sqlrec.compiler.options import at
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec.compiler.text_lists import bracketed_list, weight_mark
from sqlrec.files.names import mentions_ids
from sqlrec.language.source import Source
from sqlrec_runtime.errors import Error, closest, count_of, listing
from sqlrec_runtime.spec.columns import Category, Code, Feature, Indicator, Number
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.lists.event_columns import MAX_KINDS, kind_name
from sqlrec_runtime.spec.lists.event_options import KindOptions
from sqlrec_runtime.spec.options.declaration import OptionError

# The column functions that an item's attribute may have
_FUNCTIONS = ("DENSE", "SPARSE", "TEXT", "CATEGORY", "WEIGHTED_CATEGORY")
# For telling an id, such as item_id, from a column that groups the ids, such as genre
_MANY_TIMES = 3  # The fewest ids per group, on average
_NEARLY_ONE = 1.1  # The most groups per id, on average. A few items may have changed their genre.
_MISSPELT = 0.85  # A kind that is this similar to one in the data is taken for a typo.
# Words in the name of a column that holds amounts, and not ids
_MEASURE = re.compile(r"price|amount|count|total|stock|quantity|time|year", re.IGNORECASE)


def event_features(
    source: Source, profiler: Profiler, requests: list[tuple[str, Request]], emit: Listener
) -> list[Feature]:
    """Returns the features: the user's id, the item's id, and then the items' attributes.

    `requests` are in the statement's order, so the first of each side is its id.
    """
    sides = {
        side: [pair for pair in requests if pair[1].group == side] for side in ("user", "item")
    }
    ids = [pairs[0][0] for pairs in sides.values()]
    features: list[Feature] = []
    for side, side_requests in sides.items():
        column, request = side_requests[0]
        with at(source, request.selector):
            _check_id(profiler.describe(column), request, side, ids)
            if profiler.describe(column).kind is Kind.FLOAT:
                refuse_rounded_ids(profiler.profile([column])[column])
            for later, _ in side_requests[1:]:
                _refuse_a_group_as_the_id(profiler, column, later, side)
        features.append(Code(Category(column), group=side))
    if unused := [column for column, _ in sides["user"][1:]]:
        text = f"This model knows a user by {ids[0]} and their events, so {listing(unused)} is not used."
        emit(Notice(f"{text} TwoTower takes more columns of a user.", warning=True))
    attributes = {column: request for column, request in sides["item"] if column not in ids}
    for column, profile in profiler.profile(list(attributes)).items():
        request = attributes[column]
        is_plain_text = profile.kind is Kind.TEXT and not (profile.is_list or request.functions)
        if is_plain_text and is_free_text(profiler, profile, ids[1]):
            request = replace(request, functions=("TEXT",))
        with at(source, request.selector):
            features.append(_attribute(profiler, profile, request, emit))
    return features


def _check_id(profile: Profile, request: Request, side: str, ids: list[str]) -> None:
    if ids[0] == ids[1]:
        raise Error(
            f"{profile.name} cannot be both the user and the item. Put the user's id first FOR "
            "user, and the item's id first FOR item."
        )
    if request.functions:
        raise Error(
            f"The first column FOR {side} is its id. Give its name alone, with no function."
        )
    if profile.is_list or profile.kind is Kind.OTHER:
        raise Error(
            f"The first column FOR {side} is its id, and {profile.name} is {profile.type}. Select a row "
            "for each event, as with unnest."
        )


def _refuse_a_group_as_the_id(profiler: Profiler, first: str, later: str, side: str) -> None:
    """Raises an error if a side's first column seems to be a group of ids, and `later` the id.

    In `genre, item_id`, the later column determines the first and has many times more values.
    """
    profile = profiler.describe(later)
    is_named_an_id = mentions_ids(later)
    if profile.is_list or not (profile.kind is Kind.TEXT or profile.kind is Kind.INTEGER):
        return
    groups, ids, pairs = profiler.distinct_counts(first, later)
    # A column that differs in nearly every row, such as a review, determines any other.
    recurs = 2 * ids <= profiler.rows
    if mentions_ids(first):
        is_an_id = is_named_an_id and recurs
    else:
        is_an_id = is_named_an_id or (recurs and not _is_a_measure(profile))
    if is_an_id and ids >= _MANY_TIMES * groups > 0 and pairs <= _NEARLY_ONE * ids:
        raise Error(
            f"The first column FOR {side} is its id, and {first} has {count_of(groups, 'value')}, "
            f"each of which stands for many of {later}'s {ids:,}. Name {later} first or, if "
            f"{first} is the {side}, leave {later} out."
        )


def _is_a_measure(profile: Profile) -> bool:
    """Whether a column's name suggests that its integers are amounts, and not ids."""
    return profile.kind is Kind.INTEGER and bool(_MEASURE.search(profile.name))


def check_kinds(
    profiler: Profiler, column: str | None, options: KindOptions, emit: Listener
) -> None:
    """Checks the kinds of event that the options name against those in `column`, FOR kind."""
    if column is None:
        for role in options.by_role:
            message = f"model.{role} names kinds of event. Add COLUMN … FOR kind."
            raise OptionError(f"model.{role}", message, in_value=False)
        return
    counts = _kind_counts(profiler, column)
    kinds_text = listing((f"{name} ({count:,})" for name, count in counts.most_common()), limit=20)
    if options.goal is None:
        raise Error(
            f"FOR kind needs model.goal, which names the events that lists aim at. {column} "
            f"holds {kinds_text}."
        )
    named = [(kind_name(kind), role) for role, kinds in options.by_role.items() for kind in kinds]
    roles = dict(named)
    has_a_goal = any(name in counts for name, role in named if role == "goal")
    for name, role in named:
        option = f"model.{role}"
        if roles[name] != role:
            message = f"{name} is in both {option} and model.{roles[name]}. Keep it in one."
            raise OptionError(option, message)
        if name in counts:
            continue
        meant = closest(name, counts.keys() - roles.keys(), cutoff=_MISSPELT)
        text = f"No event is of the kind {name}. {column} holds {kinds_text}."
        if meant or not has_a_goal:
            raise OptionError(option, f"{text} Did you mean {meant}?" if meant else text)
        emit(Notice(text, warning=True))  # A day may pass without a refund.


def _kind_counts(profiler: Profiler, column: str) -> Counter[str]:
    """Returns the number of rows of each kind of event."""
    profile = profiler.describe(column)
    if profile.is_list or profile.kind not in (Kind.TEXT, Kind.INTEGER, Kind.FLOAT, Kind.BOOLEAN):
        raise Error(f"The column FOR kind must be text or codes, and {column} is {profile.type}.")
    counts: Counter[str] = Counter()
    for value, count in profiler.value_counts(column, MAX_KINDS + 1):
        counts[kind_name(value)] += count
    if len(counts) > MAX_KINDS:
        raise Error(
            f"{column} has more than {MAX_KINDS:,} values. FOR kind takes what a user did, such as "
            "view or purchase."
        )
    if nulls := profiler.rows - counts.total():
        counts[kind_name(None)] += nulls
    return counts


def _attribute(profiler: Profiler, profile: Profile, request: Request, emit: Listener) -> Feature:
    """Returns the feature for one attribute of the items."""
    if unsupported := [function for function in request.functions if function not in _FUNCTIONS]:
        raise Error(
            f"An item's attribute takes no {unsupported[0]}. Give its name, or one of: {listing(_FUNCTIONS)}."
        )
    if request.options or request.dim:
        raise Error("An item's attribute has no embedding, so it takes no key = value.")
    if profile.kind is Kind.OTHER:
        raise Error(
            f"The column {profile.name} is {profile.type}. Turn it into numbers, text or a list."
        )
    if request.functions == ("DENSE",) or (not request.functions and is_vector(profile)):
        return replace(dense(profile, request), group="item")
    if request.functions:
        # Without SPARSE's size, the ids get a vocabulary even if they are small integers.
        ids = category_of(profiler, profile, replace(request, size=None), emit)
    elif profile.kind is Kind.TEXT and not profile.is_list:
        derived = _from_text(profiler, profile)
        if isinstance(derived, Number):
            return replace(derived, group="item")
        ids = derived
    elif (
        profile.is_list
        or profile.kind not in (Kind.INTEGER, Kind.FLOAT, Kind.MOMENT)
        or mentions_ids(profile.name)
    ):
        ids = Category(profile.name, pooled=profile.is_list)
    else:
        return Number(profile.name, group="item")
    return Indicator(ids, group="item") if ids.pooled else Code(ids, group="item")


def _from_text(profiler: Profiler, profile: Profile) -> Category | Number:
    """Decides whether a text attribute is one id, a list of ids, or a vector."""
    if profile.is_bracketed:
        return bracketed_list(profiler, profile)
    if not profile.delimiter_hint:
        return Category(profile.name)
    # Items are alike by the parts that they share, so even a pair such as Action|Comedy is split.
    ids = Category(profile.name, pooled=True, delimiter=profile.delimiter_hint, quotes=True)
    return replace(ids, pairs=weight_mark(profiler, profile, ids))
