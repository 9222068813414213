"""EXPORT MODEL."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sqlrec_runtime.families.network.saved_model.writer import write_saved_model
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.saving import load_background
from sqlrec_runtime.families.trees.scorer import TreeModel
from sqlrec_runtime.features.buckets import NumberBuckets
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import AnyCategory
from sqlrec_runtime.spec.events import Finished, Started
from sqlrec_runtime.store.store import StoredModel
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.scoring import open_model

_TREE_NOTES = [
    "`inputs` are the matrix's columns in order. NULL is missing.",
    "A category's code is its index: 0 for NULL, 1 for any id not in `ids`, and from 2 those in `ids`. "
    "In buckets, it is the bucket's number plus 1.",
    "Indicators are a column for each index, missing where the row lacks it.",
]


@task
def export(program: str, *, model: str, store: str, output: str) -> None:
    """Write the model into the folder `output`, in a form that needs no sqlrec."""
    folder = Job(program).folder / output
    stored, loaded = open_model(store, model)
    emit(Started("Exporting"))
    folder.mkdir(exist_ok=True)
    if isinstance(loaded, TreeModel):
        _write_booster(loaded, stored, folder)
    else:
        assert isinstance(loaded, NeuralModel)
        write_saved_model(loaded, stored.metadata, load_background(stored), folder)
    emit(
        Finished(
            {
                "format": "xgboost" if isinstance(loaded, TreeModel) else "savedmodel",
                "output": str(folder),
            }
        )
    )


def _write_booster(model: TreeModel, stored: StoredModel, folder: Path) -> None:
    encoder, inputs = model.encoder, []
    for index, number in enumerate(encoder.numbers):
        scaling = {"scaling": encoder.scalers[index].to_json()} if encoder.scalers else {}
        inputs.append({"column": number.column, "as": "numbers", "size": number.size, **scaling})
    for each in encoder.plain.fields:
        described: dict[str, Any] = {"column": each.feature.column, "as": each.feature.type}  # type: ignore[attr-defined]
        described["category"] = TypeAdapter(AnyCategory).dump_python(
            each.feature.category, mode="json"
        )
        if isinstance(each.indexer, Vocabulary):
            described["ids"] = each.indexer.admitted.texts.to_pylist()
        elif isinstance(each.indexer, NumberBuckets):
            described["boundaries"] = each.indexer.boundaries.tolist()
        inputs.append(described | {"indexes": each.indexer.size})
    model.booster.save_model(folder / "model.json")
    signature = {
        "model": str(stored),
        "inputs": inputs,
        "classes": stored.metadata.label.classes,
        "notes": _TREE_NOTES,
    }
    (folder / "signature.json").write_text(
        json.dumps(signature, indent=1, ensure_ascii=False), "utf-8"
    )
