"""A stored model, scoring in the caller's own process."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.catalog.checks import check_ranker, needed_columns
from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.catalog.outputs import choose_outputs
from sqlrec_runtime.data.frames import arrays_of, few_rows_of, to_arrow
from sqlrec_runtime.errors import Error, blamed_on_request
from sqlrec_runtime.features.encoded import Batch, Encoded, Tally
from sqlrec_runtime.features.few_rows import FewRowsEncoder
from sqlrec_runtime.live.history import LiveHistory
from sqlrec_runtime.live.list_log import ShownList, new_request_id
from sqlrec_runtime.recommending.clauses import pair_scores
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.outputs import prediction_columns, scored_columns
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.scoring.unseen import unknown_columns
from sqlrec_runtime.serving.asking import Answer, Ask, option_values
from sqlrec_runtime.serving.listed_items import ListedItems
from sqlrec_runtime.serving.requests import Requests
from sqlrec_runtime.serving.rows import check_keys, with_columns
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import PredictOptions
from sqlrec_runtime.spec.outputs import Output, ranked_label
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.store.store import StoredModel

if TYPE_CHECKING:
    from sqlrec_runtime.live.live import Live

_ROWS_AT_A_TIME = 131_072
_FEW_ROWS = 512

Part = TypeVar("Part")


class LoadedModel:
    """Threads may share it."""

    def __init__(
        self,
        stored: StoredModel,
        items: Any = None,
        users: Any = None,
        load: Callable[[str], "LoadedModel"] | None = None,
        live: "Live | None" = None,
    ) -> None:
        """`load` finds the rankers that `recommend` is given by name."""
        self.stored = stored
        self.metadata = stored.metadata
        self._model, self._load = load_list_model(stored), load and cache(load)
        self._live = live
        self._by_label: dict[int, RowModel] = {}
        self._ranks_by_its_label = False  # Whether a list has shown that it can
        self._warned: set[str] = set()
        self._kinds = choose_outputs(self.metadata, None, "prediction")
        self._extra = find_model(self.metadata.type).extra_output
        self.columns = needed_columns(self.metadata)  # Those of a row to predict
        self._column_set = set(self.columns)
        self._lists: Requests | None = None
        if items is not None or users is not None:
            tables = (None if each is None else to_arrow(each) for each in (items, users))
            self._lists = Requests(self._model, *tables)

    def with_tables(self, items: pa.Table | None, users: pa.Table | None) -> "LoadedModel":
        """The same model with other items and users. This one stays as it is."""
        other = copy(self)
        other._lists = Requests(self._model, items, users)
        return other

    def warm_up(self) -> None:
        """Does now what the first request would wait for."""
        if isinstance(self._model, RowModel):
            self.predict([dict.fromkeys(self.metadata.columns)])
        if self._model.log is not None:
            listed = self.recommend()
            # A guest's list needs neither a user's vector nor the loops that follow a history.
            self.recommend(history=[entry["item"] for entry in listed[:2]])

    def predict(
        self, frame: Any, output: Literal["probability", "class"] | None = None
    ) -> np.ndarray:
        """What TO PREDICT would write for each row of a pandas, Polars or Arrow frame, or of a
        list of dicts. Several labels give a column each."""
        frame = self._with_exact_keys(frame)
        kinds = self._kinds
        if output is not None:
            settings = statement_settings("PREDICT", PredictOptions, {"predict.output": output})
            kinds = choose_outputs(self.metadata, settings.output, "prediction")
        if not isinstance(self._model, RowModel):
            pairs = pa.table(arrays_of(frame, self.columns), self.columns)
            return pair_scores(self._model, pairs)
        found = self._scored(frame, partial(self._targets, kinds))
        return found[0] if len(found) == 1 else np.concatenate(found)

    def predictions(self, frame: Any) -> list[Any]:
        """`predict` as Python's values. Where TO PREDICT writes several columns, each row is a dict.
        That includes what predict.extra_outputs would add."""
        if (
            list(self._kinds.values()) in (["value"], ["probability"])
            and self.metadata.label.task != "multiclass"
            and self._extra is None
        ):
            return self.predict(frame).tolist()
        frame = self._with_exact_keys(frame)
        finish = partial(scored_columns, self._scorer, kinds=self._kinds, extra=self._extra)
        return [row for part in self._scored(frame, finish) for row in pa.table(part).to_pylist()]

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
        """The list that TO RECOMMEND would give, as {"item": …, "score": …}, best first.

        `history`, oldest first, takes the place of the user's events, and `recent` is added to them.
        Each entry of those two is an item, or {"item": …, "kind": …}.
        `items` limits the candidates, `then` is a ranker, `context` holds more columns of the user,
        and `options` are recommend.*. `columns` adds each item's. An id of several columns is a tuple.
        """
        ask = Ask(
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
            return self.answer(ask, then).entries
        ask.live_user = self._live.user(user, ask.skip_shown)
        ask.with_facts = ask.skip_shown is not None
        answer = self.answer(ask, then)
        if ask.skip_shown is not None:  # The next page must not repeat this one.
            self._live.lists.add(self.shown(new_request_id(), ask, answer))
            self._live.lists.write_for_a_request()
        return answer.entries

    def answer(self, ask: Ask, then: "str | LoadedModel | None") -> Answer:
        ranker = self._second_stage(ask, then)
        return self._requests.recommend(ask, ranker)

    def check(self, ask: Ask, then: "LoadedModel | None") -> None:
        ranker = self._second_stage(ask, then)
        self._requests.check(ask, ranker)

    def shown(self, request_id: str, ask: Ask, answer: Answer) -> ShownList:
        """The list, for the log."""
        entries = answer.entries
        is_interleaved = bool(entries) and "arm" in entries[0]
        return ShownList(
            request_id=request_id,
            time=wall_clock(),
            user=ask.user,
            is_guest=not answer.known_user if ask.item is None else None,
            model=self.metadata.name,
            version=self.metadata.version,
            items=[entry["item"] for entry in entries],
            scores=[entry["score"] for entry in entries],
            propensities=answer.propensities or None,
            item_arms=[entry["arm"] for entry in entries] if is_interleaved else None,
        )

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
        """The items most like this one. There are none for an item that the model does not know."""
        ask = Ask(
            k=k,
            item=item,
            exclude=exclude,
            items=items,
            context=context,
            options=options,
            with_columns=columns,
            live=self._live,
        )
        return self.answer_similar(ask).entries

    def answer_similar(self, ask: Ask) -> Answer:
        return self._requests.similar(ask)

    @property
    def list_model(self) -> ListModel:
        return self._model

    def search(self, text: str, k: int = 10) -> list[dict[str, Any]]:
        """The items that best match this text, by their id or a text column."""
        return self.items.search(text, k)

    @property
    def items(self) -> ListedItems:
        return self._requests.items

    @property
    def live_history(self) -> LiveHistory:
        return self._requests.events.live_history

    @property
    def _requests(self) -> Requests:
        self._lists = self._lists or Requests(self._model, None, None)
        return self._lists

    def _with_exact_keys(self, frame: Any) -> Any:
        """A list of dicts gets the model's columns in each. Any other frame stays as it is."""
        if not isinstance(frame, list) or not all(isinstance(row, Mapping) for row in frame):
            return frame
        if all(row.keys() >= self._column_set for row in frame):
            return frame
        check_keys(frame, self.columns)
        return [with_columns(row, self.columns) for row in frame]

    def _second_stage(self, ask: Ask, then: "str | LoadedModel | None") -> RowModel | None:
        if then is None and not ask.options and self._ranks_by_its_label:
            return None
        asked = option_values(ask.options).get("recommend.label")
        label = None if asked is None else str(asked)
        ranker = None if then is None else self._ranker(then)
        with blamed_on_request():
            if ranker is not None:
                return ranker._ordering_by(label)
            ranked_label(self.metadata.label, label)
        self._ranks_by_its_label |= label is None
        return None

    def _ranker(self, then: "str | LoadedModel") -> "LoadedModel":
        if isinstance(then, LoadedModel):
            return then
        if not isinstance(then, str) or self._load is None:
            raise Error(f"then is a ranker's name or a loaded model, not {type(then).__name__}.")
        return self._load(then)

    def _ordering_by(self, label: str | None) -> RowModel:
        check_ranker(self.metadata, label)
        index = ranked_label(self.metadata.label, label)
        if index not in self._by_label:
            self._by_label[index] = cast(RowModel, self._model).ordering_by(label)
        return self._by_label[index]

    def _scored(self, frame: Any, finish: Callable[[np.ndarray], Part]) -> list[Part]:
        scorer = self._scorer
        found = []
        for batch in self._encoded(frame):
            if len(batch.numbers) * scorer.floats_per_row <= scorer.max_batch_floats:
                found.append(finish(scorer.score(batch)))
            else:
                found += scorer.in_batches(Encoded.of(batch), finish)
        return found or [finish(np.zeros((0, scorer.objective.label.outputs)))]

    @property
    def _scorer(self) -> Scorer:
        assert isinstance(self._model, RowModel)
        return self._model.scorer

    def _encoded(self, frame: Any) -> Iterator[Batch]:
        encoder = self._scorer.encoder
        suspects: set[str] = set()
        lists = few_rows_of(frame, encoder.columns, _FEW_ROWS)
        if lists is not None and len(lists[0]):
            yield (batch := self._few_rows.encode(lists, Tally()))
            if not (suspects := self._few_rows.mostly_unseen(batch) - self._warned):
                return
        tally = Tally()
        columns = dict(zip(encoder.columns, arrays_of(frame, encoder.columns), strict=True))
        for start in range(0, len(columns[encoder.columns[0]]), _ROWS_AT_A_TIME):
            part = {name: array.slice(start, _ROWS_AT_A_TIME) for name, array in columns.items()}
            batch = encoder.encode(part, tally)
            if lists is None:  # Else they are encoded again only for the warning.
                yield batch
        for column, text in unknown_columns(encoder, tally).items():
            if column not in self._warned:
                self._warned.add(column)
                emit(Notice(text, warning=True))
        self._warned |= suspects

    def _targets(self, kinds: dict[str, Output], outputs: np.ndarray) -> np.ndarray:
        objective = self._scorer.objective
        if objective.label.task in ("regression", "binary") and "class" not in kinds.values():
            return objective.predictions(outputs)
        found = prediction_columns(objective, outputs, kinds)
        targets = [found[name].to_numpy(zero_copy_only=False, writable=True) for name in kinds]
        return np.column_stack(targets) if objective.label.task == "several" else targets[0]

    @cached_property
    def _few_rows(self) -> FewRowsEncoder:
        return FewRowsEncoder(self._scorer.encoder)

    def __repr__(self) -> str:
        return f"<{self.metadata.type} {self.metadata.title}>"
