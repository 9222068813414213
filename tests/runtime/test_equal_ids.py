"""Ids that differ as written stay different, and an unknown id finds at most one known id."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parts import dataset_of, fitted_encoder
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.data.ids import written_ids
from sqlrec_runtime.data.row_keys import id_keys
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.few_rows import FewRowsEncoder
from sqlrec_runtime.features.kinds.vocabulary import RARE
from sqlrec_runtime.spec.columns import Category, Crossed, Embedding, Hashed

AWKWARD = [
    *["10.1", "10.10", "10.100", "10", "10.0", "010", "1e1"],
    *["Yes", "yes", "True", "1", "1.0", "no", "0", "-0.0"],
    *["2026-03-01", "01.03.2026", "2026/03/01", "2026-03-01T00:00:00Z", "2026-03-01 00:00"],
    *["12345678901234567890", "12345678901234567891"],
]
BUCKETS = 10**9
CATEGORIES = {
    "vocabulary": Category("id"),
    "hashed": Hashed("id", BUCKETS),
    "crossed": Crossed((Category("id"), Hashed("id", BUCKETS)), BUCKETS),
}
# The known ids, a value, and the known id that it finds
SECOND_TRIES = [
    (["10.10", "7"], 10.1, "10.10"),
    (["10.1", "7"], "10.10", "10.1"),
    (["10.1", "10.10"], 10.1, "10.1"),
    (["10.10", "10.100"], 10.1, None),
    (["10.1", "10.10"], "10.100", None),
    (["10.100", "7"], 10100, None),
    (["3.0", "4.0"], 3, "3.0"),
    (["003", "4"], 3, None),
    (["Yes", "No", "maybe", "never"], True, "Yes"),
    (["Yes", "True", "No"], True, None),
    (["Yes", "True", "No"], False, "No"),
    (["Yes", "1"], "TRUE", None),
    (["y", "n"], True, "y"),
    (["y", "Y", "n"], True, None),
    (["14.03.2026", "tbd"], date(2026, 3, 14), "14.03.2026"),
    (["14.03.2026", "14 Mar 2026"], date(2026, 3, 14), None),
    (["01/02/2026", "02/01/2026"], date(2026, 2, 1), None),
    (["01/02/2026", "02/01/2026", "13/02/2026"], date(2026, 2, 1), "01/02/2026"),
    (["01.03.2026 sale", "2026-03-01 sale"], "2026/03/01 sale", None),
]


def trained(ids, category=CATEGORIES["vocabulary"]):
    return fitted_encoder({"id": ids}, [Embedding(category, 4)])


def train_more(encoder, ids):
    statistics.fit(encoder, [(dataset_of({"id": ids}), np.arange(len(ids)))])


def indexes(encoder, ids):
    """Both encoders must agree, on the whole column and on each value alone."""
    whole = encoder.encode({"id": pa.array(ids)}, Tally()).ids.single[:, 0].tolist()
    few_rows = FewRowsEncoder(encoder)
    assert [few_rows.encode([[value]], Tally()).ids.single[0, 0] for value in ids] == whole
    return whole


@settings(max_examples=200, derandomize=True)
@given(st.text("ab1. \t\n\xa0\u2009\u202f\u3000\x85\u200b\ufeffé", max_size=8))
def test_spaces_are_tidied_as_python_splits_words(text):
    words = text.replace("\u200b", "").replace("\ufeff", "").split()
    assert written_ids(pa.array([text])).to_pylist() == [" ".join(words)]


@pytest.mark.parametrize("kind", CATEGORIES)
def test_ids_that_differ_as_written_have_different_indexes(kind):
    encoder = trained(AWKWARD * 2, CATEGORIES[kind])
    assert len(set(indexes(encoder, AWKWARD))) == len(AWKWARD)
    assert indexes(encoder, ["TRUE"])[0] not in indexes(encoder, AWKWARD)


@pytest.mark.parametrize("kind", CATEGORIES)
def test_ids_that_differ_in_spaces_have_one_index(kind):
    spellings = ["red hat", "red\xa0hat", "red hat ", "\tred  hat", "\ufeffred hat"]
    encoder = trained([*spellings[1:3], "redhat", "redhat"], CATEGORIES[kind])
    (index,) = set(indexes(encoder, spellings))
    assert index not in indexes(encoder, ["redhat", "new"])


@pytest.mark.parametrize("kind", CATEGORIES)
def test_a_typed_value_finds_the_only_text_that_spells_it(kind):
    encoder = trained(["yes", "3.0", "14.03.2026", "other"] * 2, CATEGORIES[kind])
    for text, value in (("yes", True), ("3.0", 3), ("14.03.2026", date(2026, 3, 14))):
        assert indexes(encoder, [value]) == indexes(encoder, [text])


@pytest.mark.parametrize(("known", "value", "expected"), SECOND_TRIES)
def test_the_second_try_of_a_vocabulary(known, value, expected):
    encoder = trained(known * 2)
    assert indexes(encoder, [value]) == (indexes(encoder, [expected]) if expected else [RARE])


@pytest.mark.parametrize(("known", "value", "expected"), SECOND_TRIES)
def test_the_second_try_of_users_and_items(known, value, expected):
    table, _ = IdTable.of(pa.table({"id": known}), ["id"])
    (number,) = table.numbers(pa.table({"id": [value]}))
    assert [*table.table["id"].to_pylist(), None][number] == expected


def test_a_rare_id_does_not_take_the_row_of_its_lookalike():
    encoder = trained(["10.1", "10.1", "10.10"])
    assert indexes(encoder, ["10.1", "10.10"]) == [RARE + 1, RARE]
    train_more(encoder, ["10.10"])
    assert indexes(encoder, ["10.1", "10.10"]) == [RARE + 1, RARE + 2]


@pytest.mark.parametrize("kind", CATEGORIES)
def test_later_training_keeps_a_new_lookalike_apart(kind):
    encoder = trained(["10", "a"] * 2, CATEGORIES[kind])
    before = indexes(encoder, ["10", "a"])
    train_more(encoder, ["10", "10.0"] * 2)
    train_more(encoder, ["10.0", "a"] * 2)
    assert indexes(encoder, ["10", "a"]) == before
    assert indexes(encoder, ["10.0"])[0] not in [*before, RARE]


@pytest.mark.parametrize(
    ("first", "later"),
    [(["yes", "no"], [True, False]), ([3, 4], ["3.0", "4.0"]), (["1.50", "2.25"], [1.5, 2.25])],
)
def test_later_training_follows_a_source_that_changes_its_spelling(first, later):
    encoder = trained(first * 2)
    before = indexes(encoder, first)
    train_more(encoder, later * 2)
    assert indexes(encoder, later) == before
    assert encoder.fields[0].indexer.admitted.counts.tolist() == [4, 4]


def test_a_history_of_text_shares_the_rows_of_a_typed_column():
    history = Category("history", pooled=True, delimiter=",")
    encoder = fitted_encoder(
        {"id": [3.0, 4.0], "history": ["4.0", "3.0"]},
        [Embedding(Category("id"), 4), Embedding(history, 4, length=2, share="id")],
    )
    assert encoder.fields[0].indexer.admitted.counts.tolist() == [2, 2]


@pytest.mark.parametrize("step", [1, -1])
def test_an_item_comes_back_with_its_commonest_spaces(step):
    names = ["red hat ", "red\xa0hat", "red\xa0hat", "red hat", None, *AWKWARD]
    table, numbers = IdTable.of(pa.table({"id": names[::step]}), ["id"])
    assert table.table["id"].to_pylist() == sorted(["red\xa0hat", *AWKWARD])
    assert len(set(numbers[::step][:4])) == 1


def test_the_targets_of_two_towers_follow_the_same_rule():
    dataset = dataset_of({"id": ["red hat", " red\xa0hat", *AWKWARD]})
    keys = id_keys(dataset, ["id"], tidy_spaces=True)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 1 + len(AWKWARD)


@pytest.mark.parametrize("tidy_spaces", [True, False])
@pytest.mark.parametrize(
    "ids",
    [[f"shop{a:04}-sku{b:04}" for a in range(100) for b in range(100)], [-1, 0, 1]],
    ids=["in two parts", "around zero"],
)
def test_two_towers_tell_apart_the_ids_that_duckdbs_hash_confuses(ids, tidy_spaces):
    assert len(set(id_keys(dataset_of({"id": ids}), ["id"], tidy_spaces))) == len(ids)
