"""A list or a map gives the same ids however it is spelled, and whatever the other rows hold."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlrec_runtime.data.frames import array_of, arrays_of, to_arrow
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import moments, read_matrix
from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.cross_size import crosses_of_lists, most_crossed_ids
from sqlrec_runtime.spec.columns import Category, Crossed, Embedding, Ids, Number

LISTS = Ids("c", pooled=True)
MAPS = Ids("c", pooled=True, pairs=":")
TEXTS = Ids("c", pooled=True, delimiter="|", quotes=True)

awkward_ids = st.text("ab ,:='\"\\[]{}|é\n\xa0😀", max_size=5) | st.sampled_from(["null", "NULL"])


def rows_of(cells, ids, is_known=None):
    """Each row's ids as text, with their weights if the column has any."""
    items, lengths, weights = weighted_items(array_of("c", cells), ids, is_known)
    items = spelled_ids(items).to_pylist()
    if ids.pairs:
        items = list(zip(items, np.ones(len(items)) if weights is None else weights, strict=True))
    return [
        items[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)
    ]


@pytest.mark.parametrize("ids", [LISTS, TEXTS])
@given(items=st.lists(awkward_ids | st.none(), max_size=4))
def test_a_list_as_json_and_python_write_it(ids, items):
    texts = [json.dumps(items), json.dumps(items, ensure_ascii=False, indent=1), repr(items)]
    assert rows_of([*texts, items], ids) == [items] * 4


def test_a_list_as_duckdb_writes_it():
    lists = [["a, b", "it's", 'say "x"'], ["new york"], ["[x]", "a\\b", "", None, "NULL"], []]
    texts = [duckdb.execute("SELECT ?::TEXT[]::TEXT", [each]).fetchall()[0][0] for each in lists]
    assert rows_of(texts, LISTS) == lists


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("3,27", ["3", "27"]),
        ("news, t3", ["news", "t3"]),
        ("3 27", ["3", "27"]),
        ("new york", ["new york"]),
        ("2026-03-01 10:00:00", ["2026-03-01 10:00:00"]),
        ("", []),
        ('{news,"a, b",NULL,genre:1}', ["news", "a, b", None, "genre:1"]),
        (str(np.array(["a b", "c,d"])), ["a b", "c,d"]),
        (str(np.array([3, 27, 100])), ["3", "27", "100"]),
    ],
)
def test_text_for_a_column_that_was_trained_as_a_list(text, items):
    assert rows_of([text], LISTS) == rows_of([text.encode()], LISTS) == [items]
    assert rows_of(["[x]", text, [1], 2, None], LISTS) == [["x"], items, ["1"], ["2"], [None]]


def test_text_that_is_a_known_id_stays_whole():
    def is_known(texts):
        return np.isin(texts.to_pylist(), ["Washington, DC", "[REC]", ""])

    found = rows_of(["Washington, DC", "[REC]", "a, b", "", None], LISTS, is_known)
    assert found == [["Washington, DC"], ["[REC]"], ["a", "b"], [], [None]]


def test_a_model_of_an_older_format_splits_text_as_it_learned_it():
    older = Ids("c", pooled=True, delimiter=",")
    assert rows_of(['["a, b"]', "[x y]", ["a, b"]], older) == [["a", "b"], ["x", "y"], ["a, b"]]


@pytest.mark.parametrize(
    "cell",
    [
        {"news": 2.0, "a:b": 1},
        {"news": 2, "a:b": None},
        [("news", 2), ("a:b", 1.0)],
        ["news:2", "a:b:1"],
        [b"news:2", b"a:b:1"],
        "news:2, a:b:1",
        "news:2 a:b:1",
        '["news:2", "a:b:1"]',
        '{"news": 2.0, "a:b": null}',
        "{news=2.0, 'a:b'=1.0}",
        "{news:2,a:b:1}",
    ],
)
def test_spellings_of_a_map(cell):
    expected = [("news", 2), ("a:b", 1)]
    assert rows_of([cell], MAPS) == [expected]
    others = [{}, [], {"k": 3}, "k", 7, None]
    assert rows_of([cell, *others], MAPS) == [
        expected, [], [], [("k", 3)], [("k", 1)], [("7", 1)], [(None, 1)],
    ]  # fmt: skip


