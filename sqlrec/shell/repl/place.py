"""What may be typed at the end of an unfinished statement."""

from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from sqlrec.language.lexer import Kind, Token, scan
from sqlrec.language.verbs import words_after

_STARTS = [
    "SELECT",
    "FROM",
    "WITH",
    "CREATE",
    "INSERT",
    "UPDATE",
    "DELETE",
    "DROP",
    "ALTER",
    "SHOW",
    "DESCRIBE",
    "EXPORT",
]
_QUERY_WORDS = [
    "FROM",
    "WHERE",
    "JOIN",
    "LEFT JOIN",
    "USING",
    "ON",
    "AS",
    "AND",
    "OR",
    "NOT",
    "NULL",
    "GROUP BY",
    "ORDER BY",
    "HAVING",
    "LIMIT",
    "UNION",
    "DISTINCT",
    "CASE",
    "WHEN",
    "THEN",
    "ELSE",
    "END",
    "SELECT",
]
_LISTS = ["FROM", "GIVEN", "EXCEPT"]
_OF_A_PROBLEM = ["CONSTRAINT", "WITH", "USING", "INTO"]
_CLAUSES = {
    "TRAIN": ["WITH", "COLUMN", "FOR", "LABEL", "USING", "INTO"],
    "PREDICT": ["WITH", "USING"],
    "EMBED": ["WITH", "USING"],
    "EVALUATE": ["THEN", *_LISTS, "WITH", "LABEL", "INTO"],
    "EXPLAIN": ["WITH", "USING", "INTO"],
    "RECOMMEND": ["SIMILAR", *_LISTS, "WITH", "USING", "THEN", "INTO"],
    "MONITOR": ["WITH", "INTO"],
    "MAXIMIZE": _OF_A_PROBLEM,
    "MINIMIZE": _OF_A_PROBLEM,
    "RUN": ["CMD", "INTO"],
    "PROMOTE": ["AS", *_LISTS, "WITH", "INTO"],
}
_SHOWN = [*words_after("SHOW"), "TABLES"]
_SHOWN_OF_A_MODEL = set(words_after("SHOW")) - {"MODELS"}
_BEFORE_A_TABLE = {"FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "SUMMARIZE"}
_BEFORE_A_COLUMN = {"SELECT", "WHERE", "BY", "ON", "AND", "OR", "NOT", "HAVING", "WHEN", ",", "("}


class Want(Enum):
    NOTHING = auto()
    TABLE = auto()
    TABLE_COLUMN = auto()  # Of the tables that the statement names
    QUERY_COLUMN = auto()
    FEATURE = auto()  # A column of the query, or a column function
    MODEL_TYPE = auto()
    STORED_MODEL = auto()
    OPTION = auto()
    VALUE = auto()
    GROUP = auto()
    EXPLAINER = auto()
    SOLVER = auto()
    PROGRAM = auto()


# After any other verb comes a stored model.
_AFTER_THE_VERB = {
    "TRAIN": Want.MODEL_TYPE,
    "PREDICT": Want.NOTHING,
    "EMBED": Want.NOTHING,
    "RECOMMEND": Want.NOTHING,
}


@dataclass
class Place:
    want: Want
    keywords: list[str] = field(default_factory=list)
    query: str = ""  # The text before TO
    verb: str = ""
    model_type: str = ""
    options: dict[str, str] = field(default_factory=dict)  # Those so far, the last perhaps unset


def place_at(before: str) -> Place:
    """`before` is the text up to the word that is being typed."""
    tokens = list(scan(before))
    ends = [index for index, token in enumerate(tokens) if token.text == ";"]
    tokens = tokens[ends[-1] + 1 :] if ends else tokens
    if not tokens:
        return Place(Want.NOTHING, _STARTS)
    if tokens[-1].kind is Kind.UNCLOSED or "--" in before[tokens[-1].span.end :].split("\n")[-1]:
        return Place(Want.NOTHING)
    words = [token.text.upper() for token in tokens]
    if words[0] in ("SHOW", "DROP", "ALTER", "EXPORT") and (place := _in_command(words)):
        return place
    for index, pair in enumerate(pairwise(words)):
        if pair[0] == "TO" and pair[1] in words_after("TO"):
            place = _in_clauses(tokens[index + 2 :], pair[1])
            place.query = before[tokens[0].span.start : tokens[index].span.start]
            return place
    return _in_query(words)


def _in_query(words: list[str]) -> Place:
    if words[-1] == "TO":
        return Place(Want.NOTHING, list(words_after("TO")))
    if words[-1] in _BEFORE_A_TABLE:
        return Place(Want.TABLE)
    if words[-1] in _BEFORE_A_COLUMN:
        return Place(Want.TABLE_COLUMN)
    return Place(Want.TABLE_COLUMN, [*_QUERY_WORDS, *(f"TO {verb}" for verb in words_after("TO"))])


def _in_command(words: list[str]) -> Place | None:
    if len(words) == 1:
        return Place(Want.NOTHING, _SHOWN if words[0] == "SHOW" else ["MODEL", "TABLE", "VIEW"])
    if words[1] != "MODEL" and not (words[0] == "SHOW" and words[1] in _SHOWN_OF_A_MODEL):
        return None
    if len(words) == 2 or words[-1] == "EXISTS":
        return Place(Want.STORED_MODEL)
    following = {
        "ALTER": ["SET ALIAS", "DROP ALIAS"],
        "DROP": ["CASCADE"],
        "EXPORT": ["TO"],
        "SHOW": ["COLUMN" if words[1] == "EMBEDDINGS" else "INTO"],
    }
    return Place(Want.NOTHING, following.get(words[0], []) if len(words) == 3 else [])


def _in_clauses(tokens: list[Token], verb: str) -> Place:
    words = [token.text.upper() for token in tokens]
    if _CLAUSES[verb] is _OF_A_PROBLEM and set(words).isdisjoint(_OF_A_PROBLEM[1:]):
        return _in_formula(words)
    if not words and verb == "RUN":
        return Place(Want.NOTHING, ["local CMD"])
    if not words:
        return Place(_AFTER_THE_VERB.get(verb, Want.STORED_MODEL), verb=verb)
    clause, start, depth = "", 0, 0
    options: dict[str, str] = {}
    for index, word in enumerate(words):
        depth += (word in ("(", "[")) - (word in (")", "]"))
        # Keywords are not reserved: the second word of LABEL label is a name.
        is_name = clause not in ("", "SIMILAR") and (
            index == start + 1 or words[index - 1] in (",", "=")
        )
        if word in _CLAUSES[verb] and not depth and not is_name:
            clause, start = word, index
        elif word == "=" and clause == "WITH":
            options[words[index - 1].lower()] = "".join(
                t.text for t in tokens[index + 1 : index + 2]
            )
    if depth > 0 and clause in _LISTS:
        return _in_query(words)
    place = Place(Want.NOTHING, verb=verb, model_type=tokens[0].text, options=options)
    if clause == "WITH" and words[-1] == "=":
        place.want = Want.VALUE
    elif clause == "CMD" and words[-1] in ("CMD", ","):
        place.want = Want.PROGRAM if start == len(words) - 1 else Want.NOTHING
    elif verb == "EVALUATE" and not clause and words[-1] == ",":
        place.want = Want.STORED_MODEL
    elif clause not in ("", "SIMILAR") and (
        start == len(words) - 1 or words[-1] in (",", "(", "[", "EXISTS")
    ):
        place.want = Want.NOTHING if depth and clause == "WITH" else _opening(clause, verb)
    elif not depth:
        later = _CLAUSES[verb][_CLAUSES[verb].index(clause) + 1 if clause else 0 :]
        if verb == "RECOMMEND" and "USING" in later:  # Nothing after it can come before it.
            later = later[: later.index("USING") + 1]
        place.keywords = ["COLUMN", *later] if clause == "FOR" else later
    return place


def _in_formula(words: list[str]) -> Place:
    if words[-1:] == ["BY"]:
        return Place(Want.QUERY_COLUMN)
    if not words or words[-1] == "CONSTRAINT" or words[-1][-1] in "+-*/(=,":
        return Place(Want.QUERY_COLUMN, ["SUM("])
    if words.count("(") > words.count(")"):
        return Place(Want.NOTHING)
    return Place(Want.NOTHING, ["GROUP BY" if "CONSTRAINT" in words else "CONSTRAINT", "WITH"])


def _opening(clause: str, verb: str) -> Want:
    if clause == "USING" and _CLAUSES[verb] is _OF_A_PROBLEM:
        return Want.SOLVER
    if clause == "INTO":
        return Want.STORED_MODEL if verb == "TRAIN" else Want.TABLE
    if clause in ("USING", "THEN"):
        return Want.EXPLAINER if verb == "EXPLAIN" else Want.STORED_MODEL
    wants = {
        "WITH": Want.OPTION,
        "COLUMN": Want.FEATURE,
        "LABEL": Want.QUERY_COLUMN,
        "FOR": Want.GROUP,
    }
    return wants.get(clause, Want.NOTHING)
