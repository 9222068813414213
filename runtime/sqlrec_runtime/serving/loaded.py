"""`LoadedModel` is a stored model version that scores rows and makes lists in this process.

`sqlrec.load_model` returns one, and the HTTP server holds one for each version that it serves. Its
first four methods are the Python API, and their docstrings are that API's reference. The work is
done by `frame_scorer.py` for rows, and by `requests.py` for lists.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.catalog.checks import check_ranker, needed_columns
from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.catalog.outputs import choose_outputs
from sqlrec_runtime.data.frames import arrays_of, to_arrow
from sqlrec_runtime.errors import Error, blamed_on_request
from sqlrec_runtime.live.history import LiveHistory
from sqlrec_runtime.live.list_log import new_request_id
from sqlrec_runtime.recommending.clauses import pair_scores
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.scoring.outputs import scored_columns
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.serving.frame_scorer import FrameScorer
from sqlrec_runtime.serving.list_args import (
    ListArgs,
    ListResult,
    check_length,
    option_values,
    shown_list,
)
from sqlrec_runtime.serving.listed_items import ListedItems
from sqlrec_runtime.serving.requests import ListMaker
from sqlrec_runtime.serving.rows import check_keys, with_columns
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import PredictOptions
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from sqlrec_runtime.live.live import Live


class LoadedModel:
    """A trained model, as `sqlrec.load_model` returns it. Threads may share it.

    `metadata` describes the version, for example with `metadata.version` and `metadata.metrics`.
    `columns` lists the columns that `predict` reads.
    """

    def __init__(
        self,
        stored: StoredModel,
        items: Any = None,
        users: Any = None,
        load: Callable[[str], "LoadedModel"] | None = None,
        live: "Live | None" = None,
    ) -> None:
        """Loads the version `stored`, with the frames of its `items` and `users` if there are any.

        `load` loads the rankers that `recommend` is given by name. `live` is the store of live
        events.
        """
        self.stored = stored
        self.metadata = stored.metadata
        self._model = load_list_model(stored)
        self._load = None if load is None else cache(load)
        self._live = live
        self._rankers_by_label: dict[int, RowModel] = {}  # This model, ordering by each label
        self._has_checked_default_label = False
        self._output_kinds = choose_outputs(self.metadata, asked=None, column="prediction")
        self._extra_output = find_model(self.metadata.type).extra_output
        self.columns = needed_columns(self.metadata)
        self._column_set = set(self.columns)
        self._lists: ListMaker | None = None  # Without tables, it is made for the first list.
        if items is not None or users is not None:
            item_table = None if items is None else to_arrow(items)
            user_table = None if users is None else to_arrow(users)
            self._lists = ListMaker(self._model, item_table, user_table)

    def predict(
        self, frame: Any, output: Literal["probability", "class"] | None = None
    ) -> np.ndarray:
        """Scores rows, and returns what TO PREDICT would write for them as a NumPy array.

        - `frame` is a pandas, Polars or Arrow frame, or a list of dicts, with the model's `columns`.
          A key that only some of the dicts have is NULL in the others.
        - `output` chooses between a classifier's probabilities and its classes, as the option
          `predict.output` does.

        The array has an entry for each row. A model with several labels gives a column for each.
        """
        frame = self._with_exact_keys(frame)
        kinds = self._output_kinds
        if output is not None:
            settings = statement_settings("PREDICT", PredictOptions, {"predict.output": output})
            kinds = choose_outputs(self.metadata, settings.output, "prediction")
        if not isinstance(self._model, RowModel):  # A model of events scores (user, item) pairs.
            pairs = pa.table(arrays_of(frame, self.columns), self.columns)
            return pair_scores(self._model, pairs)
        return self._frame_scorer.predict(frame, kinds)

    def recommend(
        self,
        user: Any = None,
        k: int = 10,
        *,
        history: Iterable[Any] | None = None,
        recent: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        then: "str | LoadedModel | None" = None,
        context: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        columns: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns the list that TO RECOMMEND would give one user, best item first.

        - `user` is the user's id, or None for a guest. An id of several columns is a tuple, for
          items too.
        - `k` is the length of the list. It is shorter if too few items may be listed.
        - `history` has events that replace the user's own, oldest first. Each is an item's id, or
          a dict such as `{"item": 7, "kind": "view"}`.
        - `recent` has events in the same form, which are added after the user's own or `history`.
        - `exclude` has the ids of items to leave out.
        - `items` has the ids of the only items that may be listed.
        - `then` is a ranker that orders the candidates again: its name, or a loaded model.
        - `context` is a dict with more columns of the user, for the rules and the ranker to read.
        - `options` is a dict of `recommend.*` options, with or without that prefix, such as
          `{"where": "price < 20"}`.
        - `columns=True` adds each item's other columns, as a dict under the key `columns`.

        Each entry of the list is a dict with the keys `item` and `score`. The option `reasons` adds
        `reason` and `because`, and the option `explore` adds `propensity`.
        """
        args = ListArgs(
            k=k,
            user=user,
            history=history,
            recent=recent,
            exclude=exclude,
            items=items,
            context=context,
            options=options,
            with_columns=columns,
            live=self._live,
        )
        if self._live is None:
            return self.make_list(args, then).entries
        args.live_user = self._live.user(user, args.skip_shown)
        is_logged = args.skip_shown is not None  # The next page must not repeat this one.
        args.with_facts = is_logged
        result = self.make_list(args, then)
        if is_logged:
            self._live.lists.add(shown_list(self.metadata, new_request_id(), args, result))
            self._live.lists.write_for_a_request()
        return result.entries

    def similar(
        self,
        item: Any,
        k: int = 10,
        *,
        exclude: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        context: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        columns: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns the items that are most like one item, best first.

        - `item` is that item's id. An id of several columns is a tuple.
        - `k`, `exclude`, `items`, `context`, `options` and `columns` are as in `recommend`.

        Each entry of the list is a dict with the keys `item` and `score`. The list is empty for an
        item that the model knows nothing of.
        """
        args = ListArgs(
            k=k,
            item=item,
            exclude=exclude,
            items=items,
            context=context,
            options=options,
            with_columns=columns,
            live=self._live,
        )
        return self.make_similar_list(args).entries

    def search(self, text: str, k: int = 10) -> list[dict[str, Any]]:
        """Finds items by their id or their text columns, and returns the best matches first.

        - `text` has the words that an item must have, in any order. Case and accents do not matter.
        - `k` is the most items to return.

        Each entry of the list is a dict with the item's id under `item`, and a dict of its other
        columns under `columns`.
        """
        check_length(k)
        return self.items.search(text, k)

    # The remaining methods are for the HTTP server.

    def with_tables(self, items: pa.Table | None, users: pa.Table | None) -> "LoadedModel":
        """Returns the same model with other tables of items and users. This one stays as it is."""
        other = copy(self)
        other._lists = ListMaker(self._model, items, users)
        return other

    def warm_up(self) -> None:
        """Scores a row and makes lists, so that the first request waits for no import or compiler."""
        if isinstance(self._model, RowModel):
            self.predict([dict.fromkeys(self.metadata.columns)])
        if self._model.log is not None:
            listed = self.recommend()
            # A guest's list needs neither a user's vector nor the loops that follow a history.
            self.recommend(history=[entry["item"] for entry in listed[:2]])

    def predictions(self, frame: Any) -> list[Any]:
        """Returns the result of `predict` as Python's values.

        Where TO PREDICT writes several columns, each row is a dict. That includes the column that
        predict.extra_outputs would add.
        """
        kinds = self._output_kinds
        is_one_number = (
            list(kinds.values()) in (["value"], ["probability"])
            and self.metadata.label.task != "multiclass"
            and self._extra_output is None
        )
        if is_one_number:
            return self.predict(frame).tolist()
        frame = self._with_exact_keys(frame)
        finish = partial(scored_columns, self._scorer, kinds=kinds, extra=self._extra_output)
        rows = []
        for batch_columns in self._frame_scorer.score(frame, finish):
            rows += pa.table(batch_columns).to_pylist()
        return rows

    def make_list(self, args: ListArgs, then: "str | LoadedModel | None") -> ListResult:
        """As `recommend`, but it returns the whole result, and neither reads live events nor logs."""
        ranker = self._second_stage(args, then)
        return self._list_maker.recommend(args, ranker)

    def check(self, args: ListArgs, then: "LoadedModel | None") -> None:
        """Refuses the ranker, options and context that `make_list` would, without making the list."""
        ranker = self._second_stage(args, then)
        self._list_maker.check(args, ranker)

    def make_similar_list(self, args: ListArgs) -> ListResult:
        return self._list_maker.similar(args)

    @property
    def list_model(self) -> ListModel:
        """The model as the pipeline of `recommending/` sees it."""
        return self._model

    @property
    def items(self) -> ListedItems:
        """The items that a list may hold."""
        return self._list_maker.items

    @property
    def live_history(self) -> LiveHistory:
        """The reader of users' live events for this version."""
        return self._list_maker.events.live_history

    @property
    def _list_maker(self) -> ListMaker:
        self._lists = self._lists or ListMaker(self._model, items=None, users=None)
        return self._lists

    def _with_exact_keys(self, frame: Any) -> Any:
        """Gives each dict in a list all of the model's columns. Any other frame stays as it is."""
        if not isinstance(frame, list) or not all(isinstance(row, Mapping) for row in frame):
            return frame
        if all(row.keys() >= self._column_set for row in frame):
            return frame
        check_keys(frame, self.columns)
        return [with_columns(row, self.columns) for row in frame]

    def _second_stage(self, args: ListArgs, then: "str | LoadedModel | None") -> RowModel | None:
        """Returns the ranker that `then` names, set to order by the option `label`, or None.

        Without a ranker, it checks that this model itself can order by that label.
        """
        if then is None and not args.options and self._has_checked_default_label:
            return None
        label_option = option_values(args.options).get("recommend.label")
        label = None if label_option is None else str(label_option)
        ranker = None if then is None else self._load_ranker(then)
        with blamed_on_request():
            if ranker is not None:
                return ranker._as_ranker(label)
            ranked_label(self.metadata.label, label)
        if label is None:
            self._has_checked_default_label = True
        return None

    def _load_ranker(self, then: "str | LoadedModel") -> "LoadedModel":
        if isinstance(then, LoadedModel):
            return then
        if not isinstance(then, str) or self._load is None:
            raise Error(f"then is a ranker's name or a loaded model, not {type(then).__name__}.")
        return self._load(then)

    def _as_ranker(self, label: str | None) -> RowModel:
        """Returns this model as a ranker that orders by the label. Raises if it cannot be one."""
        check_ranker(self.metadata, label)
        index = ranked_label(self.metadata.label, label)
        if index not in self._rankers_by_label:
            self._rankers_by_label[index] = cast(RowModel, self._model).ordering_by(label)
        return self._rankers_by_label[index]

    @property
    def _scorer(self) -> Scorer:
        assert isinstance(self._model, RowModel)
        return self._model.scorer

    @cached_property
    def _frame_scorer(self) -> FrameScorer:
        return FrameScorer(self._scorer)

    def __repr__(self) -> str:
        return f"<{self.metadata.type} {self.metadata.title}>"
