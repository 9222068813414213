"""Checks the recommend.* options of a request for a list, and caches what follows from them.

Parsing a rule and building a pipeline take far longer than making a list, and a site sends the same
few sets of options again and again. So `requests.py` gets the same `CheckedOptions` for the same
options and ranker, and keeps its pipelines there. A ranker is a second model that orders the
candidates again.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from sqlrec_runtime.errors import Error
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.rules import quota_column
from sqlrec_runtime.serving.context import ListColumns
from sqlrec_runtime.serving.list_args import SKIP_SHOWN, ListArgs, option_values
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import check_reasons
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import (
    DetailOptions,
    ExploreOptions,
    RecommendOptions,
    Repeat,
)

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals

Value = TypeVar("Value")

_MAX_CACHED = 32  # Sets of options for each ranker, and pipelines for each set
_EXPLORE_OPTIONS = {f"recommend.{name}" for name in ExploreOptions.model_fields}


@dataclass
class CachedPipeline:
    """A pipeline, and its copy for the latest trends: the live signals of what sells now."""

    as_trained: Pipeline  # With the signals as they were in training
    latest: "tuple[ItemSignals, Pipeline] | None" = None

    def with_trends(self, trends: "ItemSignals | None") -> Pipeline:
        if trends is None:
            return self.as_trained
        latest = self.latest  # Read once, since another thread may replace it
        if latest is None or latest[0] is not trends:
            latest = self.latest = trends, self.as_trained.with_trends(trends)
        return latest[1]


@dataclass
class CheckedOptions:
    """All that follows from a request's options and ranker."""

    rules: Rules
    repeat: Repeat | None  # Whether the user's own items may be listed. None is as trained.
    columns: ListColumns  # Which columns the list reads, and where each comes from
    reasons: bool  # Whether each entry is to say why it is listed
    # By the names and types of the user's columns, which a request's context can change
    pipelines: dict[Hashable, CachedPipeline] = field(default_factory=dict)


class OptionsCache:
    """Caches the checked options of one model. `user_columns` are those of its table of users."""

    def __init__(self, model: ListModel, items: ItemIndex, user_columns: list[str]) -> None:
        self._model = model
        self._items = items
        self._user_columns = user_columns
        self._without_ranker: dict[Hashable, CheckedOptions] = {}
        # The keys are weak, so that a ranker which is no longer served takes its pipelines with it.
        self._by_ranker: WeakKeyDictionary[ListModel, dict[Hashable, CheckedOptions]] = (
            WeakKeyDictionary()
        )

    def read(
        self, args: ListArgs, ranker: RowModel | None, similar: bool
    ) -> tuple[CheckedOptions, ExploreOptions | None]:
        """Returns the request's checked options, and its options explore and seed or else None.

        `similar` is for a list of similar items. skip_shown, explore and seed may differ from one
        request to the next, so they are no part of the cache's key.
        """
        values = option_values(args.options) if args.options else {}
        skip_shown = values.pop(SKIP_SHOWN, None)
        if skip_shown is not None and args.live is None and not similar:
            raise Error(
                "skip_shown reads the log of lists. Serve with --live, or load with live=True."
            )

        explore_options = None
        if values and not _EXPLORE_OPTIONS.isdisjoint(values):
            explore_values = {name: values.pop(name) for name in values.keys() & _EXPLORE_OPTIONS}
            explore_options = statement_settings("RECOMMEND", ExploreOptions, explore_values)
            explore_options.check()

        cache = self._without_ranker if ranker is None else self._by_ranker.setdefault(ranker, {})
        key = repr(values), similar
        options = cached(cache, key, lambda: self._check(values, ranker, similar))
        return options, explore_options

    def _check(
        self, values: dict[str, object], ranker: RowModel | None, similar: bool
    ) -> CheckedOptions:
        assert self._model.columns is not None
        rules = Rules.read("RECOMMEND", values)
        rules.check(ranker is not None)
        quota_column(rules, self._items)  # Raises if the items lack the column of max_per
        models = [] if similar else [self._model, ranker]
        columns = ListColumns(
            rules,
            readers=[model for model in models if isinstance(model, RowModel)],
            item_columns=self._items.described.column_names,
            user_columns=self._user_columns,
            user_ids=[] if similar else self._model.columns.user,
        )
        settings = statement_settings("RECOMMEND", RecommendOptions, values)
        if settings.given:
            raise Error("Only statements have GIVEN. Here, recent adds to a user's events.")
        details = statement_settings("RECOMMEND", DetailOptions, values)
        if details.signals:
            raise Error("Only TO RECOMMEND gives the signals. Leave that option out.")
        if details.reasons:
            check_reasons(self._model.stored.metadata, similar)
        return CheckedOptions(rules, settings.repeat, columns, details.reasons)


def cached(cache: dict[Hashable, Value], key: Hashable, make: Callable[[], Value]) -> Value:
    """Returns the key's value, and makes it if it is missing.

    Clients choose the keys, so a full cache is emptied to bound its memory.
    """
    value = cache.get(key)
    if value is None:
        if len(cache) >= _MAX_CACHED:
            cache.clear()
        value = cache[key] = make()
    return value
