"""Admission, eviction, adaptive and dynamic rows, and deltas, against plain dictionaries."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parts import dataset_of, settings_of
from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.data.labels import read_targets
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Training
from sqlrec_runtime.families.network.embedding import lifecycle
from sqlrec_runtime.features import id_set
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Category, Embedding, Label
from sqlrec_runtime.spec.options.shared import AdmissionOptions

LABEL = Label("y", "binary", [0, 1])
TEXTS = st.sets(st.text("ab点", max_size=3).map(lambda text: text * len(text) ** 2), max_size=12)


@pytest.mark.parametrize("collide", [False, True])
@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=8))
def test_an_id_set_is_a_dictionary_even_if_fingerprints_collide(collide, changes):
    ids, expected = id_set.IdSet(), {}
    with pytest.MonkeyPatch.context() as patch:
        if collide:
            patch.setattr(id_set, "_mixed", lambda values: values % np.uint64(3))
            patch.setattr(id_set, "_WORD", 0)
        for count, (added, removed) in enumerate(changes, 1):
            ids.put(pa.array(sorted(added), pa.string()), np.full(len(added), count), 0)
            numbers = ids.find(pa.array(sorted(removed), pa.string()))
            ids.remove(numbers[numbers >= 0])
            ids.compact()
            expected = {
                k: v
                for k, v in (expected | dict.fromkeys(added, count)).items()
                if k not in removed
            }
            assert counts_of(ids) == expected and len(ids) == len(expected)


def counts_of(ids):
    return {
        text: count for text, count in zip(ids.texts.to_pylist(), ids.counts, strict=True) if count
    }


def totals(counts):
    return pa.table(
        {
            "id": pa.array(map(str, counts), pa.string()),
            "count": pa.array(counts.values(), pa.int64()),
        }
    )


@pytest.mark.parametrize("admission", ["exact", "bloom"])
def test_an_id_seen_once_on_three_days_is_admitted_and_starts_anew_once_evicted(admission):
    vocabulary, sizes = Vocabulary(AdmissionOptions(min_count=3, admission=admission)), []
    for run in range(1, 7):
        vocabulary.forget_pending(run)
        vocabulary.admit(totals({"a": 1}), run)
        sizes.append(len(vocabulary.admitted))
        if run == 3:
            vocabulary.evict(np.array([2]), run)
    assert sizes == [0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("error", [0.01, 0.1])
def test_a_full_bloom_filter_admits_the_stated_share_too_early(error):
    vocabulary = Vocabulary(
        AdmissionOptions(admission="bloom", bloom_capacity=50_000, bloom_error=error)
    )
    bloom = vocabulary.bloom
    assert (bloom.hashes, len(bloom.counters)) == {0.01: (7, 479_253), 0.1: (4, 239_627)}[error]
    vocabulary.admit(totals(dict.fromkeys(range(50_000), 1)), 1)
    vocabulary.admit(totals(dict.fromkeys(range(50_000, 100_000), 1)), 2)
    assert len(vocabulary.admitted) / 50_000 == pytest.approx(error, rel=0.15)
    for run in range(3, 62):
        vocabulary.forget_pending(run)
    assert not bloom.counters.any(), "the counts age"


class Online:
    """Runs of one step each, over one column."""

    def __init__(self, **options):
        options = {f"embedding.{name}": value for name, value in options.items()}
        settings = settings_of(
            options | {"train.epoch": 1, "train.batch_size": 256, "model.hidden_units": [2]}
        )
        features = [Embedding(Category("u"), 4)]
        self.settings = settings.suited_to(99, features)
        training = Training(features, LABEL, self.settings, Path.cwd())
        self.learner = family_of(settings.model_type).learner(training, slices=1, rows=99)
        self.field = self.learner.encoder.fields[0]

    def run(self, ids):
        dataset = dataset_of({"u": ids, "y": np.arange(len(ids)) % 2})
        rows = Rows(dataset, read_targets(dataset, LABEL, None), np.arange(len(ids)))
        fitted = self.learner.learn(rows)
        self.layout, (self.table,) = fitted.scorer.layout, fitted.scorer.tables
        return fitted

    @property
    def places(self):
        return self.layout.rows_of(self.field)

    def rows(self, *ids):
        return self.table.read(self.places[self.field.indexer.index(pa.array(ids))])

    def admit(self, counts):
        """As the second run would begin. Returns how many ids get rows."""
        self.learner.encoder.run = 2
        self.field.indexer.admit(totals(counts), 2)
        self.layout.allocate()
        return lifecycle.initialize_new_rows(self.layout, [self.table], self.settings, 1)


@pytest.mark.parametrize(
    "rule",
    [{}, {"evict_after_steps": 2}, {"max_ids": 12}, {"max_ids": 9, "dynamic_dim": [4]}],
    ids=str,
)
def test_runs_follow_the_rules(rule):
    online, random = Online(min_count=3, pending_runs=2, **rule), np.random.default_rng(0)
    admitted, pending, last_seen = Counter(), Counter(), {}
    for run in range(1, 16):
        ids = random.integers(3 * run, 3 * run + (30 if run < 10 else 4), 40)
        pending = Counter({k: n for k, n in pending.items() if run - last_seen[k] <= 2})
        before = len(admitted)
        for text, count in Counter(map(str, ids)).items():
            last_seen[text] = run
            (admitted if text in admitted else pending)[text] += count
            if pending[text] >= 3:
                admitted[text] = pending.pop(text)
        fitted, vocabulary = online.run(ids), online.field.indexer
        assert fitted.admitted == len(admitted) - before
        gone = admitted.keys() - counts_of(vocabulary.admitted).keys()
        if "max_ids" in rule:  # Any of those that tie may go.
            order = sorted((count, last_seen[text]) for text, count in admitted.items())
            assert sorted((admitted[k], last_seen[k]) for k in gone) == order[: -rule["max_ids"]]
        else:
            assert gone == {
                k for k in admitted if run - last_seen[k] > rule.get("evict_after_steps", 99)
            }
        admitted = Counter({k: n for k, n in admitted.items() if k not in gone})
        assert (counts_of(vocabulary.admitted), counts_of(vocabulary.pending)) == (
            admitted,
            pending,
        )
        rows = online.places[online.places >= 0]
        assert len(set(rows)) == len(rows) == len(admitted) + 2 and fitted.evicted == len(gone)
    if "evict_after_steps" in rule:
        assert online.table.capacity <= 2.5 * len(rows), "the memory is given back"


def test_eviction_by_weight_and_a_reused_row_is_reset():
    kept, evicting = Online(min_count=1), Online(min_count=1, evict_below_l2=1e-4)
    ids = np.arange(60)
    kept.run(ids), evicting.run(ids)
    heavy = 0.5 * np.square(kept.rows(*ids)[:, :4]).sum(axis=1) >= 1e-4
    assert 30 < heavy.sum() < 60 and set(counts_of(evicting.field.indexer.admitted)) == set(
        map(str, ids[heavy])
    )

    freed = evicting.layout.tables[0].free[0]
    evicting.admit({99: 1})
    assert evicting.places[-1] == freed and not evicting.rows(99)[0, 4:].any()


def test_an_admitted_id_starts_from_its_hashed_row():
    online = Online(min_count=2, fallback_buckets=8)
    online.run(np.arange(100))
    hashed = online.rows(*range(100))
    assert len(np.unique(hashed, axis=0)) == 8
    assert online.admit({5: 1, 6: 1}) == 2
    np.testing.assert_array_equal(online.rows(5, 6)[:, :5], hashed[5:7, :5])


def test_an_id_gains_blocks_with_its_count_and_the_rest_read_zero():
    online = Online(min_count=1, dynamic_dim=[3, 6, 9])
    for expected in ([1, 2, 3, 4], [2, 3, 4, 4]):
        online.run(np.repeat([1, 2, 3, 4], [2, 3, 7, 20]))
        np.testing.assert_array_equal(
            online.rows(1, 2, 3, 4)[:, :4] != 0, np.arange(4) < np.c_[expected]
        )


def test_with_all_their_blocks_rows_train_as_plain_ones():
    plain, blocked = Online(min_count=1), Online(min_count=1, dynamic_dim=[1])
    for online in (plain, blocked):
        online.run(np.arange(50) % 7), online.run(np.arange(50) % 11)
    np.testing.assert_array_equal(blocked.rows(*range(12)), plain.rows(*range(12)))
