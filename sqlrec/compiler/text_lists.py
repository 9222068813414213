"""Works out how a text column writes its lists: the delimiter, and any mark before weights.

For example, 'a:0.5|b:2' has the delimiter | and the weight mark :. An *item* here is one element of
such a list. The answer is a `Category` for a list of ids, or a `Number` for a vector.

`Profiler.items_sql` gives a row for each item: `item` is its text, `id` is that without any weight,
and `n` is the length of its list.
"""

from dataclasses import replace
from typing import NamedTuple

from sqlrec.compiler.profile import DECIMAL, Profile, Profiler, Variety
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Category, Number
from sqlrec_runtime.spec.values.sql import quote_text

_DELIMITERS = (",", "|", ";", "\t", " ")  # The likeliest first
# libsvm's index:value, or libffm's field:index:value, whose id is field:index
_PAIR = rf"(?:[^:,\s]+|[^:,;|\s]+:[^:,;|\s]+):{DECIMAL}"
# Matches an id that is really several values that were not split, or a measurement
_UNSPLIT = r"\S[:=,;|\x01-\x03]\S|[{}]|\d\s+\S*\d|^[-+]?\d*\.\d+"
_SAMPLED_ITEMS = 200_000  # How many of a column's first items are examined
# Text with at most this many groups of digits may be one number, such as 1,250,000 or a phone or
# card number, and not a list.
_DIGIT_GROUPS = 4


class _ListFacts(NamedTuple):
    """Statistics of a column's first items, once its texts are split."""

    shortest: int  # The fewest items in a list
    longest: int
    are_numbers: bool
    has_fractions: bool
    has_letters: bool
    items: int
    distinct_ids: int

    @property
    def is_vector(self) -> bool:
        is_even = self.shortest == self.longest
        return is_even and self.longest > 1 and self.are_numbers and self.has_fractions


def sparse_ids(profiler: Profiler, profile: Profile, ids: Category) -> Category:
    """Returns `ids` with the delimiter and the weight mark filled in, where they are not set."""
    if ids.delimiter is None and not profile.is_list:
        if profile.is_json:
            _refuse_varied_json(profiler, profile)
        if delimiter := _delimiter_of_pairs(profiler, profile):
            return replace(ids, pooled=True, delimiter=delimiter, pairs=ids.pairs or ":")
        ids = replace(ids, pooled=True, delimiter=_likeliest_delimiter(profiler, profile))
    return replace(ids, pairs=ids.pairs or weight_mark(profiler, profile, ids))


def bracketed_list(profiler: Profiler, profile: Profile) -> Category | Number:
    """Returns how to read text such as [3, 27]: a list that its source could hold only as text."""
    delimiter = _likeliest_delimiter(profiler, profile)
    ids = Category(profile.name, pooled=True, delimiter=delimiter, quotes=True)
    ids = replace(ids, pairs=weight_mark(profiler, profile, ids))
    facts = _list_facts(profiler, profile, ids)
    if facts.is_vector:
        return Number(profile.name, facts.longest, delimiter)
    refuse_unsplit_items(profiler, profile, ids)
    return ids


def read_as_list_or_number(profiler: Profiler, profile: Profile) -> Category | Number | None:
    """Returns a way to read texts that nearly all differ as numbers or as lists.

    It returns None if the texts recur, or if splitting them gives nothing to learn from either.
    """
    if not profile.nearly_all_differ or profile.is_json:
        return None
    if profile.is_numbers and profile.longest == 1:
        may_be_ids = profile.is_integers or _has_two_spellings(profiler, profile)
        return None if may_be_ids else Number(profile.name)
    if not (profile.delimiter_hint or profile.has_spaced_values):
        return None
    ids = sparse_ids(profiler, profile, Category(profile.name, quotes=True))
    facts = _list_facts(profiler, profile, ids)
    if facts.is_vector:
        return Number(profile.name, facts.longest, ids.delimiter)
    may_be_one_number = facts.longest <= _DIGIT_GROUPS and not (facts.has_letters or ids.pairs)
    ids_recur = not Variety(facts.items, facts.distinct_ids).mostly_differ
    return ids if ids_recur and not may_be_one_number else None


def _has_two_spellings(profiler: Profiler, profile: Profile) -> bool:
    """Whether different texts are the same number, as the ids 10.1 and 10.10 are."""
    texts = _texts_sql(profiler, profile)
    test = "count(DISTINCT text) > count(DISTINCT TRY_CAST(text AS DOUBLE))"
    return bool(profiler.query_row(f"SELECT {test} FROM ({texts})")[0])


def _refuse_varied_json(profiler: Profiler, profile: Profile) -> None:
    """Refuses JSON that differs in most rows. A few documents that recur can serve as ids."""
    if profiler.variety(profile).mostly_differ:
        raise Error(
            f"{profile.name} holds JSON that differs from row to row, so nothing can be learned "
            "from each whole text. Select its fields as columns in the query, or add it to "
            "train.ignore."
        )


