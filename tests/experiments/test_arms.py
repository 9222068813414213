"""Who gets which arm, and which side gets which place."""

from collections import Counter

import duckdb
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sqlrec_runtime.experiments.assignment import arm_of
from sqlrec_runtime.experiments.interleaving import Candidate, team_draft

USERS = [str(user) for user in range(20_000)]


def test_the_docs_formula_gives_the_same_arms():
    query = """SELECT if(('0x' || sha256('spring:' || n)[:13])::BIGINT / 16 ** 13 < 0.2,
        'treatment', 'control') FROM range(500) t(n)"""
    assert [arm for (arm,) in duckdb.sql(query).fetchall()] == [
        arm_of("spring", user, 0.2) for user in USERS[:500]
    ]


def test_experiments_have_their_shares_and_are_independent():
    first = [arm_of("a1", user, 0.2) for user in USERS]
    second = [arm_of("a11", user, 0.5) for user in USERS]
    assert stats.binomtest(first.count("treatment"), len(USERS), 0.2).pvalue > 0.01
    assert stats.binomtest(second.count("treatment"), len(USERS), 0.5).pvalue > 0.01
    assert stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue > 0.01


def drafted(control, treatment, k, salt, max_per=None):
    """Items are letters, and those of one case share a value."""
    lists = {
        side: [Candidate(item, frozenset([item.isupper()])) for item in items]
        for side, items in (("control", control), ("treatment", treatment))
    }
    picks = team_draft(lists, k, str(salt), max_per)
    return "".join(lists[pick.side][pick.place].item for pick in picks), picks


def test_a_draft_by_hand():
    merged = Counter(drafted("abcd", "bead", 4, salt)[0] for salt in range(400))
    assert set(merged) == {"abce", "abec", "bace", "baec"}
    assert min(merged.values()) > 75
    assert [pick.chance for pick in drafted("abcd", "aecd", 4, 0)[1]][:2] == [1, 1]
    assert [pick.chance for pick in drafted("abcd", "bead", 4, 0)[1]] == [0.5, 1, 0.5, 1]


LISTS = st.lists(st.sampled_from("abcdeABCDE"), unique=True)


@given(LISTS, LISTS, st.integers(1, 12), st.none() | st.integers(1, 4), st.integers())
def test_a_list_is_full_and_even_and_obeys_max_per(control, treatment, k, max_per, salt):
    items, picks = drafted(control, treatment, k, salt, max_per)
    offered = Counter(item.isupper() for item in {*control, *treatment})
    assert (
        len(set(items)) == len(items) == min(k, sum(min(n, max_per or n) for n in offered.values()))
    )
    assert max(Counter(map(str.isupper, items)).values(), default=0) <= (max_per or k)
    lead = 0
    for pick in picks:
        lead += (1 if pick.side == "control" else -1) if pick.is_credited else 0
        assert abs(lead) <= 1
    assert lead == 0 or len(items) == k
    for side in ("control", "treatment"):
        places = [pick.place for pick in picks if pick.side == side]
        assert places == sorted(places)


def test_no_place_favours_a_side_even_if_one_list_is_short():
    for control, treatment in (("abcde", "bca"), ("ab", "a"), ("abcde", "edcba")):
        leads = np.zeros(5)
        for salt in range(2000):
            for place, pick in enumerate(drafted(control, treatment, 5, salt)[1]):
                leads[place] += pick.is_credited * (1 if pick.side == "control" else -1)
        assert np.abs(leads).max() < 3.5 * np.sqrt(2000)
