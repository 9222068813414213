"""TO TRAIN Recommender … USING: the statement must mean the same columns as that version's did."""

from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.inherit import columns_left_out
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Feature
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel


def refreshed_features(
    base: StoredModel, binding: Binding, settings: TrainSettings, emit: Listener
) -> list[Feature]:
    """The version's own features. COLUMN may repeat them, or be left out."""
    columns = base.metadata.events
    assert columns is not None
    named = {request.group: column for column, request in reversed(binding.features)}
    stated = {
        "user": (named.get("user", columns.user[0]), columns.user[0]),
        "item": (named.get("item", columns.item[0]), columns.item[0]),
        "time": (binding.time, columns.time),
        "kind": (binding.kind, columns.kind),
    }
    for group, (now, before) in stated.items():
        if (now or "").lower() != (before or "").lower():
            raise Error(
                f"{base} has {before or 'no column'} FOR {group}, and this statement has "
                f"{now or 'none'}. A refresh keeps the columns: select the same, or train without USING."
            )
    # Of the other columns, only those FOR item would be learned from, and the weight must be stated.
    weight = str(base.metadata.options.get("train.weight")).lower()
    used = [
        pair for pair in binding.features if pair[1].group == "item" or pair[0].lower() == weight
    ]
    columns_left_out(base, replace(binding, features=used), settings, emit)
    return list(base.metadata.features)
