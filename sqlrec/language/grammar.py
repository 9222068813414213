"""What a verb tells the splitter, the parser, completion and highlighting about its syntax."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple, Self, TypeVar

from sqlrec.language.cursor import Cursor
from sqlrec.language.syntax import Statement

# One of these is among the keywords of every verb, so SQL without them needs no table of verbs.
MARKS = ("TO", "SHOW", "MODEL", "MODELS", "EXPERIMENT")


class Want(Enum):
    """A kind of word that can be typed at some place in a statement."""

    NOTHING = auto()  # Nothing that can be offered, such as a new name
    TABLE = auto()
    TABLE_COLUMN = auto()  # Of the tables that the statement names
    QUERY_COLUMN = auto()
    FEATURE = auto()  # A column of the query, or a column function
    SUBQUERY = auto()  # SQL for the database, in brackets
    FORMULA = auto()
    MODEL_TYPE = auto()
    STORED_MODEL = auto()
    EXPERIMENT = auto()
    OPTION = auto()
    VALUE = auto()
    GROUP = auto()
    EXPLAINER = auto()
    SOLVER = auto()
    IMAGE = auto()
    PROGRAM = auto()


class Clause(NamedTuple):
    keyword: str
    takes: Want | None = None  # None for a keyword that stands alone
    required: bool = False
    followed_by: tuple[str, ...] | None = None  # If these are not simply the later clauses


WITH = Clause("WITH", Want.OPTION)
INTO = Clause("INTO", Want.TABLE)


class Grammar(Statement, ABC):
    """A statement of sqlrec's own, as far as reading it goes."""

    keywords: ClassVar[str]  # Two words. If the first is TO, they follow a query.
    takes: ClassVar[Want | None] = None  # What stands between the keywords and the clauses
    clauses: ClassVar[Sequence[Clause]] = ()  # In the order in which they are written

    @property
    def word(self) -> str:
        """The second keyword, by which the marks of tables and the runtime know the verb."""
        return self.keywords.split()[1]

    @classmethod
    @abstractmethod
    def parse(cls, cursor: Cursor) -> Self:
        """Reads what follows the keywords."""


Node = TypeVar("Node", bound=Grammar)
# Gives the table of verbs. It is a function because the table is slow to import.
Grammars = Callable[[], Sequence[type[Grammar]]]


def words_after(first: str, verbs: Iterable[type[Grammar]]) -> list[str]:
    """The second keyword of each verb that has this first one."""
    return [verb.keywords.split()[1] for verb in verbs if verb.keywords.split()[0] == first]


def find_verb(words: Sequence[str], verbs: Iterable[type[Node]]) -> type[Node] | None:
    """The verb with whose keywords `words` begin."""
    return next((verb for verb in verbs if verb.keywords == " ".join(words[:2])), None)
