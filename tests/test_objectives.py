"""Objectives, value losses and schedules, against values and gradients worked by hand."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot import references
from surefoot.config.relevance import ADVANTAGE_READS, OBJECTIVE_READS
from surefoot.config.settings import Config
from surefoot.learning import objectives
from surefoot.learning.advantages import ADVANTAGES
from surefoot.learning.schedules import adapt_rate, schedule

# Below, inside, at the middle of, above and far above the clip range: for a good action, then for a bad one.
RATIO = np.array([0.5, 0.9, 1, 1.5, 4] * 2)
ADVANTAGE = np.repeat([2.0, -2.0], 5)


def values_and_slopes(function, x, **others):
    """`function(x)` on NumPy arrays, and the derivative of each result by its own x."""
    return function(x, **others), jax.jit(jax.grad(lambda x: function(x, **others).sum()))(x)


@pytest.mark.parametrize(
    ("name", "settings", "values", "slopes"),
    [
        ("importance_weighted", {}, [1, 1.8, 2, 3, 8, -1, -1.8, -2, -3, -8], [2] * 5 + [-2] * 5),
        ("clipped", {"clip": 0.2}, [1, 1.8, 2, 2.4, 2.4, -1.6, -1.8, -2, -3, -8], [2, 2, 2, 0, 0, 0, -2, -2, -2, -2]),
        (
            "dual_clipped",
            {"clip": 0.2, "dual_clip": 3.0},
            [1, 1.8, 2, 2.4, 2.4, -1.6, -1.8, -2, -3, -6],
            [2, 2, 2, 0, 0, 0, -2, -2, -2, 0],
        ),
        (
            "kl_penalty",
            {"kl": np.full(10, 0.25), "kl_coefficient": 4.0},
            [0, 0.8, 1, 2, 7, -2, -2.8, -3, -4, -9],
            [2] * 5 + [-2] * 5,
        ),
    ],
)
def test_objectives_of_the_ratio(name, settings, values, slopes):
    found = values_and_slopes(objectives.OBJECTIVES[name], RATIO, advantage=ADVANTAGE, **settings)
    assert_allclose(found, (values, slopes), atol=1e-6)


def test_the_kl_penalty_pulls_on_the_kl_by_its_coefficient():
    _, slopes = values_and_slopes(lambda kl: objectives.kl_penalty(RATIO, ADVANTAGE, kl, 4.0), np.full(10, 0.25))
    assert_allclose(slopes, -4)


def test_the_policy_gradient_weights_the_log_probability_by_the_advantage():
    found = values_and_slopes(objectives.OBJECTIVES["policy_gradient"], np.full(10, -0.5), advantage=ADVANTAGE)
    assert_allclose(found, ([-1] * 5 + [1] * 5, [2] * 5 + [-2] * 5))


@pytest.mark.parametrize(
    ("name", "settings", "values", "slopes"),
    [
        ("squared", {}, [9, 0.5625, 0, 0.0625, 4], [-6, -1.5, 0, 0.5, 4]),
        ("huber", {}, [2.5, 0.28125, 0, 0.03125, 1.5], [-1, -0.75, 0, 0.25, 1]),
        # The value is held within ±0.5, which is at least 0.5 from the target.
        ("clipped", {"old_value": np.zeros(5), "value_clip": 0.5}, [9, 0.5625, 0.25, 0.25, 4], [-6, -1.5, 0, 0, 4]),
    ],
)
def test_value_losses(name, settings, values, slopes):
    value = np.array([-2, 0.25, 1, 1.25, 3])
    found = values_and_slopes(objectives.VALUE_LOSSES[name], value, target=np.ones(5), **settings)
    assert_allclose(found, (values, slopes), atol=1e-6)


@pytest.mark.parametrize(("kl", "expected"), [(0.016, 4), (0.014, 2), (0.007, 2), (0.006, 1)])
def test_the_kl_coefficient_doubles_or_halves_outside_a_band(kl, expected):
    assert objectives.adapt_kl_coefficient(2.0, kl, penalty_kl=0.01) == expected


def test_the_kl_coefficient_neither_vanishes_nor_overflows():
    assert objectives.adapt_kl_coefficient(1e-4, 0.0, 0.01) == 1e-4
    assert objectives.adapt_kl_coefficient(1e4, 1.0, 0.01) == 1e4


@pytest.mark.parametrize(
    ("kind", "shares"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("linear", [1, 0.7, 0.55, 0.1, 0.1]),
        ("cosine", [1, 0.775, 0.55, 0.1, 0.1]),  # cos 60° = ½
    ],
)
def test_schedules_fall_to_their_end_and_stay_there(kind, shares):
    assert_allclose([schedule(kind, progress, end=0.1) for progress in (0, 1 / 3, 0.5, 1, 2.5)], shares)


def test_the_adaptive_rate_falls_recovers_and_stays_within_its_bounds():
    factors = [1.0]
    for kl in (0.005, 0.02, 0.02, 0.005, 0.005, 0.005):
        factors.append(adapt_rate(factors[-1], kl, adaptive_kl=0.01))
    assert_allclose(factors, [1, 1, 0.9, 0.81, 0.9, 1, 1])
    assert adapt_rate(0.01, 1.0, adaptive_kl=0.01) == 0.01


@pytest.mark.parametrize(
    ("reads", "functions"), [(OBJECTIVE_READS, objectives.OBJECTIVES), (ADVANTAGE_READS, ADVANTAGES)]
)
def test_the_tables_of_what_is_read_agree_with_the_signatures(reads, functions):
    settings = set(Config.model_fields) - {"advantage"}  # to an objective, that name is the samples' advantages
    assert reads == {name: references.parameter_names(function) & settings for name, function in functions.items()}
