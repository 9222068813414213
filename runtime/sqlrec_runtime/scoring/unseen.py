"""After scoring, tells the user about ids that the model does not know, and the likely cause."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.saving import PLACEHOLDER_START
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_NEARLY_ALL = 0.9  # A column gets a warning if this share of its values is unseen,
_LEAST_VALUES = 20  # and it has at least this many that are not NULL.
_COMPARED_IDS = 100_000  # This many known ids are searched for the likely cause.
# Likely causes, each with the function that would make unseen ids equal to known ones
_CAUSES: dict[str, Callable[[pa.Array], pa.Array]] = {
    "They differ in upper and lower case.": pc.utf8_lower,
    "They differ in leading zeros, which reading ids as numbers drops.": (
        lambda ids: pc.utf8_ltrim(ids, "0")
    ),
    "They differ in a prefix, spaces or punctuation.": (
        lambda ids: pc.replace_substring_regex(ids, r"^\pL+[_:-]?(\d)|[^\pL\d]", r"\1")
    ),
}


def report_unseen(encoder: Encoder, tally: Tally) -> None:
    """Reports the counts of unseen ids, and warns of each column that is nearly all unseen."""
    unseen = +tally.unseen  # The + drops counts of 0.
    if unseen:
        columns = listing(f"{name} ({count:,})" for name, count in unseen.most_common())
        total = count_of(unseen.total(), "value")
        emit(Notice(f"{total} unseen or rare in training counted as unknown: {columns}."))
    for text in unknown_columns(encoder, tally).values():
        emit(Notice(text, warning=True))


def unknown_columns(encoder: Encoder, tally: Tally) -> dict[str, str]:
    """Returns a warning for each column whose values are nearly all unseen, by the column's name."""
    warnings = {}
    for field in encoder.fields:
        if field.name not in tally.strangers:
            continue
        vocabulary = field.source.indexer
        count = tally.values[field.name] - tally.nulls[field.name]
        if not isinstance(vocabulary, Vocabulary) or not len(vocabulary.admitted):
            continue
        if count >= _LEAST_VALUES and tally.unseen[field.name] >= _NEARLY_ALL * count:
            known = vocabulary.admitted.texts.slice(0, _COMPARED_IDS)
            known = known.filter(pc.invert(pc.starts_with(known, PLACEHOLDER_START)))
            if not len(known):
                continue
            unseen = tally.strangers[field.name].cast(known.type)
            warnings[field.feature.column] = (
                f"The model knows almost none of the values in {field.feature.column}, such as "
                f"{unseen[0].as_py()[:40]!r}. It was trained on values such as "
                f"{known[0].as_py()[:40]!r}. {_likely_cause(unseen, known)}"
            )
    return warnings


def _likely_cause(unseen: pa.Array, known: pa.Array) -> str:
    for cause, normalize in _CAUSES.items():
        if pc.is_in(normalize(unseen), normalize(known)).true_count:
            return cause
    return "Is it the column that was trained on, or are these ids all new?"
