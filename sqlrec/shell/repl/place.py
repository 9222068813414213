"""Works out what may be typed at the end of an unfinished statement, for tab completion.

Unfinished text cannot be parsed, so this module looks at its tokens and at the clauses that each
verb (one of sqlrec's own statements) declares.
"""

from dataclasses import dataclass, field

from sqlrec.language.grammar import Clause, Want, find_verb, words_after
from sqlrec.language.lexer import Kind, Token, scan
from sqlrec.statements.verb import Verb
from sqlrec.verbs.table import VERBS

_SQL_STARTS = ["SELECT", "FROM", "WITH", "CREATE", "INSERT", "UPDATE", "DELETE", "DESCRIBE"]
# What the database takes after a word that also begins a statement of ours
_SQL_AFTER = {
    "SHOW": ["TABLES"],
    "START": ["TRANSACTION"],
    "DROP": ["TABLE", "VIEW"],
    "ALTER": ["TABLE", "VIEW"],
}
_COMMAND_STARTS = sorted({verb.keywords.split()[0] for verb in VERBS} - {"TO"})
# The SQL keywords that are offered inside a query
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
_BEFORE_A_TABLE = {"FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "SUMMARIZE"}
_BEFORE_A_COLUMN = {"SELECT", "WHERE", "BY", "ON", "AND", "OR", "NOT", "HAVING", "WHEN", ",", "("}


@dataclass
class Place:
    """What may be typed at the cursor, and what the statement has said so far."""

    want: Want  # The kind of name to offer
    keywords: list[str] = field(default_factory=list)  # The keywords to offer as well
    query: str = ""  # The text before TO
    verb: type[Verb] | None = None
    first_word: str = ""  # The word after the verb's keywords, such as TO TRAIN's model
    # The options so far, with the first token of each value. The last may have no value yet.
    options: dict[str, str] = field(default_factory=dict)


def place_at(before: str) -> Place:
    """Returns the place at the end of `before`, the text up to the word that is being typed."""
    tokens = list(scan(before))
    ends = [index for index, token in enumerate(tokens) if token.text == ";"]
    tokens = tokens[ends[-1] + 1 :] if ends else tokens
    if not tokens:
        return Place(Want.NOTHING, [*_SQL_STARTS, *_COMMAND_STARTS])
    is_in_comment = "--" in before[tokens[-1].span.end :].split("\n")[-1]
    if tokens[-1].kind is Kind.UNCLOSED or is_in_comment:
        return Place(Want.NOTHING)
    words = [token.text.upper() for token in tokens]
    if len(words) == 1 and words[0] in _COMMAND_STARTS:
        return Place(Want.NOTHING, [*words_after(words[0], VERBS), *_SQL_AFTER.get(words[0], [])])
    for index, word in enumerate(words):
        verb = find_verb(words[index : index + 2], VERBS) if index == 0 or word == "TO" else None
        if verb:
            place = _in_clauses(tokens[index + 2 :], verb)
            place.query = before[tokens[0].span.start : tokens[index].span.start]
            return place
    return _in_query(words)


def _in_query(words: list[str]) -> Place:
    verbs = words_after("TO", VERBS)
    if words[-1] == "TO":
        return Place(Want.NOTHING, verbs)
    if words[-1] in _BEFORE_A_TABLE:
        return Place(Want.TABLE)
    if words[-1] in _BEFORE_A_COLUMN:
        return Place(Want.TABLE_COLUMN)
    return Place(Want.TABLE_COLUMN, [*_QUERY_WORDS, *(f"TO {verb}" for verb in verbs)])


def _in_clauses(tokens: list[Token], verb: type[Verb]) -> Place:
    """Returns the place within a verb's clauses. `tokens` are those after its keywords."""
    words = [token.text.upper() for token in tokens]
    place = Place(Want.NOTHING, verb=verb, first_word=tokens[0].text if tokens else "")
    by_keyword = {clause.keyword.split()[0]: clause for clause in verb.clauses}
    clause = Clause(verb.keywords, verb.takes)  # The keywords open the first clause.
    start = 0  # The index of the first word after the clause's keyword
    depth = 0
    for index, word in enumerate(words):
        if word in ("(", "["):
            depth += 1
        elif word in (")", "]"):
            depth -= 1
        # Keywords are not reserved: the second word of LABEL label is a name.
        is_name = clause.takes is not None and (index == start or words[index - 1] in (",", "="))
        if word in by_keyword and not depth and not is_name:
            clause = by_keyword[word]
            start = index + 1
        elif word == "=" and clause.takes is Want.OPTION:
            value = tokens[index + 1].text if index + 1 < len(tokens) else ""
            place.options[words[index - 1].lower()] = value
    typed = words[start:]
    if clause.takes is Want.FORMULA:
        # The objective follows the verb's own keywords, and a rule follows the clause CONSTRAINT.
        return _in_formula(typed, is_rule=clause in verb.clauses)
    if clause.takes is Want.SUBQUERY and depth > 0:
        return _in_query(words)
    if clause.takes is Want.OPTION and typed[-1:] == ["="]:
        place.want = Want.VALUE
    elif clause.takes is not None and (not typed or typed[-1] in (",", "(", "[", "EXISTS")):
        in_a_list = clause.takes is Want.OPTION and depth > 0
        is_argument = clause.takes is Want.PROGRAM and bool(typed)
        place.want = Want.NOTHING if in_a_list or is_argument else clause.takes
    elif not depth:
        place.keywords = _keywords_after(clause, verb)
    return place


def _keywords_after(clause: Clause, verb: type[Verb]) -> list[str]:
    """Returns the keywords of the clauses after this one, up to the first that is required."""
    if clause.followed_by is not None:
        return list(clause.followed_by)
    keywords = []
    first = verb.clauses.index(clause) + 1 if clause in verb.clauses else 0
    for later in verb.clauses[first:]:
        keywords.append(later.keyword)
        if later.required:
            break
    return keywords


def _in_formula(words: list[str], is_rule: bool) -> Place:
    if words[-1:] == ["BY"]:
        return Place(Want.QUERY_COLUMN)
    if not words or words[-1][-1] in "+-*/(=,":
        return Place(Want.QUERY_COLUMN, ["SUM("])
    if words.count("(") > words.count(")"):
        return Place(Want.NOTHING)
    return Place(Want.NOTHING, ["GROUP BY" if is_rule else "CONSTRAINT", "WITH"])
