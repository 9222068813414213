"""For TO EXPORT: writes an XGBoost model in XGBoost's own format, with a description of its inputs."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from sqlrec_runtime.families.signatures import id_spelling, write_signature
from sqlrec_runtime.families.trees.booster_file import booster_json
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import AnyCategory
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from xgboost import Booster

_NOTES = [
    "`inputs` are the matrix's columns in order. NULL is missing.",
    "A category's index is 0 for NULL, 1 for any id not in `ids`, and from 2 those in `ids`. In "
    "buckets, it is the bucket's number plus 1. A code is the index, but missing, not 0, for NULL.",
    "Indicators are a column for each index, missing where the row lacks it.",
]


def write_booster(booster: "Booster", encoder: Encoder, stored: StoredModel, folder: Path) -> None:
    """Writes model.json, and a signature that says how to make its inputs from a row's columns."""
    inputs: list[dict[str, object]] = []
    for index, number in enumerate(encoder.numbers):
        scaling = {"scaling": encoder.scalers[index].to_json()} if encoder.scalers else {}
        inputs.append({"column": number.column, "as": "numbers", "size": number.size, **scaling})
    for field in [*encoder.single, *encoder.pooled]:
        described: dict[str, object] = {"column": field.feature.column, "as": field.feature.type}  # type: ignore[attr-defined]
        described["category"] = TypeAdapter(AnyCategory).dump_python(
            field.feature.category, mode="json"
        )
        if isinstance(field.indexer, Vocabulary):
            admitted = field.indexer.admitted
            ids = zip(admitted.texts.to_pylist(), admitted.counts, strict=True)
            # A count of 0 marks the placeholder of an id that FORGET has erased.
            described["ids"] = [text if count else None for text, count in ids]
        elif isinstance(field.indexer, NumberBuckets):
            described["boundaries"] = field.indexer.boundaries.tolist()
        inputs.append(described | {"indexes": field.indexer.size})
    (folder / "model.json").write_bytes(booster_json(booster))
    signature = {
        "model": str(stored),
        "inputs": inputs,
        "classes": stored.metadata.label.classes,
        "id_spelling": id_spelling(encoder),
        "notes": _NOTES,
    }
    write_signature(folder, signature)
