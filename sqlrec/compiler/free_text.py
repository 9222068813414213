"""Tells an item's free text, such as its title, from a category or a list.

A model of events splits free text into words, so that items with words in common are alike.
"""

from sqlrec.compiler.profile import Profile, Profiler
from sqlrec_runtime.spec.values.sql import quote_text
from sqlrec_runtime.spec.values.words import UNSPACED

_SAMPLED_TEXTS = 1000  # How many distinct texts are examined
# With fewer distinct texts per item than this, many items share each text, so it is a category.
_TEXTS_PER_ITEM = 0.2
# Matches two words, or three characters of a script that puts no spaces between words
_SEVERAL_WORDS = rf"\pL\S*\s+\S*\pL|[{UNSPACED}]{{3}}"
_LONG_PART = 30  # Characters. The parts of a list are shorter than the clauses of prose.


def is_free_text(profiler: Profiler, profile: Profile, item_id: str) -> bool:
    """Whether a text column varies between items, and mostly holds several words of prose."""
    if profile.is_nested or profile.is_spaced or profile.has_text_dates:
        return False
    item_count, text_count, _ = profiler.distinct_counts(item_id, profile.name)
    if text_count < max(_TEXTS_PER_ITEM * item_count, 2):
        return False
    distinct = f"SELECT DISTINCT cell::VARCHAR AS text FROM ({profiler.cells_sql(profile)})"
    sample = f"FROM ({distinct}) WHERE trim(text) != '' ORDER BY hash(text) LIMIT {_SAMPLED_TEXTS}"
    parts = f"string_split(text, {quote_text(profile.delimiter_hint or '|')})"
    share_with_words, part_length = profiler.query_row(
        f"SELECT avg(regexp_matches(text, {quote_text(_SEVERAL_WORDS)})::INT), "
        f"sum(length(text)) / sum(len({parts})) FROM ({sample})"
    )
    if share_with_words is None or share_with_words < 0.5:
        return False
    return profile.delimiter_hint is None or part_length > _LONG_PART
