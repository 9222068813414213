"""Checks a refresh, which is TO TRAIN Recommender … USING an earlier version, `base`.

A refresh keeps the base's features, so a statement that names other columns is refused.
"""

from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.events import event_features
from sqlrec.compiler.profile import Profiler
from sqlrec.language.source import Source
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Categorical, Feature, Ids
from sqlrec_runtime.store.stored import StoredModel


def refreshed_features(
    source: Source, profiler: Profiler, base: StoredModel, binding: Binding
) -> list[Feature]:
    """Returns the base's features, after checking that COLUMN repeats them or leaves them out."""
    columns = base.metadata.events
    assert columns is not None
    # The first column of each group, which for a user or an item is the id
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
    features = {feature.column.lower(): feature for feature in base.metadata.features}
    item_requests = {
        column: request for column, request in binding.features if request.group == "item"
    }
    for column in item_requests:
        if column.lower() not in features:
            raise Error(
                f"{base} has no {column}, and a refresh cannot add columns. To learn from it, "
                "train without USING."
            )
    if named.keys() >= {"user", "item"}:
        # How a bare name is read depends on the data, so only columns with functions must match.
        for asked in event_features(source, profiler, binding.features, lambda _: None):
            is_stated = asked.column in item_requests and item_requests[asked.column].functions
            if is_stated and _unnamed(asked) != _unnamed(features[asked.column.lower()]):
                raise Error(
                    f"{base} reads {asked.column} in another way, and a refresh cannot change that. "
                    "Give its name alone, or train without USING."
                )
    return list(base.metadata.features)


def _unnamed(feature: Feature) -> Feature:
    """Returns the feature without its column's name, whose case may differ between two queries."""
    if isinstance(feature, Categorical):
        assert isinstance(feature.category, Ids)
        return replace(feature, category=replace(feature.category, column=""))
    return replace(feature, column="")
