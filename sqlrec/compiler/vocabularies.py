"""Checks the options about vocabularies of ids against the features that were derived.

Options such as embedding.admission apply only to columns whose ids are counted into a vocabulary,
and not to hashed or binned ones.
"""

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
    """Raises an error or emits a notice for an option that can have no effect.

    `typed` are the names of the options in the WITH clause.
    """
    counted = [
        f for f in features if isinstance(f, Categorical) and isinstance(f.category, Category)
    ]
    for feature in counted:
        unsupported = feature.options.keys() - AdmissionOptions.model_fields.keys()
        if unsupported and not isinstance(feature, Embedding):
            raise Error(
                f"{feature.column} has no embedding, so it takes no {listing(unsupported)}."
            )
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
            emit(
                Notice(f"{name} has no effect here: no column has a vocabulary that it applies to.")
            )
