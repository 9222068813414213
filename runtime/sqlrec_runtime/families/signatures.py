"""Writes signature.json, which tells the user of an exported model what goes in and what comes out."""

import json
from collections.abc import Mapping
from pathlib import Path

from sqlrec_runtime.data.ids import SPACE_REWRITES
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.hashed_spelling import hash_rewrites
from sqlrec_runtime.spec.values.id_rule import ID_RULE


def id_spelling(encoder: Encoder) -> dict[str, object]:
    """Returns the rules for normalizing ids, for an export whose caller looks ids up or hashes them."""
    return {
        "note": "Rewrite each id by the RE2 patterns and replacements of `rewrites`, in order. Before "
        "hashing it, also apply `hash_rewrites`, unless the result is in its column's `shared_forms`.",
        "rewrites": SPACE_REWRITES if encoder.id_rule == ID_RULE else [],
        "hash_rewrites": hash_rewrites(encoder.id_rule),
        "shared_forms": {
            category.column: spelling.shared_forms.to_pylist()
            for _, category, _, spelling in encoder.hashed_columns()
        },
    }


def write_signature(folder: Path, signature: Mapping[str, object]) -> None:
    text = json.dumps(signature, indent=1, ensure_ascii=False)
    (folder / "signature.json").write_text(text, "utf-8")
