"""The second stage: a ranker and recommend.score give the candidates the scores that order them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.pairs import PairScorer
from sqlrec_runtime.recommending.rules import PairRule
from sqlrec_runtime.recommending.sources import Queries, Source

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals

# The score of a pair for which recommend.score is NULL. It comes after every other pair.
_NULL = np.finfo(np.float64).min


@dataclass(frozen=True)
class Ordering:
    source: Source
    ranker: PairScorer | None = None
    score: PairRule | None = None
    where: PairRule | None = None  # A rule that must wait for the ranker, since it reads its score
    signals: "RankerSignals | None" = None  # For a ranker that reads them

    @property
    def changes_scores(self) -> bool:
        return self.ranker is not None or self.score is not None

    def rescored(self, queries: Queries, candidates: Candidates, ranks: np.ndarray) -> Candidates:
        """`ranks` are the first stage's, from 0. The candidates stay in their order."""
        added = {"score": self.source.shown(candidates.scores)}
        if self.ranker is not None:
            added = {"retrieval_score": added["score"], "retrieval_rank": ranks + 1}
            if self.signals is not None:
                added |= self.signals.at(queries.histories, candidates)
            scores = self.ranker.scores(queries.context, candidates, added)
            candidates = candidates.with_scores(scores)
            added["score"] = self.ranker.shown(scores)
        if self.score is not None:
            scores = self.score.values(queries.context, candidates, added)
            candidates = candidates.with_scores(np.nan_to_num(scores, nan=_NULL))
        if self.where is not None:
            return candidates.filter(self.where.values(queries.context, candidates, added) == 1)
        return candidates

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Scores as users get them, with NaN for NULL."""
        if self.score is not None:
            return np.where(scores > _NULL, scores, np.nan)
        return (self.ranker or self.source).shown(scores)
