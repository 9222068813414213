"""What became of each column, in words."""

from collections import defaultdict
from collections.abc import Mapping

from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Bins, Calendar, Indicator, Number
from sqlrec_runtime.spec.metadata import FeatureSummary


def summarize(encoder: Encoder, tally: Tally, dims_of: Mapping[Field, int]) -> list[FeatureSummary]:
    """A row for each column in each group. `dims_of` has the fields that the model embeds."""
    fields: dict[tuple[str, str], list[Field]] = defaultdict(list)
    numbers: dict[tuple[str, str], list[Number]] = defaultdict(list)
    nulls: dict[str, int] = {}
    for each in encoder.fields:
        fields[each.feature.column, each.feature.group].append(each)
        nulls[each.feature.column] = tally.nulls[each.name]
    for index, number in enumerate(encoder.numbers):
        numbers[number.column, number.group].append(number)
        nulls[number.column] = tally.nulls[index]

    rows = []
    for key in dict.fromkeys((feature.column, feature.group) for feature in encoder.features):
        column, group = key
        dims = [dim for each in fields[key] if (dim := dims_of.get(each))]
        dims += [number.size for number in numbers[key] if number.size > 1]
        indexers = [each.source.indexer for each in fields[key]]
        ids = [len(indexer.admitted) for indexer in indexers if isinstance(indexer, Vocabulary)]
        rows.append(
            FeatureSummary(
                column=column,
                kind=_kind(numbers[key], fields[key]),
                group=group,
                dim=max(dims, default=None),
                ids=max(ids, default=None),
                nulls=nulls[column],
            )
        )
    return rows


def _kind(numbers: list[Number], fields: list[Field]) -> str:
    kinds = ["number" if number.size == 1 else "dense vector" for number in numbers]
    parts = []
    for each in fields:
        category = each.feature.category
        if isinstance(category, Calendar):
            parts.append(category.part)
        elif isinstance(category, Bins) and numbers:
            kinds.append("number")
        elif each.length:
            kinds.append(f"sequence of {each.length}")
        else:
            pooled = (
                "weighted " if getattr(category, "pairs", None) else "pooled " * category.pooled
            )
            indicator = " as indicators" * isinstance(each.feature, Indicator)
            kinds.append(pooled + each.indexer.title + indicator)
    if parts:
        kinds.append(f"calendar categories ({', '.join(parts)})")
    return " + ".join(dict.fromkeys(kinds))
