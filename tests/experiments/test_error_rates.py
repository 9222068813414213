"""Thousands of seeded experiments, each looked at 20 times, keep the promised 5%."""

import numpy as np
import pytest

from sqlrec_runtime.experiments.comparison import Design, compare_arms, compare_wins
from sqlrec_runtime.experiments.moments import Moments

EXPERIMENTS = 1000
LOOKS = 20


def at_each_look(variables, has_denominator):
    """The moments of the first twentieth of the units, the first two twentieths, and so on."""
    parts = np.stack(variables).astype(float).reshape(len(variables), LOOKS, -1).swapaxes(0, 1)
    units = parts.shape[2] * np.arange(1, LOOKS + 1)
    means = parts.sum(axis=2).cumsum(axis=0) / units[:, None]
    squares = (parts @ parts.swapaxes(1, 2)).cumsum(axis=0)
    products = squares - units[:, None, None] * means[:, :, None] * means[:, None, :]
    metric = parts[:, 0]
    lowest = np.minimum.accumulate(metric.min(axis=1))
    highest = np.maximum.accumulate(metric.max(axis=1))
    sizes = np.abs(metric).sum(axis=1).cumsum() / units
    return [
        Moments(
            int(units[n]), means[n], products[n], has_denominator, lowest[n], highest[n], sizes[n]
        )
        for n in range(LOOKS)
    ]


def judged(control, treatment, share, final=False):
    design = Design({"control": 1 - share, "treatment": share}, "control", final)
    arms = {"control": control, "treatment": treatment}
    units = {name: arm.units for name, arm in arms.items()}
    return compare_arms(units, {"metric": arms}, design).rows[1]


def rare_flag(random, units, lift):
    return [random.random(units) < 0.005 * lift]


def revenue(random, units, lift):
    amounts = np.zeros(units)
    buys = random.random(units) < 0.05
    amounts[buys] = lift * random.lognormal(3, 1.5, buys.sum())
    return [amounts]


def click_rate(random, units, lift):
    """Users differ in how much they see and in how gladly they click."""
    impressions = 1 + random.geometric(0.05, units)
    return [random.binomial(impressions, lift * random.uniform(0, 0.1, units)), impressions]


# Each with its true mean, and the units of a whole experiment
METRICS = {
    rare_flag: (0.005, 40_000),
    revenue: (0.05 * np.exp(3 + 1.5**2 / 2), 20_000),
    click_rate: (0.05, 4000),
}
SHARES = [0.5, pytest.param(0.1, marks=pytest.mark.long)]


def looks_at_one(metric, seed, share, lift):
    random = np.random.default_rng(seed)
    units = METRICS[metric][1]
    control = at_each_look(metric(random, round(units * (1 - share)), 1), metric is click_rate)
    treatment = at_each_look(metric(random, round(units * share), lift), metric is click_rate)
    return zip(control, treatment, strict=True)


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("metric", METRICS)
def test_no_difference_hardly_ever_gets_a_verdict(metric, share):
    wrong = sum(
        any(
            judged(*look, share).verdict != "undecided"
            for look in looks_at_one(metric, seed, share, 1)
        )
        for seed in range(EXPERIMENTS)
    )
    print(f"{metric.__name__} at {share}: {wrong} got a verdict")
    assert wrong <= 0.05 * EXPERIMENTS


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("metric", METRICS)
def test_all_intervals_of_an_experiment_hold_a_planted_difference(metric, share):
    truth = METRICS[metric][0]  # The treatment doubles the mean.
    held = found = 0
    for seed in range(EXPERIMENTS):
        rows = [judged(*look, share) for look in looks_at_one(metric, seed, share, 2)]
        held += all(row.low is None or row.low <= truth <= row.high for row in rows)
        found += rows[-1].verdict == "higher"
    print(f"{metric.__name__} at {share}: {held} held the difference, and {found} found it")
    assert held >= 0.95 * EXPERIMENTS
    if share == 0.5:
        assert found >= 0.6 * EXPERIMENTS


def test_the_intervals_of_a_single_look_fail_when_they_are_looked_at_often():
    at_any_look = at_the_last = 0
    for seed in range(300):
        rows = [judged(*look, 0.5, final=True) for look in looks_at_one(click_rate, seed, 0.5, 1)]
        at_any_look += any(row.verdict != "undecided" for row in rows)
        at_the_last += rows[-1].verdict != "undecided"
    assert at_any_look > 0.15 * 300
    assert 0.02 * 300 < at_the_last < 0.08 * 300


@pytest.mark.parametrize("metric", [rare_flag, pytest.param(revenue, marks=pytest.mark.long)])
def test_one_look_at_a_small_arm_of_a_skewed_metric_keeps_its_error_rate(metric):
    looks = (list(looks_at_one(metric, seed, 0.1, 1))[-1] for seed in range(EXPERIMENTS))
    wrong = sum(judged(*look, 0.1, final=True).verdict != "undecided" for look in looks)
    print(f"{metric.__name__}, once: {wrong} got a verdict")
    assert wrong <= 0.05 * EXPERIMENTS


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.95])
def test_earlier_values_narrow_the_interval_as_their_correlation_predicts(correlation):
    held = 0
    ratios = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        before = random.normal(size=(2, 2000))
        after = correlation * before + np.sqrt(1 - correlation**2) * random.normal(size=(2, 2000))
        after[1] += 0.1
        plain = judged(*(at_each_look([after[arm]], False)[-1] for arm in (0, 1)), 0.5)
        arms = [at_each_look([after[arm], before[arm]], False)[-1] for arm in (0, 1)]
        adjusted = judged(*arms, 0.5)
        ratios.append((adjusted.high - adjusted.low) / (plain.high - plain.low))
        final = judged(*arms, 0.5, final=True)
        held += final.low <= 0.1 <= final.high
    assert np.mean(ratios) == pytest.approx(np.sqrt(1 - correlation**2), rel=0.01)
    assert held >= 0.91 * 200


def test_even_wins_hardly_ever_get_a_verdict():
    wrong = 0
    for seed in range(EXPERIMENTS):
        tallies = (
            np.random.default_rng(seed).multinomial(300, [0.1, 0.1, 0.8], LOOKS).cumsum(axis=0)
        )
        looks = (
            compare_wins({"control": lost, "treatment": won}, lost + won + tied, False)
            for lost, won, tied in tallies.tolist()
        )
        wrong += any(look.rows[1].verdict != "undecided" for look in looks)
    assert wrong <= 0.05 * EXPERIMENTS
