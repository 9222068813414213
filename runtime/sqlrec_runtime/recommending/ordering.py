"""The second stage of making a list: gives new scores to the candidates that the first stage found.

A ranker (the model of THEN) scores them first, and then the expression of recommend.score, which
may read the ranker's score. With neither, the candidates keep the scores of their source.
"""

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
    source: Source  # The model that found the candidates and gave them their first scores
    ranker: PairScorer | None = None
    score: PairRule | None = None  # recommend.score
    # recommend.where, if it reads the ranker's score and so had to wait
    where: PairRule | None = None
    signals: "RankerSignals | None" = None  # Counted from events, for a ranker that reads them

    @property
    def changes_scores(self) -> bool:
        return self.ranker is not None or self.score is not None

    def rescored(self, queries: Queries, candidates: Candidates, ranks: np.ndarray) -> Candidates:
        """Returns the candidates with their new scores, unsorted, less any that `where` rejects.

        `ranks` are their ranks in the first stage, from 0.
        """
        score_columns = {"score": self.source.shown(candidates.scores)}
        if self.ranker is not None:
            score_columns = {"retrieval_score": score_columns["score"], "retrieval_rank": ranks + 1}
            if self.signals is not None:
                score_columns |= self.signals.at(queries.histories, candidates)
            scores = self.ranker.scores(queries.context, candidates, score_columns)
            candidates = candidates.with_scores(scores)
            score_columns["score"] = self.ranker.shown(scores)
        if self.score is not None:
            scores = self.score.values(queries.context, candidates, score_columns)
            candidates = candidates.with_scores(np.nan_to_num(scores, nan=_NULL))
        if self.where is not None:
            return candidates.filter(
                self.where.values(queries.context, candidates, score_columns) == 1
            )
        return candidates

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Returns scores as users get them, such as probabilities for logits, with NaN for NULL."""
        if self.score is not None:
            return np.where(scores > _NULL, scores, np.nan)
        return (self.ranker or self.source).shown(scores)
