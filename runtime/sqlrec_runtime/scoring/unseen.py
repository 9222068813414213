"""Tells the user of values that the model does not know, and why it may not."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_NEARLY_ALL = 0.9
_LEAST_VALUES = 20
_COMPARED_IDS = 100_000
# Each makes known and unseen values alike, if its cause is the one.
_CAUSES: dict[str, Callable[[pa.Array], pa.Array]] = {
    "They differ in upper and lower case": pc.utf8_lower,
    "They differ in leading zeros, which reading ids as numbers drops": lambda ids: pc.utf8_ltrim(
        ids, "0"
    ),
    "They differ in a prefix, spaces or punctuation": lambda ids: pc.replace_substring_regex(
        ids, r"^\pL+[_:-]?(\d)|[^\pL\d]", r"\1"
    ),
}


def report_unseen(encoder: Encoder, tally: Tally) -> None:
    if unseen := +tally.unseen:
        columns = listing(f"{name} ({count:,})" for name, count in unseen.most_common())
        total = count_of(unseen.total(), "value")
        emit(Notice(f"{total} unseen or rare in training took the shared row: {columns}."))
    for text in unknown_columns(encoder, tally).values():
        emit(Notice(text, warning=True))


def unknown_columns(encoder: Encoder, tally: Tally) -> dict[str, str]:
    """A warning for each column that is nearly all unseen."""
    found = {}
    for each in (each for each in encoder.fields if each.name in tally.strangers):
        vocabulary = each.source.indexer
        count = tally.values[each.name] - tally.nulls[each.name]
        if not isinstance(vocabulary, Vocabulary) or not len(vocabulary.admitted):
            continue
        if count >= _LEAST_VALUES and tally.unseen[each.name] >= _NEARLY_ALL * count:
            known = vocabulary.admitted.texts.slice(0, _COMPARED_IDS)
            strangers = tally.strangers[each.name].cast(known.type)
            alike = (
                c
                for c, fold in _CAUSES.items()
                if pc.is_in(fold(strangers), fold(known)).true_count
            )
            cause = next(alike, "Is it the column that was trained on, or are these ids all new?")
            found[each.feature.column] = (
                f"The model knows almost none of the values in {each.feature.column}, such as "
                f"{strangers[0].as_py()[:40]!r}. It was trained on values such as "
                f"{known[0].as_py()[:40]!r}. {cause}{'.' * (cause[-1] != '?')}"
            )
    return found
