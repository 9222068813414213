"""The recommend.* options that shape a list, checked and ready to apply."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from sqlrec_runtime.spec.lists.expressions import Expression
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import RecommendOptions

CANDIDATES = 200
# What a ranker and the rules can know of the first stage
RETRIEVAL_COLUMNS = ("retrieval_score", "retrieval_rank")
SIGNAL_PREFIX = "signal:"  # Of the columns that train.signals adds
REASON_COLUMNS = ("reason", "because")
PROPENSITY_COLUMN = "propensity"

_parsed = lru_cache(64)(Expression)


def is_of_the_first_stage(column: str) -> bool:
    """Whether a ranker gets this column from the first stage, and not from the users or the items."""
    return column in RETRIEVAL_COLUMNS or column.startswith(SIGNAL_PREFIX)


@dataclass(frozen=True)
class Rules:
    where: Expression | None = None
    score: Expression | None = None
    max_per: tuple[str, int] | None = None
    diversity: float = 0.0
    candidates: int | None = None

    @classmethod
    def read(cls, verb: str, values: Mapping[str, object]) -> "Rules":
        options = statement_settings(verb, RecommendOptions, values)
        return cls(
            None if options.where is None else _parsed("recommend.where", options.where, "BOOLEAN"),
            None if options.score is None else _parsed("recommend.score", options.score, "DOUBLE"),
            options.max_per,
            options.diversity,
            options.candidates,
        )

    @property
    def names(self) -> set[str]:
        """The columns that the expressions read, in lower case."""
        return {name for rule in filter(None, (self.where, self.score)) for name in rule.names}

    def check(self, has_ranker: bool) -> None:
        if self.candidates and not (has_ranker or self.score or self.diversity):
            raise OptionError(
                "recommend.candidates",
                "recommend.candidates are those that THEN, recommend.score or recommend.diversity "
                "orders again. Add one of these, or leave it out.",
                in_value=False,
            )

    @property
    def any(self) -> bool:
        return bool(self.where or self.score or self.max_per or self.diversity)
