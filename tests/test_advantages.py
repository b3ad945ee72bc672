"""Advantages and statistics, against numbers worked by hand or by their definitions as plain sums."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.learning import advantages
from surefoot.policy.statistics import Moments

# One program each is quicker to compile than their operations one by one.
gae, reward_to_go, episode_return = map(jax.jit, (advantages.gae, advantages.reward_to_go, advantages.episode_return))
standardize = jax.jit(advantages.standardize, static_argnames="axis")

# Two steps that terminate, a reset, two steps that are truncated, a reset, and a step of an unfinished episode.
ROWS = {
    "rewards": np.array([1.0, 2, 0, 3, 4, 0, 5]),
    "values": np.array([1.0, 2, 100, 3, 4, 6, 2, 8]),
    "terminated": np.array([0, 1, 0, 0, 0, 0, 0], bool),
    "truncated": np.array([0, 0, 0, 0, 1, 0, 0], bool),
    "valid": np.array([1, 1, 0, 1, 1, 0, 1], bool),
    "gamma": 0.5,
}
NO_CRITIC = ROWS | {"values": np.zeros(8)}
ESTIMATES = [lambda **rows: gae(**rows, gae_lambda=0.5), reward_to_go, episode_return]


def test_gae_by_hand():
    # δ = 1 + 1 − 1, 2 − 2, ·, 3 + 2 − 3, 4 + 3 − 4, ·, 5 + 4 − 2; and γλ = ¼.
    assert_allclose(gae(**ROWS, gae_lambda=0.0), [1, 0, 0, 2, 3, 0, 7])
    assert_allclose(gae(**ROWS, gae_lambda=0.5), [1, 0, 0, 2.75, 3, 0, 7])


def test_reward_to_go_by_hand():
    assert_allclose(reward_to_go(**NO_CRITIC), [2, 2, 0, 5, 4, 0, 5])
    assert_allclose(reward_to_go(**ROWS), [2 - 1, 2 - 2, 0, 6.5 - 3, 7 - 4, 0, 9 - 2])


def test_episode_return_by_hand():
    assert_allclose(episode_return(**NO_CRITIC), [2, 2, 0, 5, 5, 0, 5])
    assert_allclose(episode_return(**ROWS), [2 - 1, 2 - 2, 0, 6.5 - 3, 6.5 - 4, 0, 9 - 2])


def test_a_termination_on_the_last_allowed_step_bootstraps_from_nothing():
    both = ROWS | {"truncated": ROWS["truncated"] | ROWS["terminated"]}
    assert_allclose(gae(**both, gae_lambda=0.5), [1, 0, 0, 2.75, 3, 0, 7])


def test_lists_whole_numbers_and_a_single_flag_are_accepted():
    assert_allclose(advantages.gae([1, 1, 1], [0, 0, 0, 8], [0, 0, 0], [0, 0, 0], 0.5, 1), [2.75, 3.5, 5])
    assert_allclose(advantages.gae([1, 1, 1], [0, 0, 0, 8], False, False, 0.5, 1), [2.75, 3.5, 5])
    assert_allclose(episode_return([1, 1, 1], [0, 0, 0, 8], False, False, 0.5), [2.75] * 3)


@pytest.mark.parametrize("estimate", ESTIMATES)
def test_an_episode_does_not_depend_on_its_neighbors_or_on_reset_rows(estimate):
    changed = ROWS | {
        "rewards": np.array([-50, 70, np.nan, 3, 4, np.nan, 1e6]),
        "values": np.array([9, -9, np.nan, 3, 4, 6, -1e6, 1e6]),
    }
    assert_array_equal(np.asarray(estimate(**changed))[2:6], np.asarray(estimate(**ROWS))[2:6])


def test_idle_rows_inside_an_episode_are_skipped():
    """A copy that does not step keeps its observation, and so its value. Here three steps are spread over 7 rows."""
    never = np.zeros(7, bool)
    rows = {
        "rewards": np.array([0.0, 1, 0, 0, 2, 4, 0]),
        "values": np.array([1.0, 1, 2, 2, 2, 4, 6, 6]),
        "valid": np.array([0, 1, 0, 0, 1, 1, 0], bool),
    } | {"terminated": never, "truncated": never, "gamma": 0.5}
    assert_allclose(gae(**rows, gae_lambda=0.5), [0, 1 + 2.75 / 4, 0, 0, 2 + 3 / 4, 3, 0])  # δ = 1, 2, 3
    assert_allclose(episode_return(**rows), [0, 3.75 - 1, 0, 0, 3.75 - 2, 3.75 - 4, 0])


def test_gae_is_the_weighted_mean_of_n_step_returns():
    rng, gamma, decay = np.random.default_rng(0), 0.9, 0.7
    rewards, values = rng.normal(size=(30, 4)), rng.normal(size=(31, 4))
    terminated, truncated, valid = np.zeros((30, 4), bool), np.zeros((30, 4), bool), np.zeros((30, 4), bool)
    expected = np.zeros((30, 4))
    for copy in range(4):
        start = 0
        while start < 30:
            end = min(start + rng.integers(1, 9), 30)
            valid[start:end, copy] = True
            (terminated if rng.random() < 0.5 else truncated)[end - 1, copy] = True
            after = np.append(values[:end, copy], 0 if terminated[end - 1, copy] else values[end, copy])
            for t in range(start, end):
                n = np.arange(1, end - t + 1)
                returns = np.cumsum(gamma ** (n - 1) * rewards[t:end, copy]) + gamma**n * after[t + n]
                shares = decay ** (n - 1) * np.where(n == n[-1], 1, 1 - decay)
                expected[t, copy] = shares @ returns - values[t, copy]
            start = end + 1
    assert_allclose(gae(rewards, values, terminated, truncated, gamma, decay, valid), expected, atol=1e-5)


def test_standardization_over_the_batch_and_at_each_time_step():
    values = np.array([[1.0, 3, 999], [5, 5, 5], [2, -999, np.nan]])
    valid = np.array([[1, 1, 0], [1, 1, 1], [1, 0, 0]], bool)
    assert_allclose(standardize(values, valid), np.where(valid, values - 3.5, 0) / np.sqrt(15.5 / 6), rtol=1e-6)
    assert_allclose(standardize(values, valid, axis=1), [[-1, 1, 0], [0, 0, 0], [0, 0, 0]])
    assert_allclose(standardize(values * 1e-9, valid, axis=1)[0], [-1, 1, 0], rtol=1e-6)
    assert_array_equal(standardize(values, np.zeros_like(valid)), 0)


@pytest.mark.parametrize("constant", [0.0, 0.1, -7.3, 1e-4, 123456.7])
def test_equal_advantages_become_zero_and_not_amplified_rounding(constant):
    assert not np.any(standardize(np.full((1000, 64), constant), np.ones((1000, 64), bool)))


def test_merged_moments_are_those_of_all_the_valid_samples():
    rng = np.random.default_rng(0)
    values, valid = 1e6 + rng.normal(size=(50, 3)), rng.random((50, 3)) < 0.7
    moments = Moments.empty((3,))
    for part in (slice(0, 0), slice(0, 1), slice(1, 20), slice(20, 20), slice(20, 50)):
        moments = moments.merge(Moments.of(values[part], valid[part], axis=0))
    assert_array_equal(moments.samples, valid.sum(axis=0))
    assert_allclose(moments.mean, values.mean(axis=0, where=valid), rtol=1e-14)
    assert_allclose(moments.deviation, values.std(axis=0, where=valid), rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_has_no_deviation_however_many_samples_are_summed(dtype):
    constants = np.array([0.1, -7.3, 123456.7], dtype)
    moments = Moments.of(np.tile(constants, (20_000, 1)), np.ones((20_000, 3), bool), axis=0)
    assert_array_equal(moments.merge(moments).deviation, 0)
    assert_allclose(moments.mean, constants, rtol=4 * np.finfo(dtype).eps)
