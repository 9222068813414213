"""Gathers the candidates of a batch of users, and the signals by which a Recommender's trees score them.

Candidates come from four kinds of source: the user's own items, what sells now, links (tables of
related items, followed from the user's history) and members (models such as EASE). A signal is an
input feature of the trees. Items have the model's own numbers here.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sqlrec_runtime.families.recommender.member_scores import member_scores
from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import distinct_keys, pair_keys
from sqlrec_runtime.recommending.signals.pairs import Columns
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.recommending.signals.tastes import DEPTH
from sqlrec_runtime.recommending.sources import batch_size_for

_OWN_ITEMS = 200  # The most candidates from the user's own history
_SELLING_ITEMS = 100  # The candidates from what sells now
_MEMBER_DEPTH = 2 * DEPTH  # The candidates from each member. DEPTH is the number from each link.
_USERS_AT_A_TIME = 128  # The most users in one batch
_RANK_OFFSET = 3  # A proposal at rank r, from 0, is a vote of 1 / (r + this).
_OWN_VOTE = 1.0  # The vote of an item for being in the user's history


def batch_size_of(signals: Signals, members: Sequence[Member]) -> int:
    """Returns how many users to score at a time. A member may score every item, which takes memory."""
    if not members:
        return _USERS_AT_A_TIME
    return min(_USERS_AT_A_TIME, batch_size_for(signals.item_count))


class Shortlists:
    """The candidates and signals of a batch of users.

    No signal depends on which other items are asked about, or on the other users in the batch.
    """

    def __init__(self, signals: Signals, members: Sequence[Member], histories: Histories) -> None:
        self._signals = signals
        self._count = len(histories)
        self._history = histories.without_stand_ins()
        self._pairs = signals.of_pairs(histories)
        self.links = signals.of_links(histories)
        liked = histories.liked()
        self._scores = {
            member.name: member_scores(member, liked, self._history) for member in members
        }
        self._tops = {name: scores.top(_MEMBER_DEPTH) for name, scores in self._scores.items()}

    def candidates(self, depth: int = DEPTH, is_open: np.ndarray | None = None) -> Candidates:
        """Returns each user's candidates, sorted by item number, with the sources' summed votes as
        scores.

        `is_open` is a mask of the items that may be proposed, and `depth` is how many each link
        gives.
        """
        proposals = self.links.proposals(depth, is_open)
        for name, scores in self._scores.items():
            is_usual = depth == DEPTH and is_open is None
            top_items, _ = self._tops[name] if is_usual else scores.top(2 * depth, is_open)
            proposals.append(top_items)
        selling = self._signals.items.best_selling(_SELLING_ITEMS * depth // DEPTH, is_open)
        proposals.append(np.broadcast_to(selling, (self._count, len(selling))))
        votes = _votes(tuple(proposal.shape[1] for proposal in proposals))
        items = np.hstack(proposals)
        users, columns = np.nonzero(items != NO_ITEM)
        own_items = self._pairs.strongest()
        if is_open is not None:
            own_items = own_items.filter(is_open[own_items.items])
        own_items = own_items.highest(max(_OWN_ITEMS, depth))
        keys = np.append(pair_keys(users, items[users, columns]), own_items.pairs)
        votes = np.append(votes[columns], np.full(len(own_items.items), _OWN_VOTE))
        keys, candidate_of_vote = distinct_keys(keys)
        candidates = Candidates.of_pairs(keys, self._count)
        candidates = candidates.with_scores(np.bincount(candidate_of_vote, votes, len(keys)))
        return candidates.filter(self._signals.items.is_met[candidates.items])

    def signals_at(self, pairs: Candidates) -> Columns:
        """Returns every signal by name, with a value for each pair of a user and an item."""
        columns = self._pairs.at(pairs) | self.links.at(pairs)
        users = pairs.queries
        for name, scores in self._scores.items():
            top_scores = self._tops[name][1][users]
            columns[name] = scores.at(pairs)
            columns[f"{name}_relative"] = columns[name] / np.maximum(top_scores[:, 0], 1e-12)
            # How many of the member's best items this one matches or beats
            columns[f"{name}_passes"] = np.count_nonzero(
                top_scores <= columns[name][:, None], axis=1
            )
        return columns


@lru_cache(maxsize=64)
def _votes(depths: tuple[int, ...]) -> np.ndarray:
    """Returns the vote of each column, for proposals of these widths that are stacked side by side."""
    return np.concatenate([1 / (np.arange(depth) + _RANK_OFFSET) for depth in depths])
