"""What comes after the first stage's scores: a ranker, and the rules."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, RequestError, listing, suggest
from sqlrec_runtime.pacing import give_way, is_paced
from sqlrec_runtime.recommending.inventory import Inventory
from sqlrec_runtime.recommending.pairs import PairCatalog
from sqlrec_runtime.recommending.retrievers import RowRetriever
from sqlrec_runtime.recommending.selection import Diversity, Quota, select
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.spec.lists.expressions import Expression
from sqlrec_runtime.spec.lists.rules import CANDIDATES, RETRIEVAL_COLUMNS, Rules
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.names import ColumnNames

_GROWTH = 4
_PAIRS_AT_A_TIME = 2**20
_PACED_BYTES = 2**21
_OTHER_BYTES_OF_A_PAIR = 32
_LARGEST = np.finfo(np.float64).max
_NULL = -_LARGEST  # The key of a pair for which recommend.score is NULL. It comes last.

Added = Mapping[str, np.ndarray]  # Scores and ranks, a value for each pair


class Reranker:
    """Pairs are ordered by keys: a model's raw scores, or those of recommend.score. -inf is no pair.

    The rules know the items' columns under `prefix`.
    """

    def __init__(
        self,
        inventory: Inventory,
        users: pa.Table,
        rules: Rules,
        ranker: RowRetriever | None,
        prefix: str = "",
    ) -> None:
        self._inventory, self._rules, self._catalog = inventory, rules, inventory.catalog
        self._added = ["score", *(RETRIEVAL_COLUMNS if ranker else ())]
        own = [name for name in users.column_names if name.lower() not in ("", *self._added)]
        self._users = users.select(own)
        taken = {*self._added, *(name.lower() for name in own)}
        _refuse_clashes(own, inventory, prefix, rules, ranker)
        self._items = {
            prefix + name: name
            for name in inventory.described.column_names
            if (prefix + name).lower() not in taken
        }
        self.ranker = None if ranker is None else self._bound(ranker)
        self._scores_all = ranker is None and rules.score is not None and not rules.candidates
        needs_ranker = rules.where and ranker and rules.where.names & {"score", "retrieval_rank"}
        self._early: Expression | None = None if needs_ranker else rules.where
        self._late: Expression | None = rules.where if needs_ranker else None
        self._quota = quota_column(rules, inventory, prefix)
        nobody = np.zeros(0, np.intp)
        for rule in filter(None, (rules.where, rules.score)):
            added = {
                name: nobody if name == "retrieval_rank" else nobody * 1.0 for name in self._added
            }
            rule.check(self._pairs(rule, nobody, nobody, added), [*own, *self._items, *self._added])

    def best(self, rows: np.ndarray, keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """These users' lists and their scores. A user whose list is short gets more candidates."""
        rules, k = self._rules, min(k, keys.shape[1])
        size = k * (_GROWTH if rules.max_per else 1)
        if self.ranker or rules.candidates or rules.diversity:
            size = max(k, rules.candidates or CANDIDATES)
        if self._scores_all:
            keys = self._all_rescored(rows, keys)
        items, scores = np.full((len(rows), k), -1), np.zeros((len(rows), k))
        short = np.arange(len(rows))
        while len(short):
            give_way()
            pool, own = self._candidates(rows[short], keys[short], size)
            has_more = (pool[:, -1] >= 0) & (size < keys.shape[1])
            own = own if self._scores_all else self._rescored(rows[short], pool, own)
            items[short], scores[short] = self._selected(pool, own, k)
            short, size = short[has_more & (items[short, -1] < 0)], size * _GROWTH
        return items, scores

    def _candidates(
        self, rows: np.ndarray, keys: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best `size` items that recommend.where allows, and their keys."""
        rule = None if self._scores_all else self._early
        best, pool = top_k(keys, size if rule is None else 2 * size)
        if rule is not None:
            who, columns = np.nonzero(best > -np.inf)
            barred = ~self._allowed(rule, rows[who], pool[who, columns], best[who, columns])
            is_cut = (best[:, -1] > -np.inf) & (best.shape[1] < keys.shape[1])
            best[who[barred], columns[barred]] = -np.inf
            best, columns = top_k(best, size)
            pool = np.take_along_axis(pool, columns, 1)
            # Where the rule turns most items down, it is quicker to ask it about all of them.
            if len(strict := np.flatnonzero(is_cut & (best[:, -1] == -np.inf))):
                best[strict], pool[strict] = top_k(self._filtered(rows[strict], keys[strict]), size)
        return np.where(best > -np.inf, pool, -1), best

    def _filtered(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if self._early is not None:
            who, what = np.nonzero(keys > -np.inf)
            barred = ~self._allowed(self._early, rows[who], what, keys[who, what])
            keys[who[barred], what[barred]] = -np.inf
        return keys

    def _allowed(
        self, rule: Expression, who: np.ndarray, what: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        name = "retrieval_score" if self.ranker else "score"
        added = {name: self._catalog.shown(keys)} if name in rule.names else {}
        return self._values(rule, who, what, added) == 1

    def _all_rescored(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        who, what = np.nonzero(self._filtered(rows, keys) > -np.inf)
        rescored = np.full(keys.shape, -np.inf)
        rescored[who, what] = self._ruled(
            rows[who], what, {"score": self._catalog.shown(keys[who, what])}
        )
        return rescored

    def _rescored(self, rows: np.ndarray, pool: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if self.ranker is None and self._rules.score is None:
            return keys
        places = users, columns = np.nonzero(pool >= 0)
        who, what, own = rows[users], pool[places], keys[places]
        added = {"score": self._catalog.shown(own)}
        if self.ranker is not None:
            added = dict(zip(RETRIEVAL_COLUMNS, (added["score"], columns + 1), strict=True))
            own = self.ranker.pair_scores(self._users.take(rows), users, what, added)
            added["score"] = self.ranker.shown(own)
        if self._rules.score is not None:
            own = self._ruled(who, what, added)
        if self._late is not None:
            own[self._values(self._late, who, what, added) != 1] = -np.inf
        rescored = np.full(pool.shape, -np.inf, own.dtype)
        rescored[places] = own
        return rescored

    def _ruled(self, who: np.ndarray, what: np.ndarray, added: Added) -> np.ndarray:
        assert self._rules.score is not None
        return np.nan_to_num(self._values(self._rules.score, who, what, added), nan=_NULL)

    def _selected(
        self, pool: np.ndarray, keys: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rules, is_pair = self._rules, keys > -np.inf
        if rules.score is not None:
            scores = np.where(keys > _NULL, keys, np.nan)
        else:
            scores = np.full(keys.shape, np.nan)
            scores[is_pair] = (self.ranker or self._catalog).shown(keys[is_pair])
        if self._quota or rules.diversity:
            quota = diversity = None
            if self._quota:
                quota = Quota(self._inventory.values(self._quota[0]), self._quota[1], pool)
            if rules.diversity:
                diversity = Diversity(rules.diversity, self._inventory, pool, scores, k)
            columns = select(keys, k, quota, diversity)
        else:
            best, columns = top_k(keys, k)
            columns[best == -np.inf] = -1
        items = np.where(columns >= 0, np.take_along_axis(pool, columns, 1), -1)
        return items, np.take_along_axis(scores, columns, 1)

    def _values(
        self, rule: Expression, who: np.ndarray, what: np.ndarray, added: Added
    ) -> np.ndarray:
        """As numbers, where NULL is NaN."""
        values = np.empty(len(who))
        step = self._pairs_at_a_time(rule)
        for start in range(0, len(who), step):
            give_way()
            part = slice(start, start + step)
            pairs = self._pairs(rule, who[part], what[part], {k: v[part] for k, v in added.items()})
            values[part] = rule.values(pairs).cast(pa.float64()).to_numpy()
        return values

    def _pairs_at_a_time(self, rule: Expression) -> int:
        """Each pair holds a copy of the columns that the rule reads, and those may be large."""
        if not is_paced():
            return _PAIRS_AT_A_TIME
        items = self._inventory.described
        of_items = [column for name, column in self._items.items() if name.lower() in rule.names]
        of_user = [name for name in self._users.column_names if name.lower() in rule.names]
        pair_bytes = _OTHER_BYTES_OF_A_PAIR + self._users.select(of_user).nbytes
        pair_bytes += items.select(of_items).nbytes // len(items)
        return max(1, _PACED_BYTES // pair_bytes)

    def _pairs(self, rule: Expression, who: np.ndarray, what: np.ndarray, added: Added) -> pa.Table:
        items, users = self._inventory.described, self._users
        columns = {
            k: items[v].take(what) for k, v in self._items.items() if k.lower() in rule.names
        }
        columns |= {k: users[k].take(who) for k in users.column_names if k.lower() in rule.names}
        columns |= {name: values for name, values in added.items() if name in rule.names}
        return pa.table(columns or {"": who})

    def _bound(self, ranker: RowRetriever) -> PairCatalog:
        names = ColumnNames([*self._users.column_names, *self._items, *RETRIEVAL_COLUMNS])
        try:
            used = names.bind_all(
                ranker.scorer.encoder.columns, "The pair of a user and an item"
            ).values()
        except Error as error:
            advice = "Give them with the users or the items."
            raise RequestError(f"{ranker.stored} cannot rank. {error} {advice}") from None
        return self._inventory.encoded_for(ranker, tuple(n for n in used if n in self._items))


def quota_column(rules: Rules, inventory: Inventory, prefix: str = "") -> tuple[str, int] | None:
    """recommend.max_per, with its column as the items spell it."""
    if rules.max_per is None:
        return None
    asked, limit = rules.max_per
    names = ColumnNames(inventory.described.column_names)
    if (column := names.find(asked) or names.find(asked.removeprefix(prefix))) is None:
        message = f"recommend.max_per takes a column of the items, which have no {asked[:60]}."
        raise OptionError("recommend.max_per", message + suggest(asked, names.names))
    return column, limit


def _refuse_clashes(
    user_columns: list[str],
    inventory: Inventory,
    prefix: str,
    rules: Rules,
    ranker: RowRetriever | None,
) -> None:
    """The items include the columns that the model keeps of them, which a user's could hide."""
    read = set(rules.names)
    if ranker is not None:
        read.update(name.lower() for name in ranker.stored.metadata.columns)
    read_of_items = read & {(prefix + name).lower() for name in inventory.described.column_names}
    if both := [name for name in user_columns if name.lower() in read_of_items]:
        raise RequestError(
            f"Both the users and the items have {listing(both)}, which a rule or the ranker reads. "
            "Rename it for the users, or leave it out."
        )
