"""Checks the models of events against dense NumPy formulas, and checks splits and metrics by hand."""

import numpy as np
import pyarrow as pa
import pytest

from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families import events as fitting
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import Events, LoggedEvents
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.metrics import ListMeasures
from sqlrec_runtime.recommending.splits import HeldOut, SplitRule, split_events
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns


def logged(users, items, times=None):
    columns = EventColumns(user=["u"], item=["i"], listed=["i"], time="t")
    rows = pa.table({"u": users, "i": items} | ({} if times is None else {"t": times}))
    return LoggedEvents.of(Events.read(rows, columns, Label("", "retrieval")), columns)


def log_of(users, items, times=None):
    return logged(users, items, times).log


def kept_and_held(events, seed):
    log = events.log
    split = split_events(log.arrays, SplitRule(seed=seed))
    return log.filter(split.training), log.histories.filter(split.wanted)


def clustered(users, items, tastes, seed=0):
    """Returns a mask of (users, items), in which users mostly have the items of one taste."""
    random = np.random.default_rng(seed)
    is_near = np.arange(users)[:, None] % tastes == np.arange(items) % tastes
    return random.random((users, items)) < np.where(is_near, 0.4, 0.01)


def fitted(name, log, **options):
    model = find_model(name)
    return family_of(model).fit(log, model.options(**options), FitContext())


X = clustered(200, 40, 4).astype(float)
X = X[X.any(axis=1)]
LOG = log_of(*np.nonzero(X))


def test_ease():
    inverse = np.linalg.inv(X.T @ X + 7 * np.eye(40))
    expected = X @ (np.eye(40) - inverse / np.diag(inverse))
    np.testing.assert_allclose(fitted("EASE", LOG, l2=7).scores(LOG.liked), expected, atol=1e-5)


@pytest.mark.parametrize(("neighbors", "shrink", "asymmetry"), [(99, 0, 0.5), (5, 3, 0.3)])
def test_item_knn(neighbors, shrink, asymmetry):
    counts = X.sum(axis=0)
    alike = X.T @ X / (np.outer(counts ** (1 - asymmetry), counts**asymmetry) + shrink)
    np.fill_diagonal(alike, 0)
    order = np.argsort(-alike.astype(np.float32), axis=1, kind="stable")
    np.put_along_axis(alike, order[:, neighbors:], 0, axis=1)
    model = fitted("ItemKNN", LOG, neighbors=neighbors, shrink=shrink, asymmetry=asymmetry)
    np.testing.assert_allclose(model.scores(LOG.liked), X @ alike, atol=1e-5)


@pytest.mark.parametrize(("order", "flatness"), [(8, 1.5), (5, 4.0), (1, 1.0)])
def test_chebycf(order, flatness):
    degrees = X.sum(axis=0)
    graph = X / np.sqrt(X.sum(axis=1, keepdims=True) * degrees)
    squares, vectors = np.linalg.eigh(graph.T @ graph)
    nodes = np.cos(np.pi * (np.arange(order + 1) + 0.5) / (order + 1))
    plateau = np.where(nodes < 0, 1, -1) * np.abs(nodes) ** flatness / 2 + 0.5
    response = np.polyval(np.polyfit(nodes, plateau, order), 1 - 2 * squares)
    response[-4:] += 0.2
    expected = (X * degrees**-0.4) @ (vectors * response) @ vectors.T * degrees**0.4
    model = fitted("ChebyCF", LOG, order=order, flatness=flatness, rank=4)
    np.testing.assert_allclose(model.scores(LOG.liked), expected, atol=2e-3)


def test_the_graph_filter():
    roots = np.sqrt(X.sum(axis=0))
    graph = X / np.sqrt(X.sum(axis=1, keepdims=True)) / roots
    step = graph.T @ graph
    top = np.linalg.svd(graph)[2][:4].T
    s = X @ step + 0.2 * (X / roots) @ top @ top.T * roots
    k1 = -s @ step
    k2 = -(s + 1.25 * k1) @ step
    k3 = -(s + 1.25 * k2) @ step
    k4 = -(s + 2.5 * k3) @ step
    scores = fitted("GraphFilter", LOG, rank=4, sharpen=2.5).scores(LOG.liked)
    np.testing.assert_allclose(scores, s + 2.5 / 6 * (k1 + 2 * k2 + 2 * k3 + k4), atol=1e-4)


