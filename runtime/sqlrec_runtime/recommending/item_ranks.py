"""Measures a retrieval model by where each row's item ranks among all items."""

from collections.abc import Iterator

import numpy as np

from sqlrec_runtime.features.encoded import Examples, runs
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.metrics import ListMeasures
from sqlrec_runtime.recommending.top_k import best_items
from sqlrec_runtime.scoring.scorer import HasTowers, Scorer
from sqlrec_runtime.spec.options.metrics import cutoff

_BLOCK_SCORES = 2**23
CHECKED_SCORES = 2**29


def user_metrics(
    model: Scorer, examples: Examples, names: list[str], max_scores: int = 2**35
) -> dict[str, np.ndarray]:
    """A value for each user. The items that a user has in the training rows are left out."""
    assert isinstance(model, HasTowers) and examples.targets.groups is not None
    catalog, vectors = _catalog(model, examples)
    users = examples.targets.groups[examples.rows]
    # If there is too much to score, whole users are left out.
    kept = np.sort(users)[: max(1, max_scores // len(catalog))][-1]
    rows = examples.rows[users <= kept]
    ranks = np.concatenate(list(_ranks(model, examples, rows, catalog, vectors)))
    _, pairs = np.unique(np.stack(_pairs(examples, rows)), axis=1, return_index=True)
    ranks = ranks[pairs]
    users = np.unique(examples.targets.groups[rows[pairs]], return_inverse=True)[1]
    wanted, values = np.bincount(users), {}
    for name in names:
        k = cutoff(name)
        if name.lower().startswith("recall"):
            values[name] = np.bincount(users, ranks < k) / wanted
        else:
            best = np.cumsum(1 / np.log2(np.arange(min(k, wanted.max())) + 2))[
                np.minimum(wanted, k) - 1
            ]
            values[name] = np.bincount(users, (ranks < k) / np.log2(ranks + 2)) / best
    return values


def list_metrics(model: Scorer, examples: Examples, names: list[str]) -> dict[str, float]:
    """The metrics that need whole lists. A user's list is made from their first row."""
    assert isinstance(model, HasTowers)
    catalog, vectors = _catalog(model, examples)
    keys, items = _pairs(examples, examples.rows)
    users, firsts, who = np.unique(keys, return_index=True, return_inverse=True)
    known = examples.known or examples._replace(rows=examples.rows[:0])
    seen_users, seen_items = np.unique(np.stack(_pairs(known, known.rows)), axis=1)
    seen_items = np.asarray(np.searchsorted(catalog, seen_items))
    owners = np.where(np.isin(seen_users, users), np.searchsorted(users, seen_users), -1)
    seen = Histories.of(owners, seen_items, len(users))
    shares = np.bincount(seen_items, minlength=len(catalog)) / max(len(np.unique(seen_users)), 1)
    measures = ListMeasures(
        names, Histories.of(who, np.searchsorted(catalog, items), len(users)), shares
    )
    size = max(1, _BLOCK_SCORES // len(catalog))
    for rows in np.split(np.arange(len(users)), range(size, len(users), size)):
        scores = model.vectors(examples.data, examples.rows[firsts[rows]], "user") @ vectors.T
        measures.add(rows, best_items(scores, seen.take(rows), measures.depth)[0])
    return measures.means()


def _pairs(examples: Examples, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assert examples.targets.groups is not None and examples.targets.items is not None
    return examples.targets.groups[rows], examples.targets.items[rows]


def _catalog(model: HasTowers, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    keys, vectors = [], []
    for each in filter(None, (examples.known, examples)):
        rows = each.rows if each.others is None else each.others
        distinct, places = np.unique(_pairs(each, rows)[1], return_index=True)
        keys.append(distinct)
        vectors.append(model.vectors(each.data, rows[places], "item"))
    catalog, places = np.unique(np.concatenate(keys), return_index=True)
    return catalog, np.concatenate(vectors)[places]


def _ranks(
    model: HasTowers,
    examples: Examples,
    rows: np.ndarray,
    catalog: np.ndarray,
    vectors: np.ndarray,
) -> Iterator[np.ndarray]:
    known = examples.known or examples._replace(rows=rows[:0])
    seen_users, seen_items = _pairs(known, known.rows)
    order = np.argsort(seen_users)
    seen_users, seen_items = seen_users[order], np.searchsorted(catalog, seen_items[order])
    size = max(1, _BLOCK_SCORES // len(catalog))
    for start in range(0, len(rows), size):
        users, items = _pairs(examples, block := rows[start : start + size])
        scores = model.vectors(examples.data, block, "user") @ vectors.T
        places = np.arange(len(block)), np.searchsorted(catalog, items)
        own, firsts = scores[places], np.searchsorted(seen_users, users)
        counts = np.searchsorted(seen_users, users, "right") - firsts
        scores[np.repeat(places[0], counts), seen_items[runs(firsts, counts)]] = -np.inf
        scores[places] = -np.inf
        yield np.count_nonzero(scores >= own[:, None], axis=1)  # A tie counts against it.
