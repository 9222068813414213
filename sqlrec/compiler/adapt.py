"""Sequences that share a column's embedding, and the check of options about ids."""

from dataclasses import replace
from typing import Any

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import (
    Categorical,
    Category,
    Embedding,
    Feature,
)
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import AdmissionOptions, VocabularyOptions
from sqlrec_runtime.spec.settings import TrainSettings


def with_owner(sequence: Embedding, features: list[Feature], dim: int | None) -> Embedding:
    """A sequence takes the category and the dim of the column that it shares."""
    assert sequence.share is not None
    owners = {
        each.column: each
        for each in reversed(features)
        if isinstance(each, Embedding)
        and each.share is None
        and each.category.type in ("category", "hashed", "indexed")
    }
    name = ColumnNames(owners).find(sequence.share)
    if name is None:
        raise Error(
            f"{sequence.column} shares {sequence.share}, which is no category of this model. "
            f"Select it, and list it as CATEGORY({sequence.share})."
        )
    owner, ids = owners[name], sequence.category
    if dim not in (None, owner.dim):
        raise Error(
            f"{sequence.column} shares {name}, whose dim is {owner.dim}. Leave its own out."
        )
    assert isinstance(ids, Category)
    layout: dict[str, Any] = {
        "column": ids.column,
        "pooled": ids.pooled,
        "delimiter": ids.delimiter,
        "pairs": ids.pairs,
    }
    return replace(sequence, category=replace(owner.category, **layout), dim=owner.dim, share=name)


def check_vocabularies(
    features: list[Feature], settings: TrainSettings, typed: list[str], emit: Listener
) -> None:
    """No option about ids goes without effect in silence."""
    counted = [
        f for f in features if isinstance(f, Categorical) and isinstance(f.category, Category)
    ]
    for feature in counted:
        if not isinstance(feature, Embedding) and (
            others := feature.options.keys() - AdmissionOptions.model_fields.keys()
        ):
            raise Error(f"{feature.column} has no embedding, so it takes no {listing(others)}.")
    uses_bloom = [settings.for_column(feature).admission == "bloom" for feature in counted]
    for feature, is_bloom in zip(counted, uses_bloom, strict=True):
        if not is_bloom and any(name.startswith("bloom_") for name in feature.options):
            raise Error(f"The bloom_* options of {feature.column} need admission = bloom.")
    for name in typed:
        short = name.removeprefix("embedding.")
        if short.startswith("bloom_") and not any(uses_bloom):
            raise OptionError(name, f"{name} needs embedding.admission = bloom.", in_value=False)
        users = (
            counted
            if short in AdmissionOptions.model_fields
            else [f for f in counted if isinstance(f, Embedding)]
        )
        if short in VocabularyOptions.model_fields and not users:
            emit(Notice(f"{name} has no effect here: no column has ids with rows of their own."))