def test_als_solves_a_user_as_the_library_does():
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    model = fitted("ALS", LOG, dim=5, l2=3, confidence=9)
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(5, 3)
        peer.item_factors = model.item_vectors
        expected = peer.recalculate_user(
            np.arange(len(X)), sparse.csr_matrix(10 * X, dtype=np.float32)
        )
    assert LOG.liked.lengths.min() < 5 < LOG.liked.lengths.max(), "both ways to solve it"
    np.testing.assert_allclose(model.user_vectors(LOG.liked), expected, atol=1e-4)


def test_a_large_catalogue_is_solved_in_blocks_nearly_as_well():
    events = logged(*np.nonzero(clustered(1500, 600, 20)))
    held_out = HeldOutLists.of(
        HeldOut.of_split(events, split_events(events.log.arrays, SplitRule()))
    )
    exact, blocked = (
        held_out.measure(fitted("EASE", held_out.log, block_items=size), ["ndcg@10"])["ndcg@10"]
        for size in (600, 128)
    )
    assert blocked > 0.97 * exact > 0.1


def test_a_model_too_large_for_the_memory_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(fitting, "free_memory", lambda: 2e9)
    wide = log_of(np.arange(40_000) // 2, np.arange(40_000))
    with pytest.raises(
        Error, match=r"needs about 2\d\.\d GB.*lower EASE.s model.block_items.*Recommender"
    ):
        fitted("EASE", wide, block_items=40_000)


def pairs(histories):
    return list(zip(histories.rows.tolist(), histories.items.tolist(), strict=True))


def test_the_latest_event_is_held_out_whatever_the_order_of_rows():
    users, items, times = [0, 0, 0, 1, 2, 2], [2, 0, 1, 1, 0, 2], [5, 9, 1, 3, None, 0]
    for order in (slice(None), slice(None, None, -1)):
        kept, held = kept_and_held(logged(users[order], items[order], times[order]), 0)
        assert pairs(kept.histories) == [(0, 1), (0, 2), (1, 1), (2, 0)]
        assert pairs(held) == [(0, 0), (2, 2)]
        np.testing.assert_allclose(kept.shares, [1 / 3, 2 / 3, 1 / 3])


def test_without_a_time_no_repeat_of_a_held_out_pair_stays():
    users, items = np.nonzero(X)
    kept, held = kept_and_held(logged(np.tile(users, 2), np.tile(items, 2)), 3)
    assert not set(pairs(kept.histories)) & set(pairs(held))
    assert len(kept.histories.items) + len(held.items) == 2 * len(users)
    assert kept.histories.lengths.min() > 0 and 0.15 < len(held.items) / (2 * len(users)) < 0.3


def test_list_metrics_by_hand():
    # The first user wants 1, 3 and an item that cannot be listed. The second wants 0, the third nothing.
    wanted = Histories.of(np.array([0, 0, 0, 0, 1]), np.array([1, 3, 3, 9, 0]), 3)
    names = [
        f"{each}@3"
        for each in ("hr", "recall", "precision", "ndcg", "mrr", "map", "novelty", "coverage")
    ]
    measures = ListMeasures(names, wanted, np.array([0.5, 0.25, 0.125, 0.5, 1]))
    measures.add(np.arange(3), np.array([[2, 1, 3], [1, 2, -1], [4, 0, 1]]))
    expected = [
        1 / 2,
        2 / 3 / 2,
        2 / 3 / 2,
        (0.63093 + 0.5) / (1 + 0.63093 + 0.5) / 2,
        1 / 2 / 2,
        (1 / 2 + 2 / 3) / 3 / 2,
        ((3 + 2 + 1) / 3 + (2 + 3) / 2) / 2,
        3 / 5,
    ]
    assert measures.means() == pytest.approx(dict(zip(names, expected, strict=True)), abs=1e-5)
