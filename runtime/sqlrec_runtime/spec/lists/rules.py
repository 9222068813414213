"""The rules that filter and reorder a recommendation list, parsed from the recommend.* options.

The *first stage* is the model that finds a user's candidate items. A *ranker* is the model after
THEN, which orders those candidates again.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from sqlrec_runtime.spec.lists.expressions import Expression
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import RecommendOptions

CANDIDATES = 200  # The default of recommend.candidates
# The columns in which a ranker and the rules get the first stage's score and rank
RETRIEVAL_COLUMNS = ("retrieval_score", "retrieval_rank")
SIGNAL_PREFIX = "signal:"  # Starts the name of each column that train.signals adds
REASON_COLUMNS = ("reason", "because")  # The columns that recommend.reasons adds
PROPENSITY_COLUMN = "propensity"  # recommend.explore adds this column of probabilities.

_cached_expression = lru_cache(maxsize=64)(Expression)


def is_first_stage_column(column: str) -> bool:
    """Whether a ranker gets this column from the first stage, and not from the users or the items."""
    return column in RETRIEVAL_COLUMNS or column.startswith(SIGNAL_PREFIX)


@dataclass(frozen=True)
class Rules:
    """The parsed values of the recommend.* options of the same names."""

    where: Expression | None = None
    score: Expression | None = None
    max_per: tuple[str, int] | None = None  # A column, and the most items with one value of it
    diversity: float = 0.0
    candidates: int | None = None

    @classmethod
    def read(cls, verb: str, values: Mapping[str, object]) -> "Rules":
        """Parses the rules among the options of a statement. `verb` is the word after TO."""
        options = statement_settings(verb, RecommendOptions, values)
        where = None
        if options.where is not None:
            where = _cached_expression("recommend.where", options.where, "BOOLEAN")
        score = None
        if options.score is not None:
            score = _cached_expression("recommend.score", options.score, "DOUBLE")
        return cls(where, score, options.max_per, options.diversity, options.candidates)

    @property
    def names(self) -> set[str]:
        """The columns that the expressions read, in lower case."""
        return {name for rule in filter(None, (self.where, self.score)) for name in rule.names}

    def check(self, has_ranker: bool) -> None:
        """Refuses recommend.candidates if nothing would reorder the candidates."""
        if self.candidates and not (has_ranker or self.score or self.diversity):
            raise OptionError(
                "recommend.candidates",
                "recommend.candidates sets how many items THEN, recommend.score or "
                "recommend.diversity orders again. Add one of these, or leave it out.",
                in_value=False,
            )

    @property
    def any(self) -> bool:
        """Whether there is any rule that changes a list."""
        return bool(self.where or self.score or self.max_per or self.diversity)
