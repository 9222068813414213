"""How a verb declares its syntax to the splitter, the parser, completion and highlighting.

A verb is one of sqlrec's own statements, such as TO TRAIN or SHOW MODELS. Each is a subclass of
`Grammar`, and `sqlrec.verbs.table` lists them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple, Self, TypeVar

from sqlrec.language.cursor import Cursor
from sqlrec.language.syntax import Statement

# One of these is among the keywords of every verb, so SQL without them needs no table of verbs.
MARKS = ("TO", "SHOW", "MODEL", "MODELS", "EXPERIMENT")


class Want(Enum):
    """A kind of word that can be typed at some place in a statement. Completion offers these."""

    NOTHING = auto()  # Nothing that can be offered, such as a new name
    TABLE = auto()
    TABLE_COLUMN = auto()  # A column of the tables that the statement names
    QUERY_COLUMN = auto()  # A column of the result of the query before TO
    FEATURE = auto()  # A column of the query, or a column function
    SUBQUERY = auto()  # SQL for the database, in brackets
    FORMULA = auto()  # An objective or a rule of TO MAXIMIZE or TO MINIMIZE
    MODEL_TYPE = auto()  # Such as DeepFM
    STORED_MODEL = auto()
    EXPERIMENT = auto()
    OPTION = auto()
    VALUE = auto()  # An option's value
    GROUP = auto()  # The word after COLUMN … FOR
    EXPLAINER = auto()
    SOLVER = auto()
    IMAGE = auto()  # The word after TO RUN, such as local
    PROGRAM = auto()  # The program after TO RUN's CMD


class Clause(NamedTuple):
    """A clause of a verb: its keyword, and the kind of word that follows the keyword."""

    keyword: str
    takes: Want | None = None  # None for a keyword that stands alone
    required: bool = False
    # The keywords that may come next. None means those of the verb's later clauses.
    followed_by: tuple[str, ...] | None = None


WITH = Clause("WITH", Want.OPTION)
INTO = Clause("INTO", Want.TABLE)


class Grammar(Statement, ABC):
    """The syntax of a verb. The class declares it, and an instance is one parsed statement."""

    keywords: ClassVar[str]  # Two words. If the first is TO, they follow a query.
    takes: ClassVar[Want | None] = None  # What stands between the keywords and the clauses
    clauses: ClassVar[Sequence[Clause]] = ()  # In the order in which they are written

    @property
    def word(self) -> str:
        """The second keyword, such as PREDICT.

        The runtime knows the verb by it, and a table that the verb writes is marked with it.
        """
        return self.keywords.split()[1]

    @classmethod
    @abstractmethod
    def parse(cls, cursor: Cursor) -> Self:
        """Reads what follows the keywords."""


Node = TypeVar("Node", bound=Grammar)
# A function that returns all verbs. Importing them is slow, so it is called only when needed.
Grammars = Callable[[], Sequence[type[Grammar]]]


def words_after(first: str, verbs: Iterable[type[Grammar]]) -> list[str]:
    """Returns the second keyword of each verb whose first keyword is `first`."""
    return [verb.keywords.split()[1] for verb in verbs if verb.keywords.split()[0] == first]


def find_verb(words: Sequence[str], verbs: Iterable[type[Node]]) -> type[Node] | None:
    """Returns the verb whose keywords are the first two of `words`, if there is one."""
    return next((verb for verb in verbs if verb.keywords == " ".join(words[:2])), None)