def refuse_unsplit_items(
    profiler: Profiler, profile: Profile, ids: Category, is_sparse: bool = False
) -> None:
    """Refuses lists whose ids nearly all differ because they have a structure that was not read.

    `is_sparse` means that the statement declared the text a list, as SPARSE does. A text that gives
    only one item then counts as not split too.
    """
    is_unsplit = f"regexp_matches(id, '{_UNSPLIT}')"
    if is_sparse:
        is_unsplit += " OR n = 1"

    def unsplit_example(items: str) -> str | None:
        marked = f"SELECT id, {is_unsplit} AS is_unsplit FROM ({items})"
        count, distinct, unsplit, example = profiler.query_row(
            "SELECT count(id), count(DISTINCT id), count(*) FILTER (is_unsplit), "
            f"min(id) FILTER (is_unsplit) FROM ({marked})"
        )
        is_unread = Variety(count, distinct).nearly_all_differ and unsplit > count / 2
        return str(example) if is_unread else None

    # Counting all items is slow, but the first ones of a large vocabulary may differ by chance.
    if unsplit_example(_first_items_sql(profiler, profile, ids)) is None:
        return
    if example := unsplit_example(profiler.items_sql(profile, ids)):
        raise Error(
            f"The items of {profile.name}, such as {example[:60]!r}, nearly all differ, so nothing "
            "can be learned from them as ids. Give SPARSE its delimiters, as in "
            f"SPARSE({profile.name}, none, ';', string, '='), split the text in the query, or add "
            f"it to train.ignore. If each text is one id, write CATEGORY({profile.name})."
        )


def _delimiter_of_pairs(profiler: Profiler, profile: Profile) -> str | None:
    """Returns the delimiter that splits every text into id:weight pairs, if there is one."""
    tests = [
        f"bool_and(regexp_full_match(text, {quote_text(_pairs_pattern(delimiter))}))"
        for delimiter in _DELIMITERS
    ]
    return _first_that_passes(profiler, profile, tests)


def _pairs_pattern(delimiter: str) -> str:
    between = " +" if delimiter == " " else f" *[{delimiter}] *"
    return f"{_PAIR}({between}{_PAIR})*({between})?"


def _likeliest_delimiter(profiler: Profiler, profile: Profile) -> str:
    if profile.is_bracketed:
        return " " if profile.is_spaced else ","
    if profile.delimiter_hint:
        return profile.delimiter_hint
    tests = [f"bool_or(contains(text, {quote_text(delimiter)}))" for delimiter in _DELIMITERS]
    return _first_that_passes(profiler, profile, tests) or ","


def _first_that_passes(profiler: Profiler, profile: Profile, tests: list[str]) -> str | None:
    """Returns the first of `_DELIMITERS` whose SQL aggregate in `tests` is true for the column."""
    passed = profiler.query_row(f"SELECT {', '.join(tests)} FROM ({_texts_sql(profiler, profile)})")
    return next((mark for mark, passes in zip(_DELIMITERS, passed, strict=True) if passes), None)


def weight_mark(profiler: Profiler, profile: Profile, ids: Category) -> str | None:
    """Returns the mark before the items' weights, if there is one. Some items may have no weight.

    An item such as size:12 may be an id as a whole. Fractions or libffm's triples show weights.
    """
    items = _first_items_sql(profiler, profile, ids)
    marks = [mark for mark in ":=" if mark != ids.delimiter]
    tests = [
        f"bool_and(NOT contains(id, '{mark}') OR regexp_full_match(id, '.+{mark}{DECIMAL}')) AND "
        rf"(bool_or(regexp_matches(id, '{mark}[-+]?\d*\.\d+([eE][-+]?\d+)?$')) OR "
        rf"bool_and(regexp_full_match(id, '\d+{mark}\d+{mark}\d')))"
        for mark in marks
    ]
    passed = profiler.query_row(f"SELECT {', '.join(tests)} FROM ({items})")
    return next((mark for mark, passes in zip(marks, passed, strict=True) if passes), None)


def _list_facts(profiler: Profiler, profile: Profile, ids: Category) -> _ListFacts:
    are_numbers = f"bool_and(regexp_full_match(item, '{DECIMAL}'))"
    has_fractions = "bool_or(regexp_matches(item, '[.eE]'))"
    has_letters = r"bool_or(regexp_matches(item, '\pL'))"
    lengths = "coalesce(min(n), 0), coalesce(max(n), 0)"
    counts = "count(id), count(DISTINCT id)"
    facts = f"{lengths}, {are_numbers}, {has_fractions}, {has_letters}, {counts}"
    items = _first_items_sql(profiler, profile, ids)
    return _ListFacts(*profiler.query_row(f"SELECT {facts} FROM ({items})"))


def _first_items_sql(profiler: Profiler, profile: Profile, ids: Category) -> str:
    return f"{profiler.items_sql(profile, ids)} LIMIT {_SAMPLED_ITEMS}"


def _texts_sql(profiler: Profiler, profile: Profile) -> str:
    return f"SELECT nullif(trim(cell::VARCHAR), '') AS text FROM ({profiler.cells_sql(profile)})"
