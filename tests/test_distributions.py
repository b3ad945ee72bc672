"""Action distributions, against SciPy's densities and quadrature."""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from surefoot.policy.distributions import ActionHead

SQUASHED = ActionHead((True,), ())
# A plain and a squashed number, then choices of 2 and 3 options. The last choice may not take its middle option.
MIXED = ActionHead((False, True), (2, 3))
MASK = np.array([1, 1, 1, 0, 1], bool)
OLD = np.array([0.3, -0.8, 0.5, -0.5, 1.0, 9.0, 0.2], np.float32), np.array([-0.5, -0.2], np.float32)
NEW = np.array([0.1, -0.2, -1.0, 0.4, 0.0, -3.0, 0.7], np.float32), np.array([0.1, -0.6], np.float32)


def choice_probabilities(outputs):
    """Of each pair of choices that MIXED has, [2, 3]."""
    return np.outer(special.softmax(outputs[2:4]), special.softmax(np.where(MASK[2:], outputs[4:], -np.inf)))


def squashed_density(action, mean, log_std):
    """By the change of variables, at an action in (−1, 1)."""
    return stats.norm.pdf(np.arctanh(action), mean, np.exp(log_std)) / (1 - action**2)


def integral(function, low=-1, high=1):
    return integrate.quad(function, low, high)[0]


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def squashed_log_prob(mean, log_std, sample):
    """With its gradient by the mean and log σ."""
    distribution = SQUASHED.distribution(mean * np.ones(1), log_std)
    return SQUASHED.log_prob(distribution, sample * np.ones(1), np.zeros(0, int))


def test_the_squashed_density_integrates_to_one():
    actions, weights = special.roots_legendre(200)
    log_probs = [squashed_log_prob(0.4, -0.3, sample)[0] for sample in np.arctanh(actions).tolist()]
    assert weights @ np.exp(np.array(log_probs)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("sample", [0.0, 0.7, -3.0, 10.0, -20.0, 100.0])
def test_the_squashed_log_probability_and_its_gradient_hold_at_saturation(sample):
    """From 10 on, tanh is exactly ±1 in float32. The slope of tanh is 1 / cosh²."""
    mean, std = sample - 0.25, 0.5
    value, gradient = squashed_log_prob(mean, float(np.log(std)), sample)
    assert value == pytest.approx(stats.norm.logpdf(sample, mean, std) + 2 * np.log(np.cosh(sample)), rel=1e-5)
    assert_allclose(gradient, (0.25 / std**2, (0.25 / std) ** 2 - 1), rtol=1e-5)


def test_a_mixed_action_has_one_joint_log_probability():
    choices = np.array(list(itertools.product(range(2), range(3))))
    continuous = np.tile(np.float32([1.7, 0.6]), (6, 1))

    @jax.jit
    def log_prob(outputs, log_std):
        return MIXED.log_prob(MIXED.distribution(outputs, log_std, MASK), continuous, choices)

    density = stats.norm.pdf(1.7, 0.3, np.exp(-0.5)) * squashed_density(np.tanh(0.6), -0.8, -0.2)
    found = np.exp(log_prob(np.tile(OLD[0], (6, 1)), OLD[1]))
    assert_allclose(found, density * choice_probabilities(OLD[0]).ravel(), rtol=1e-5)


@jax.jit
def entropy_and_kl(old, new):
    old, new = MIXED.distribution(*old, MASK), MIXED.distribution(*new, MASK)
    return jax.numpy.stack([MIXED.entropy(new), MIXED.kl(old, new)])


def test_the_entropy_is_the_sum_of_the_parts():
    plain = stats.norm.entropy(0.1, np.exp(0.1))
    squashed = integral(lambda action: special.entr(squashed_density(action, -0.2, -0.6)))
    choices = stats.entropy(choice_probabilities(NEW[0]).ravel())
    assert entropy_and_kl(OLD, NEW)[0] == pytest.approx(plain + squashed + choices, rel=1e-5)


def test_the_kl_is_the_sum_of_the_parts():
    old, new = stats.norm(0.3, np.exp(-0.5)), stats.norm(0.1, np.exp(0.1))
    plain = integral(lambda x: special.rel_entr(old.pdf(x), new.pdf(x)), -8, 8)
    squashed = integral(lambda a: special.rel_entr(squashed_density(a, -0.8, -0.2), squashed_density(a, -0.2, -0.6)))
    choices = stats.entropy(choice_probabilities(OLD[0]).ravel(), choice_probabilities(NEW[0]).ravel())
    assert entropy_and_kl(OLD, NEW)[1] == pytest.approx(plain + squashed + choices, rel=1e-5)
    assert entropy_and_kl(OLD, OLD)[1] == 0


@jax.jit
def squashed_entropy(mean, log_std):
    return SQUASHED.entropy(SQUASHED.distribution(mean, log_std))


@pytest.mark.parametrize(("mean", "log_std"), [(0, 0), (3, -1), (-12, 0), (0.5, -8), (0, 1), (0, 2), (4, 2)])
def test_the_squashed_entropy_holds_over_the_range_of_log_std(mean, log_std):
    std = np.exp(log_std)
    log_slope = integral(lambda z: -2 * np.log(np.cosh(mean + std * z)) * stats.norm.pdf(z), -9, 9)
    found = squashed_entropy(np.float32([mean]), np.float32(log_std))
    assert found == pytest.approx(stats.norm.entropy(mean, std) + log_slope, rel=0.04 if log_std > 0 else 1e-3)


def test_gradients_are_finite_and_none_reaches_a_forbidden_option():
    jacobian = jax.jit(jax.jacobian(lambda outputs: entropy_and_kl(OLD, (outputs, NEW[1]))))
    found = np.asarray(jacobian(NEW[0]))
    nudges = 0.01 * np.eye(7, dtype=np.float32)
    ahead, behind = (np.array([entropy_and_kl(OLD, (x, NEW[1])) for x in NEW[0] + way]) for way in (nudges, -nudges))
    assert_allclose(found, (ahead - behind).T / 0.02, atol=1e-3)
    assert_array_equal(found[:, 5], 0)
    assert np.isfinite(jacobian(NEW[0] * np.float32(1000))).all()


def test_samples_follow_the_distribution():
    count = 40_000
    noise = MIXED.noise(np.random.default_rng(0), (count,), OLD[1])
    continuous, choices = MIXED.mode(OLD[0] + noise, MASK)
    frequencies = np.bincount(3 * choices[:, 0] + choices[:, 1], minlength=6).reshape(2, 3) / count
    assert_allclose(frequencies, choice_probabilities(OLD[0]), atol=0.01)
    assert not frequencies[:, 1].any()
    assert_allclose((continuous.mean(0), continuous.std(0)), (OLD[0][:2], np.exp(OLD[1])), atol=0.015)


def test_the_likeliest_action_is_allowed_and_only_its_bounded_numbers_are_squashed():
    continuous, choices = MIXED.mode(OLD[0], MASK)
    assert_allclose(MIXED.squash(continuous), [0.3, np.tanh(-0.8)], rtol=1e-6)
    assert choices.tolist() == [0, 0]
    assert MIXED.mode(OLD[0])[1].tolist() == [0, 1]
