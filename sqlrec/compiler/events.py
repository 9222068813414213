"""The features of a model that learns from events: two ids, and the items' attributes."""

from dataclasses import replace

from sqlrec.compiler.categories import category_of, dense, refuse_rounded_ids
from sqlrec.compiler.columns import Request
from sqlrec.compiler.derive import is_vector
from sqlrec.compiler.options import at
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec.compiler.text_lists import bracketed_list, weight_mark
from sqlrec.files.names import mentions_ids
from sqlrec.language.source import Source
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Category, Code, Feature, Indicator, Number
from sqlrec_runtime.spec.events import Listener, Notice

_FUNCTIONS = ("DENSE", "SPARSE", "CATEGORY", "WEIGHTED_CATEGORY")


def event_features(
    source: Source, profiler: Profiler, requests: list[tuple[str, Request]], emit: Listener
) -> list[Feature]:
    """`requests` are in the statement's order, so the first of each side is its id."""
    sides = {
        side: [pair for pair in requests if pair[1].group == side] for side in ("user", "item")
    }
    ids = [pairs[0][0] for pairs in sides.values()]
    features: list[Feature] = []
    for side, ((column, request), *_) in sides.items():
        with at(source, request.selector):
            _check_id(profiler.describe(column), request, side, ids)
            if profiler.describe(column).kind is Kind.FLOAT:
                refuse_rounded_ids(profiler.profile([column])[column])
        features.append(Code(Category(column), group=side))
    if unused := [column for column, _ in sides["user"][1:]]:
        text = f"This model knows a user by {ids[0]} and their events, so {listing(unused)} is not used."
        emit(Notice(f"{text} TwoTower takes more columns of a user.", warning=True))
    described = {column: request for column, request in sides["item"] if column not in ids}
    for column, profile in profiler.profile(list(described)).items():
        with at(source, described[column].selector):
            features.append(_attribute(profiler, profile, described[column], emit))
    return features


def _check_id(profile: Profile, request: Request, side: str, ids: list[str]) -> None:
    if ids[0] == ids[1]:
        raise Error(
            f"{profile.name} cannot be both the user and the item. Name each side's id first."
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


def _attribute(profiler: Profiler, profile: Profile, request: Request, emit: Listener) -> Feature:
    if others := [each for each in request.functions if each not in _FUNCTIONS]:
        raise Error(
            f"An item's attribute takes no {others[0]}. Give its name, or one of: {listing(_FUNCTIONS)}."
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
    if profile.is_bracketed:
        return bracketed_list(profiler, profile)
    if not profile.delimiter_hint:
        return Category(profile.name)
    # Items are alike by the parts that they share, so even a pair such as Action|Comedy is split.
    ids = Category(profile.name, pooled=True, delimiter=profile.delimiter_hint, quotes=True)
    return replace(ids, pairs=weight_mark(profiler, profile, ids))
