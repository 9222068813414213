"""Why the trees list an item: what it would lose without each group of signals."""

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

_LEAST_LIFT = 0.2  # In log odds. If the history adds less, the item is listed for being popular.


def causes_by_trees(
    trees: Trees,
    members: Sequence[Member],
    shortlists: Shortlists,
    histories: Histories,
    pairs: Candidates,
) -> Causes:
    columns = shortlists.signals_at(pairs)
    count = len(pairs.items)

    def log_odds_without(*groups: Group) -> np.ndarray:
        kept: Columns = {k: v for k, v in columns.items() if group_of(k) not in groups}
        return trees.log_odds(kept, count)

    lift = log_odds_without() - log_odds_without(Group.RELATED, Group.SIMILAR)
    is_similar = log_odds_without(Group.SIMILAR) < log_odds_without(Group.RELATED)
    of_attributes = shortlists.links.strongest_causes(pairs, by_attributes=True)
    of_events = shortlists.links.strongest_causes(pairs, by_attributes=False)
    if members:
        # Members reach items that no link does.
        is_unlinked = (of_events == NO_ITEM) & ~is_similar & (lift > _LEAST_LIFT)
        member = max(members, key=lambda each: _importance_of(each, trees))
        of_events[is_unlinked] = member.causes(histories.liked(), pairs.filter(is_unlinked))
    is_similar = (of_attributes != NO_ITEM) & (is_similar | (of_events == NO_ITEM))
    because = np.where(is_similar, of_attributes, of_events)
    return Causes(np.where(lift > _LEAST_LIFT, because, NO_ITEM), is_similar)


def _importance_of(member: Member, trees: Trees) -> float:
    return sum(share for name, share in trees.importance.items() if name.startswith(member.name))
