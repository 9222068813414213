"""Checks the options about ids against the features that were derived."""

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import (
    Categorical,
    Category,
    Embedding,
    Feature,
)
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.shared import AdmissionOptions, VocabularyOptions


def check_vocabularies(
    features: list[Feature], settings: TrainSettings, typed: list[str], emit: Listener
) -> None:
    """An option that could have no effect gets an error or a notice. `typed` are WITH's names."""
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
        affected = (
            counted
            if short in AdmissionOptions.model_fields
            else [f for f in counted if isinstance(f, Embedding)]
        )
        if short in VocabularyOptions.model_fields and not affected:
            emit(Notice(f"{name} has no effect here: no column has ids with rows of their own."))
