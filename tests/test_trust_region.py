"""TRPO's step, against a Fisher matrix written out in full."""

import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from probes import Bench, Cue, Steering
from scipy import special

from surefoot.learning.trust_region import natural_gradient, trust_region_step

DAMPING = 0.05


@pytest.fixture(scope="module", params=[Cue, Steering])
def case(request):
    """The actor's plan, weights and numbers, and samples of which a fifth are resets."""
    with Bench(request.param, algorithm="trpo", hidden=(3,), cg_iterations=100, cg_damping=DAMPING) as bench:
        weights = {name: w for name, w in bench.state.weights.items() if name.startswith("actor.")}
        return bench.learner.plans["actor"], weights, bench.samples(bench.collect()), bench.numbers


def policy(weights, samples):
    """In float64, for the valid samples: the logits, or the means and log σ side by side."""
    x = np.asarray(samples.inputs.observation["numbers"], float)[np.asarray(samples.valid)]
    hidden = np.tanh(x @ weights["actor.trunk.0.matrix"] + weights["actor.trunk.0.bias"])
    outputs = hidden @ weights["actor.output.matrix"] + weights["actor.output.bias"]
    if "actor.log_std" not in weights:
        return outputs
    return np.hstack([outputs, np.broadcast_to(weights["actor.log_std"], outputs.shape)])


def log_probs(parameters, actions):
    if parameters.shape[1] == 2:
        return special.log_softmax(parameters, axis=1)[np.arange(len(parameters)), actions]
    mean, log_std = np.hsplit(parameters, 2)
    return np.sum(-0.5 * ((actions - mean) / np.exp(log_std)) ** 2 - log_std, axis=1)


def quadrature(parameters):
    """Actions and their probabilities for each sample, over which a sum is the expectation that we need."""
    if parameters.shape[1] == 2:
        return list(enumerate(special.softmax(parameters, axis=1).T))
    (mean, log_std), (nodes, shares) = np.hsplit(parameters, 2), special.roots_hermitenorm(3)
    points = list(zip(nodes, shares / shares.sum(), strict=True))
    return [(mean + np.exp(log_std) * [x, y], np.full(len(mean), p * q)) for x, p in points for y, q in points]


def scores(weights, samples, actions):
    """∇ log π(action) of each sample by central differences, [samples, weights], in the order of the sorted names."""
    columns = []
    for name, weight in sorted(weights.items()):
        for nudge in 1e-5 * np.eye(weight.size).reshape(-1, *weight.shape):
            ahead, behind = (log_probs(policy(weights | {name: weight + d}, samples), actions) for d in (nudge, -nudge))
            columns.append((ahead - behind) / 2e-5)
    return np.transpose(columns)


def taken(samples):
    """The actions and advantages of the valid samples."""
    valid = np.asarray(samples.valid)
    actions = np.asarray(samples.choices)[..., 0] if samples.choices.size else np.asarray(samples.continuous)
    return actions[valid], np.asarray(samples.advantage)[valid]


def explicit_solve(weights, samples):
    """The damped Fisher matrix E[∇ log π ∇ log πᵀ], and the ascent direction that it gives."""
    fisher = 0
    for actions, probability in quadrature(policy(weights, samples)):
        score = scores(weights, samples, actions)
        fisher += (score.T * probability) @ score / len(score)
    fisher += DAMPING * np.eye(len(fisher))
    actions, advantages = taken(samples)
    return fisher, np.linalg.solve(fisher, advantages @ scores(weights, samples, actions) / len(advantages))


def mean_kl(old, new):
    return sum(np.mean(p * (log_probs(old, actions) - log_probs(new, actions))) for actions, p in quadrature(old))


def test_the_natural_gradient_is_the_explicit_fisher_solve(case):
    plan, weights, samples, numbers = case
    found = jax.jit(lambda *arrays: natural_gradient(plan, *arrays)[0])(weights, samples, numbers)
    _, ascent = explicit_solve(weights, samples)
    assert np.abs(ascent).max() > 0.1
    assert_allclose(found, -ascent, atol=2e-4)


def step(case, samples=None, **changes):
    plan, weights, own_samples, numbers = case
    numbers = numbers | {name: np.float32(value) for name, value in changes.items()}
    return jax.tree.map(np.asarray, trust_region_step(plan, weights, samples or own_samples, numbers))


def test_a_small_step_has_the_length_that_the_bound_allows(case):
    _, weights, samples, _ = case
    fisher, ascent = explicit_solve(weights, samples)
    moved, _ = step(case, max_kl=1e-4)
    change = ravel_pytree(jax.tree.map(np.subtract, moved, weights))[0]
    assert_allclose(change, ascent * np.sqrt(2e-4 / (ascent @ fisher @ ascent)), atol=1e-5)


@pytest.mark.parametrize("damping", [0, DAMPING])
@pytest.mark.parametrize("max_kl", [1e-3, 0.01, 0.3, 5])
def test_accepted_steps_improve_the_surrogate_within_the_bound(case, max_kl, damping):
    _, weights, samples, _ = case
    moved, metrics = step(case, max_kl=max_kl, cg_damping=damping, cg_iterations=10)
    old, new = map(functools.partial(policy, samples=samples), (weights, moved))
    actions, advantages = taken(samples)
    assert metrics["actor_updates"] == 1
    assert 0 < mean_kl(old, new) <= max_kl * 1.001
    assert metrics["kl"] == pytest.approx(mean_kl(old, new), rel=1e-3, abs=1e-6)
    assert np.mean(np.exp(log_probs(new, actions) - log_probs(old, actions)) * advantages) > advantages.mean()


def test_with_nothing_to_gain_no_step_is_taken(case):
    _, weights, samples, _ = case
    moved, metrics = step(case, samples._replace(advantage=0 * samples.advantage))
    assert metrics["actor_updates"] == 0
    for name, weight in weights.items():
        assert_array_equal(moved[name], weight)