def test_maps_as_json_files_and_polars_hold_them():
    expected = [[("a", 2), ("b", 1)], [(None, 1)], [("b", 3)], []]
    maps = [{"x": 9}, {"a": 2, "b": 1}, None, {"b": 3}, {}]
    entries = [each and [{"key": k, "value": v} for k, v in each.items()] for each in maps[:-1]]
    assert rows_of(pa.array(maps)[1:], MAPS) == expected
    assert rows_of(pa.array([*entries, []])[1:], MAPS) == expected


def test_a_slice_of_rows_of_several_shapes():
    column = array_of("c", [["x"], "a,b", [1], None, 2])
    assert rows_of(column[1:4], LISTS) == [["a", "b"], ["1"], [None]]


def test_vectors_in_several_spellings():
    cells = [[1, 2.5], "1, 2.5", "[1.  2.5]", ["1", 2.5], [True, Decimal("2.5")], None, [], ""]
    expected = [[1, 2.5]] * 5 + [[np.nan] * 2] * 3
    np.testing.assert_array_equal(read_matrix(Number("c", 2), array_of("c", cells)), expected)


def test_a_moment_that_is_read_as_a_number_may_be_text():
    cells = [datetime(1970, 1, 2), "1970-01-02", "1970-01-02T01:00:00+01:00", 86_400]
    assert read_matrix(Number("c"), array_of("c", cells)).tolist() == [[86_400]] * 4


def test_a_date_does_not_cut_the_times_beside_it():
    late = datetime(2026, 3, 1, 23, 30, tzinfo=timezone(timedelta(hours=-2)))
    cells = [date(2026, 3, 1), datetime(2026, 3, 1, 9), late, pd.NaT]
    expected = [datetime(2026, 3, 1), cells[1], late.astimezone(UTC).replace(tzinfo=None), None]
    assert moments(array_of("c", cells)).to_pylist() == expected
    assert moments(array_of("c", [*cells, "10:30"])).to_pylist()[:4] == expected


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**63, -1], [str(2**63), "-1"]),
        ([Decimal(2**70 + 1), 0.5], [str(2**70 + 1), "0.5"]),
        ([UUID(int=1), "x", b"y"], [str(UUID(int=1)), "x", "y"]),
        (["\ud83d", "x"], ["\ufffd", "x"]),
    ],
)
def test_an_id_keeps_its_text_beside_ids_of_other_types(cells, texts):
    assert spelled_ids(array_of("c", cells)).to_pylist() == texts
    assert rows_of([[cell] for cell in cells], LISTS) == [[text] for text in texts]


def test_rows_with_keys_of_their_own_take_no_more_room_than_they_have():
    rows = [{"c": {f"key{n}": 1.0}, f"other{n}": n} for n in range(3000)]
    (column,) = arrays_of(rows, ["c"])
    assert column.nbytes < 50 * len(rows)


@pytest.mark.parametrize(
    "cell",
    [["a", "b", "c"], {"a": 1, "b": 1, "c": 1}, "a|b|c", b"a|b|c", "[a,b,c]", "['a' 'b' 'c']"],
)
def test_crossed_ids_are_counted_before_any_is_read(cell):
    tags = Category("c", pooled=True, delimiter="|", quotes=True)
    cross = Crossed((tags, Category("d", pooled=True), Category("e")), 9)
    features = [Embedding(tags, 2), Embedding(cross, 2), Embedding(Category("e"), 2)]
    crosses = crosses_of_lists(features)
    assert most_crossed_ids(crosses, {"c": cell, "d": [1, 2], "e": "a, b"}) == 3 * 2
    assert most_crossed_ids(crosses, {"c": cell}) == 3


def test_a_frame_for_sql_keeps_dicts_as_structs_and_refuses_several_shapes():
    assert pa.types.is_struct(to_arrow({"c": [{"a": 1, "b": "x"}]})["c"].type)
    with pytest.raises(Error, match="c mixes types"):
        to_arrow({"c": [[1], "1"]})


@settings(max_examples=50)
@given(st.lists(st.lists(awkward_ids | st.none(), max_size=3), min_size=1, max_size=8))
def test_an_export_splits_text_into_the_same_ids(lists):
    from sqlrec_runtime.families.network.saved_model.signature import Input
    from sqlrec_runtime.families.network.saved_model.values import items_of

    texts = [spell(each) for each in lists for spell in (json.dumps, repr)]
    column = Input("c", "string")
    items = items_of(column, column.tensor(pa.array(texts)), TEXTS)
    found = [[] for _ in texts]
    for row, item, is_null in zip(
        items.rows.numpy(), items.values.numpy(), items.is_null.numpy(), strict=True
    ):
        found[row].append(None if is_null else item.decode())
    assert found[::2] == found[1::2] == lists
