"""Saves and loads an XGBoost model (a booster) as JSON that every allowed XGBoost version reads
alike.
"""

import json
from typing import TYPE_CHECKING

from sqlrec_runtime.families.boosters import xgboost
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from xgboost import Booster

BOOSTER_FILE = "xgboost.json"
_TREE_WEIGHTS = "weight_drop"  # The JSON key of the weights that the booster dart gives its trees


def load_booster(stored: StoredModel) -> "Booster":
    text = portable(stored.read(BOOSTER_FILE))
    with xgboost().config_context(verbosity=0):  # Else it warns that dart is deprecated.
        return xgboost().Booster(model_file=bytearray(text))


def booster_json(booster: "Booster") -> bytes:
    return portable(bytes(booster.save_raw("json")))


def portable(text: bytes) -> bytes:
    """Returns a booster's JSON with the weights of dart's trees where XGBoost 3.2 has them.

    All versions read them there. XGBoost 3.3 and 3.4 each write them in a place of their own.
    Any other version misses them in that place, and silently gives every tree a weight of 1.
    """
    if _TREE_WEIGHTS.encode() not in text:
        return text
    document = json.loads(text)
    trees = document["learner"]["gradient_booster"]
    if trees["name"] == "dart":
        return text
    holder = trees if _TREE_WEIGHTS in trees else trees["model"]
    weights = holder.pop(_TREE_WEIGHTS)
    dart = {"name": "dart", "gbtree": trees, _TREE_WEIGHTS: weights}
    document["learner"]["gradient_booster"] = dart
    return json.dumps(document, separators=(",", ":")).encode()
