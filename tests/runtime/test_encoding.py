from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from parts import fitted_encoder
from sqlrec import Error
from sqlrec_runtime.data.ids import distinct_ids
from sqlrec_runtime.data.values import flatten, read_matrix
from sqlrec_runtime.features.encoded import Encoded, Tally, spill
from sqlrec_runtime.features.kinds import vocabulary
from sqlrec_runtime.features.kinds.bins import NumberBuckets, quantile_boundaries
from sqlrec_runtime.features.kinds.calendar import CalendarBuckets
from sqlrec_runtime.features.kinds.hashed import HashBuckets
from sqlrec_runtime.features.kinds.numbers import Scaler
from sqlrec_runtime.spec.columns import Bins, Category, Embedding, Number
from sqlrec_runtime.spec.options.shared import AdmissionOptions


@pytest.mark.parametrize(
    ("array", "texts"),
    [
        (pa.array([2**63 - 1, None, -7]), ["9223372036854775807", None, "-7"]),
        (pa.array([2**64 - 1], pa.uint64()), ["18446744073709551615"]),
        (pa.array([17.0, -0.0, 0.1, float("nan"), 1e15]), ["17", "0", "0.1", None, str(10**15)]),
        (pa.array([0.1], pa.float32()), ["0.1"]),
        (pa.array([Decimal("17.00"), Decimal("0.10"), Decimal("100.00")]), ["17", "0.1", "100"]),
        (pa.array(["007", "", None]), ["007", "", None]),
        (pa.array(["b", None, "a"]).dictionary_encode(), ["b", None, "a"]),
        (pa.array([True, False]), ["1", "0"]),
        (pa.array([date(2026, 1, 31)]), ["2026-01-31"]),
        (
            pa.array([datetime(2026, 1, 31), datetime(2026, 1, 31, 8)]),
            ["2026-01-31", "2026-01-31 08:00:00"],
        ),
        (pa.array([UUID(int=1).bytes], pa.uuid()), [str(UUID(int=1))]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_an_id_has_one_text(array, texts):
    codes, ids = distinct_ids(array)
    assert ids.take(codes).to_pylist() == texts


@given(
    st.lists(st.lists(st.none() | st.integers(0, 20), max_size=30), min_size=1), st.integers(1, 3)
)
def test_vocabulary_against_a_counter(batches, min_count):
    counter, admitted = (
        vocabulary.IdCounter(),
        vocabulary.Vocabulary(AdmissionOptions(min_count=min_count)),
    )
    for index, batch in enumerate(batches):
        counter.add(pa.array(batch, pa.int64()))
        if index % 2:
            counter.totals()
    admitted.admit(counter.totals(), 1)

    counts = Counter(str(value) for batch in batches for value in batch if value is not None)
    expected = {text: count for text, count in counts.items() if count >= min_count}
    assert (
        dict(zip(admitted.admitted.texts.to_pylist(), admitted.admitted.counts, strict=True))
        == expected
    )
    null, *indexes = admitted.index(pa.array([None, *range(22)]))
    own = [index for value, index in enumerate(indexes) if str(value) in expected]
    assert null == vocabulary.NULL
    assert sorted(own) == list(range(2, 2 + len(expected)))
    assert indexes.count(vocabulary.RARE) == 22 - len(expected)


def test_hashing_gives_tensorflows_buckets():
    expected = tf.strings.to_hash_bucket_fast(["17", "", "点击"], 1000).numpy() + 1
    assert list(HashBuckets(1000).index(pa.array(["17", "", "点击", None]))) == [*expected, 0]
    assert list(HashBuckets(1000).index(pa.array([17]))) == [expected[0]]


def test_calendar_parts_are_in_utc():
    # Saturday 01:30 at +08:00 is Friday 17:30 in UTC.
    moment = datetime(2026, 8, 1, 1, 30, tzinfo=timezone(timedelta(hours=8)))
    for array in (pa.array([moment, None]), pa.array([moment.isoformat(), None])):
        parts = [list(CalendarBuckets(p).index(array)) for p in ("weekday", "hour", "day", "month")]
        assert parts == [[5, 0], [18, 0], [31, 0], [7, 0]]
    assert moment.astimezone(UTC).hour == 17


def test_bins():
    assert list(quantile_boundaries(np.arange(100.0), 4)) == [24.5, 49.5, 74.5]
    assert list(quantile_boundaries(np.array([1, 1, 3, np.nan, np.inf]), 4)) == [2]
    mostly_zero = np.concatenate([np.zeros(10_000), np.arange(1.0, 100)])
    assert len(quantile_boundaries(mostly_zero, 8)) == 7
    values = pa.array([None, float("nan"), -float("inf"), 1.9, 2, float("inf")])
    assert list(NumberBuckets(Bins("x", boundaries=[2.0])).index(values)) == [0, 0, 1, 1, 2, 2]


def test_scaling():
    scaler = Scaler.fit(1e12 + np.arange(101.0)[:, None], has_nulls=True)
    scaled = scaler.scale(np.array([[1e12 + 50], [1e12 + 90], [np.inf], [-1e308], [np.nan]]))
    at_90 = 3 * np.arcsinh(40 / (80 / 2.563) / 3)
    np.testing.assert_allclose(scaled, [[0, 0], [at_90, 0], [12, 0], [-12, 0], [0, 1]], rtol=1e-6)


def test_vectors():
    expected = [[1, 2], [np.nan, np.nan], [np.nan, np.nan], [3, 4.5]]
    lists, texts = pa.array([[1, 2], None, [], [3, 4.5]]), pa.array(["1,2", None, "", "3, 4.5"])
    np.testing.assert_array_equal(read_matrix(Number("v", 2), lists), expected)
    np.testing.assert_array_equal(read_matrix(Number("v", 2, ","), texts), expected)
    with pytest.raises(Error, match="v must hold 2 numbers in each row, but a row has 3"):
        read_matrix(Number("v", 2), pa.array([[1, 2], [1, 2, 3]]))


def test_a_null_list_differs_from_an_empty_one():
    items, lengths = flatten(pa.array([["x"], ["a", None], None, [], ["b"]]).slice(1), None)
    assert (items.to_pylist(), list(lengths)) == (["a", None, None, "b"], [2, 1, 0, 1])
    items, lengths = flatten(pa.array(["a| b|", None, ""]), "|")
    assert (items.to_pylist(), list(lengths)) == (["a", "b", None], [2, 1, 0])


def test_batches_come_back_from_the_mapped_files_in_any_order():
    columns = {
        "u": pa.array(["a", "b", "a", "c"]),
        "p": pa.array([[1, 2], [], [3], [1, 1, 2]]),
        "q": pa.array([[], [5], [5, 6], []]),
        "x": pa.array([1.0, 2, 3, 4]),
    }
    features = [Embedding(Category("u"), 2), Number("x")]
    features += [Embedding(Category(name, pooled=True), 2, "mean") for name in "pq"]
    encoder = fitted_encoder(columns, features, {"embedding.min_count": 1})

    def encode(rows):
        return encoder.encode({name: array.take(rows) for name, array in columns.items()}, Tally())

    order = np.array([3, 0, 2, 1, 3])
    for data in (
        spill([encode([0, 1, 2]), encode([3])], Path.cwd()),
        Encoded.of(encode([0, 1, 2, 3])),
    ):
        np.testing.assert_equal(data.take(order), encode(order))
    assert list(encode([3]).ids.weights) == pytest.approx([1 / 3] * 3)
