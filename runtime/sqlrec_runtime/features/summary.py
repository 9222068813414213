"""Describes in words how each column was encoded, for the table that SHOW FEATURES prints."""

from collections import defaultdict
from collections.abc import Mapping

from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Bins, Calendar, Indicator, Number
from sqlrec_runtime.spec.metadata import FeatureSummary


def summarize(encoder: Encoder, tally: Tally, dims_of: Mapping[Field, int]) -> list[FeatureSummary]:
    """Returns a row for each column in each group of columns.

    `dims_of` has the embedding width of each field (categorical feature) that the model embeds.
    """
    fields: dict[tuple[str, str], list[Field]] = defaultdict(list)
    numbers: dict[tuple[str, str], list[Number]] = defaultdict(list)
    nulls: dict[str, int] = {}
    for field in encoder.fields:
        fields[field.feature.column, field.feature.group].append(field)
        nulls[field.feature.column] = tally.nulls[field.name]
    for index, number in enumerate(encoder.numbers):
        numbers[number.column, number.group].append(number)
        nulls[number.column] = tally.nulls[index]

    rows = []
    for key in dict.fromkeys((feature.column, feature.group) for feature in encoder.features):
        column, group = key
        dims = [dims_of[field] for field in fields[key] if dims_of.get(field)]
        dims += [number.size for number in numbers[key] if number.size > 1]
        indexers = [field.source.indexer for field in fields[key]]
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
    """Names all the ways in which one column is encoded, such as "number + category"."""
    kinds = ["number" if number.size == 1 else "dense vector" for number in numbers]
    calendar_parts = []
    for field in fields:
        category = field.feature.category
        if isinstance(category, Calendar):
            calendar_parts.append(category.part)
        elif isinstance(category, Bins) and numbers:  # A number's own bins are not named apart.
            kinds.append("number")
        elif field.length:
            kinds.append(f"sequence of {field.length}")
        else:
            title = field.indexer.title
            if getattr(category, "pairs", None):
                title = f"weighted {title}"
            elif category.pooled:
                title = f"pooled {title}"
            if isinstance(field.feature, Indicator):
                title = f"{title} as indicators"
            kinds.append(title)
    if calendar_parts:
        kinds.append(f"calendar categories ({', '.join(calendar_parts)})")
    return " + ".join(dict.fromkeys(kinds))
