"""Finds the structure of text that holds lists: what parts the items, and whether they have weights."""

from dataclasses import replace
from typing import NamedTuple

from sqlrec.compiler.profile import DECIMAL, Profile, Profiler
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Category, Number
from sqlrec_runtime.spec.sql import quote_text

ROWS_TO_TELL = 100  # Among fewer, any values may happen to differ.
_DELIMITERS = (",", "|", ";", "\t", " ")  # The likeliest first
# libsvm's index:value, or libffm's field:index:value, whose id is field:index
_PAIR = rf"(?:[^:,\s]+|[^:,;|\s]+:[^:,;|\s]+):{DECIMAL}"
# What shows in an id that is really several values, or a measurement
_UNSPLIT = r"\S[:=,;|]\S|[{}]|\d\s+\S*\d|^[-+]?\d*\.\d+"
_SAMPLED_ITEMS = 200_000


class _ListFacts(NamedTuple):
    shortest: int
    longest: int
    are_numbers: bool
    has_fractions: bool


class Variety(NamedTuple):
    values: int
    distinct: int

    @property
    def mostly_differ(self) -> bool:
        return self.distinct > self.values / 2


def sparse_ids(profiler: Profiler, profile: Profile, ids: Category) -> Category:
    """Fills in the delimiter and the mark before weights, where `ids` leaves them open."""
    if ids.delimiter is None and not profile.is_list:
        if profile.is_json:
            _refuse_varied_json(profiler, profile)
        if delimiter := _delimiter_of_pairs(profiler, profile):
            return replace(ids, pooled=True, delimiter=delimiter, pairs=ids.pairs or ":")
        ids = replace(ids, pooled=True, delimiter=_likeliest_delimiter(profiler, profile))
    return replace(ids, pairs=ids.pairs or _weight_mark(profiler, profile, ids))


def derived_list(profiler: Profiler, profile: Profile) -> Category | Number | None:
    """What text with no column function holds. None if each whole text is one id."""
    name = profile.name
    if profile.is_json:
        _refuse_varied_json(profiler, profile)
        return None
    if not (profile.is_bracketed or profile.delimiter_hint or profile.has_spaced_values):
        return None
    delimiter = _delimiter_of_pairs(profiler, profile) or _likeliest_delimiter(profiler, profile)
    ids = Category(name, pooled=True, delimiter=delimiter, quotes=True)
    ids = replace(ids, pairs=_weight_mark(profiler, profile, ids))
    facts = _list_facts(profiler, profile, ids)
    is_even = facts.shortest == facts.longest
    if is_even and facts.are_numbers and facts.has_fractions and facts.longest > 1:
        return Number(name, facts.longest, ids.delimiter)
    may_be_one_id = is_even and not (profile.is_bracketed or ids.pairs)
    if may_be_one_id and (facts.longest <= 2 or not variety_of(profiler, profile).mostly_differ):
        return None  # Such as a key like auth0|17, or a cross that the query has made
    require_split(profiler, profile, ids)
    return ids


def _refuse_varied_json(profiler: Profiler, profile: Profile) -> None:
    """A few documents that recur are as good as ids."""
    variety = variety_of(profiler, profile)
    if variety.values >= ROWS_TO_TELL and variety.mostly_differ:
        raise Error(
            f"{profile.name} holds JSON that differs from row to row, so nothing can be learned "
            "from each whole text. Select its fields as columns in the query, or add it to "
            "train.ignore."
        )


def require_split(profiler: Profiler, profile: Profile, ids: Category) -> None:
    """Refuses lists whose ids nearly all differ because they have a structure that was not read."""

    def unsplit_example(items: str) -> str | None:
        marked = f"SELECT id, regexp_matches(id, '{_UNSPLIT}') AS is_unsplit FROM ({items})"
        count, distinct, unsplit, example = profiler.ask(
            "SELECT count(id), count(DISTINCT id), count(*) FILTER (is_unsplit), "
            f"min(id) FILTER (is_unsplit) FROM ({marked})"
        )
        is_unread = count >= ROWS_TO_TELL and distinct > 0.9 * count and unsplit > count / 2
        return str(example) if is_unread else None

    # Counting all items is slow, but the first ones of a large vocabulary may differ by chance.
    if unsplit_example(_first_items_sql(profiler, profile, ids)) is None:
        return
    if example := unsplit_example(profiler.items_sql(profile, ids)):
        raise Error(
            f"The items of {profile.name}, such as {example[:60]!r}, nearly all differ, so nothing "
            "can be learned from them as ids. Give SPARSE its delimiters, as in "
            f"SPARSE({profile.name}, none, ';', string, '='), split the text in the query, or add "
            "it to train.ignore."
        )


def variety_of(profiler: Profiler, profile: Profile) -> Variety:
    texts = _texts_sql(profiler, profile)
    return Variety(*profiler.ask(f"SELECT count(text), count(DISTINCT text) FROM ({texts})"))


def _delimiter_of_pairs(profiler: Profiler, profile: Profile) -> str | None:
    """The delimiter at which every text falls into id:weight pairs."""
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
    """`tests` has an aggregate for each delimiter."""
    passed = profiler.ask(f"SELECT {', '.join(tests)} FROM ({_texts_sql(profiler, profile)})")
    return next((mark for mark, passes in zip(_DELIMITERS, passed, strict=True) if passes), None)


def _weight_mark(profiler: Profiler, profile: Profile, ids: Category) -> str | None:
    """The mark before the items' weights, which some items may lack.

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
    passed = profiler.ask(f"SELECT {', '.join(tests)} FROM ({items})")
    return next((mark for mark, passes in zip(marks, passed, strict=True) if passes), None)


def _list_facts(profiler: Profiler, profile: Profile, ids: Category) -> _ListFacts:
    are_numbers = f"bool_and(regexp_full_match(item, '{DECIMAL}'))"
    has_fractions = "bool_or(regexp_matches(item, '[.eE]'))"
    facts = f"coalesce(min(n), 0), coalesce(max(n), 0), {are_numbers}, {has_fractions}"
    items = _first_items_sql(profiler, profile, ids)
    return _ListFacts(*profiler.ask(f"SELECT {facts} FROM ({items})"))


def _first_items_sql(profiler: Profiler, profile: Profile, ids: Category) -> str:
    return f"{profiler.items_sql(profile, ids)} LIMIT {_SAMPLED_ITEMS}"


def _texts_sql(profiler: Profiler, profile: Profile) -> str:
    return f"SELECT nullif(trim(cell::VARCHAR), '') AS text FROM ({profiler.cells_sql(profile)})"
