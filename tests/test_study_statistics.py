"""The numbers in a comparison's table, against figures worked by hand."""

import numpy as np
import pytest

from surefoot.studies.curves import by_stretch, training_seconds
from surefoot.studies.statistics import estimate, interquartile_mean, largest_drop, median_arrival


def test_the_interquartile_mean_leaves_out_both_tails():
    assert interquartile_mean([1000, 3, 1, 2, -1000]) == 2
    assert interquartile_mean([8, 1, 2, 3, 4, 5, 9, 70]) == 5
    assert interquartile_mean([1, 2, 6]) == 3


def test_the_interval_of_many_normal_values_has_the_known_width():
    middle, low, high = estimate(np.random.default_rng(1).normal(10, 1, 400))
    assert low < middle < high
    # The quarter-trimmed mean of n normal values has a variance of 1.195 / n.
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(1.195 / 400), rel=0.15)


def test_the_largest_drop_is_from_an_earlier_peak():
    assert largest_drop([0, 5, 3, 4, 1, 9, 7]) == 4
    assert largest_drop([1, 2, 3]) == 0


def test_seeds_that_never_arrive_count_against_the_median():
    assert median_arrival([30, None, 10, 20, None]) == 30
    assert median_arrival([10, None, None]) is None
    assert median_arrival([]) is None


def test_compiling_and_evaluating_are_not_seconds_of_training():
    spent = [9, 1, 1, 1, 7, 1, 3]
    rows = [{"collect_seconds": s / 2, "update_seconds": s / 2, "eval_seconds": 50} for s in spent]
    assert training_seconds(rows, resumed=[4]).tolist() == [1, 2, 3, 4, 5, 6, 9]


def test_one_bad_episode_is_averaged_with_its_neighbors():
    steps, returns, episodes = np.array([[100, 200, 300, 400], [50, 0, 100, 40], [10, 1, 9, 2]], float)
    at, means = by_stretch(steps, returns, episodes, least=10)
    assert means == pytest.approx([50, 980 / 12])
    assert at == pytest.approx([100, 3700 / 12])
