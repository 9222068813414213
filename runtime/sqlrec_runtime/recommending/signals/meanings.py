"""Explains signals by their names, for training's report and for TO EXPLAIN.

Signals are the input features by which a Recommender's trees order candidates. Their names have
these forms:

- item_…, user_… and pair_… are statistics. They may end in a half-life (_7d) or a unit (_days), or
  in a colon and a kind of event.
- <link>_<taste> follows a table of related items (the link) from a part of the user's history (the
  taste).
- same_<taste>:<column> compares the item with that part of the history in one attribute.
- A name with a capital is a model's, and stands for that model's score.
"""

import re
from enum import Enum

from sqlrec_runtime.recommending.signals.tastes import OF_ATTRIBUTES


class Group(Enum):
    """What a signal is about. The values are how a report names the groups."""

    PAIR = "the user's own events on the item"
    RELATED = "what goes with the user's items"
    SIMILAR = "likeness to the user's items"
    ITEM = "how the item sells"
    USER = "the user's habits"


# Matches a name without a colon that ends in a half-life, such as _7d or _6h, or in _days
_OF_A_CLOCK = re.compile(r"[^:]*_(\d+[dh]|days)")
_SPANS = {"d": "days", "h": "hours"}  # The units of a half-life
# A signal <link>_<taste> is described by its link's phrase, followed by its taste's.
_TASTES = {
    "all": "the user's items",
    "last": "the user's last items",
    "late": "the user's recent items",
    "long": "the items of the user's whole history",
    "goals": "the user's own items",
    "unliked": "items that the user did not like",
}
_LINKS = {
    "together": "the item shares its users with",
    "together_twice": "the item shares its users with items that share theirs with",
    "to_goal": "the item is taken by users who had an event on",
    "same_basket": "the item is often in one basket with",
    "after": "the item often comes after",
    "before": "the item often comes before",
    "after_share": "the chance that the item soon follows",
    "next_share": "the chance that the item directly follows",
    "near": "the item comes shortly before or after",
    "near_twice": "the item comes near items that come near",
    "alike": "the item is described like",
    "alike_then": "the item goes with items that are described like",
    "then_alike": "the item is described like what goes with",
}
# {} stands for the kind, the half-life or the unit in the name.
_MEANINGS = {
    "item_share": "the item's share of all goal events",
    "item_share:{}": "the item's share of the {} events",
    "item_share_{}": "the item's share of the goal events, at a half-life of {}",
    "item_share_last_baskets": "the item's share of the users' last baskets",
    "item_share_late_baskets": "the item's share of the users' last few baskets",
    "item_trend_{}": "the item's sales at a half-life of {}, over its longer run",
    "item_trend_last_baskets": "the item's share of the last baskets, over that of all",
    "item_trend_late_baskets": "the item's share of the last few baskets, over that of all",
    "item_events_{}": "the item's share of all events, at a half-life of {}",
    "item_users": "the share of the users who have the item",
    "item_repeat_rate": "how often the item is taken again",
    "item_gap_{}": "the usual {} until the item is taken again",
    "item_goal_rate": "the item's goal events over all its events",
    "item_goal_rate:{}": "how often the item's {} events lead to the goal",
    "item_unliked_rate": "how often the item is disliked, undone or rated low",
    "item_age_{}": "the {} since the item's first event",
    "item_idle_{}": "the {} since the item's last goal event",
    "user_events": "the user's events",
    "user_events:{}": "the user's {} events",
    "user_events_{}": "the user's events, at a half-life of {}",
    "user_goals": "the user's goal events",
    "user_open_items": "the items that the user has had an event on, but no goal",
    "user_variety": "the user's distinct items over their events",
    "user_mainstream": "how popular the user's items are",
    "user_baskets": "the user's baskets",
    "user_basket_size": "the size of the user's baskets",
    "user_last_basket_size": "the size of the user's last basket",
    "user_idle_{}": "the {} since the user's last event",
    "pair_niche": "the item's popularity over that of the user's items",
    "pair_events": "the user's events on the item",
    "pair_events:{}": "the user's {} events on the item",
    "pair_events_late": "the user's events on the item in the last few baskets",
    "pair_events_long": "the user's events on the item, with older baskets counting less",
    "pair_events_long:{}": "the user's {} events on the item, with older baskets counting less",
    "pair_weight": "the summed weight of the user's events on the item",
    "pair_share": "the item's share of the user's events",
    "pair_basket_share": "the share of the user's baskets that hold the item",
    "pair_goals": "the user's goal events on the item",
    "pair_goals_{}": "the user's goal events on the item, at a half-life of {}",
    "pair_idle_{}": "the {} since the user last took the item",
    "pair_seen_{}": "the {} since the user's last event on the item",
    "pair_age_{}": "the {} since the user first took the item",
    "pair_gap_{}": "the {} that the user leaves between repeats of the item",
    "pair_due_{}": "the {} since the user last took the item, over their own gap",
    "pair_usually_due_{}": "the {} since the user last took the item, over its usual gap",
    "links_agree": "in how many ways the item goes with the user's items",
    "Popular": "the item's popularity, which is the same for every user",
    "BestSellers": "the best sellers",
    "BoughtBefore": "the user's own items by their count, and then the best sellers",
}
# By the suffix after a model's name, for which {} stands
_OF_MEMBERS = {
    "": "{}'s score",
    "relative": "{}'s score, relative to its best",
    "passes": "the item's rank by {}",
}


def group_of(name: str) -> Group:
    if name.startswith("item_") or name in ("pair_niche", "Popular", "BestSellers"):
        return Group.ITEM
    if name.startswith("user_"):
        return Group.USER
    if name.startswith(("pair_", "BoughtBefore")):
        return Group.PAIR
    is_of_a_column = name.startswith("same_") and ":" in name
    if is_of_a_column or name.startswith((*OF_ATTRIBUTES, "Attributes")):
        return Group.SIMILAR
    return Group.RELATED


def needs_a_clock(name: str) -> bool:
    """Whether the signal counts days or hours, and so needs real dates."""
    return _OF_A_CLOCK.fullmatch(name) is not None


def may_be_absent(name: str) -> bool:
    """Whether a log lacks this signal merely for having no events of some sort, such as dislikes.

    The signal is then 0 for every pair.
    """
    return any(part in name for part in (":", "unliked", "goal", "same_basket"))


def meaning_of(name: str) -> str:
    """Returns a phrase that describes the signal to a user."""
    if name in _MEANINGS:
        return _MEANINGS[name]
    head, colon, kind_or_column = name.partition(":")
    if colon and head.startswith("same_"):
        return f"how alike in {kind_or_column} the item is to {_TASTES[head.removeprefix('same_')]}"
    if colon:
        return _MEANINGS[f"{head}:{{}}"].format(kind_or_column)
    stem, _, last = name.rpartition("_")
    if f"{stem}_{{}}" in _MEANINGS:
        return _MEANINGS[f"{stem}_{{}}"].format(_spelled_span(last))
    if name[0].isupper():
        member, _, form = name.partition("_")
        return _OF_MEMBERS[form].format(member)
    if last == "relative":
        return f"{meaning_of(stem)}, relative to the user's best candidate"
    return f"{_LINKS[stem]} {_TASTES[last]}"


def _spelled_span(suffix: str) -> str:
    """Spells out a half-life, such as 7d. A unit, such as days or baskets, stays as it is."""
    if suffix == "1d":
        return "1 day"
    if suffix[0].isdigit():
        return f"{suffix[:-1]} {_SPANS[suffix[-1]]}"
    return suffix
