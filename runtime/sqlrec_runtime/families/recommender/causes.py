"""Finds which item of a user's history led a Recommender's trees to list an item.

This serves recommend.reasons. The trees score a pair of a user and an item from signals, which are
their input features. The pair is scored again with whole groups of signals set to 0, and the drop
shows which group mattered.

A *link* is a table from each item to related items, and a *member* is a model inside the
Recommender, such as its ALS.
"""

from collections.abc import Sequence

import numpy as np

from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.families.recommender.shortlists import Shortlists
from sqlrec_runtime.families.recommender.trees import Trees
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.signals.meanings import Group, group_of
from sqlrec_runtime.recommending.signals.pairs import Columns
from sqlrec_runtime.recommending.sources import Causes

# In log odds. If the history adds less than this, the item counts as listed for being popular.
_LEAST_LIFT = 0.2


def causes_by_trees(
    trees: Trees,
    members: Sequence[Member],
    shortlists: Shortlists,
    histories: Histories,
    pairs: Candidates,
) -> Causes:
    """Returns each pair's cause, and whether the two items are related by attributes or by events."""
    columns = shortlists.signals_at(pairs)
    count = len(pairs.items)

    def log_odds_without(*groups: Group) -> np.ndarray:
        remaining: Columns = {
            name: values for name, values in columns.items() if group_of(name) not in groups
        }
        return trees.log_odds(remaining, count)

    history_lift = log_odds_without() - log_odds_without(Group.RELATED, Group.SIMILAR)
    is_similar = log_odds_without(Group.SIMILAR) < log_odds_without(Group.RELATED)
    cause_by_attributes = shortlists.links.strongest_causes(pairs, by_attributes=True)
    cause_by_events = shortlists.links.strongest_causes(pairs, by_attributes=False)
    if members:
        # Where no link between items explains the pair, the most important member is asked.
        is_unlinked = (cause_by_events == NO_ITEM) & ~is_similar & (history_lift > _LEAST_LIFT)
        member = max(members, key=lambda each: _importance_of(each, trees))
        cause_by_events[is_unlinked] = member.causes(histories.liked(), pairs.filter(is_unlinked))
    is_similar = (cause_by_attributes != NO_ITEM) & (is_similar | (cause_by_events == NO_ITEM))
    because = np.where(is_similar, cause_by_attributes, cause_by_events)
    return Causes(np.where(history_lift > _LEAST_LIFT, because, NO_ITEM), is_similar)


def _importance_of(member: Member, trees: Trees) -> float:
    return sum(share for name, share in trees.importance.items() if name.startswith(member.name))
