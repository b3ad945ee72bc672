"""Optimizer steps against their definitions in NumPy, and the order of minibatches."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optax.contrib import scale_by_muon

from surefoot.learning import optimizers
from surefoot.learning.descent import minibatches

SHAPES = {"actor.trunk.0.matrix": (3, 8), "actor.trunk.0.bias": (8,), "actor.output.matrix": (8, 2)}
MATRIX, BIAS, OUTPUT = SHAPES
EPSILON = 1e-3
_rng = np.random.default_rng(0)
# They shrink, so that AMSGrad's largest second moment is not the latest.
GRADIENTS = [
    {name: (size * _rng.normal(size=shape)).astype(np.float32) for name, shape in SHAPES.items()}
    for size in (1, 3, 0.1, 0.01)
]
directions = jax.jit(optimizers.directions, static_argnums=0)


def steps(optimizer, max_norm=np.inf):
    """The shipped optimizer's direction for each of GRADIENTS in turn."""
    state = optimizers.initial_state(optimizer, GRADIENTS[0])
    for gradients in GRADIENTS:
        step, state = directions(optimizer, gradients, state, max_norm, EPSILON)
        yield step


def moving_mean(arrays, decay):
    """With weights that fall by `decay` a step and sum to 1, which is what Adam's bias correction achieves."""
    return np.average(np.array(arrays, float), axis=0, weights=decay ** np.arange(len(arrays))[::-1])


def adam(history):
    return moving_mean(history, 0.9) / (np.sqrt(moving_mean(np.square(history), 0.999)) + EPSILON)


@pytest.mark.parametrize("max_norm", [np.inf, 2.0])
def test_adam_steps_after_clipping_the_joint_norm(max_norm):
    norms = np.array([np.linalg.norm(np.concatenate([g.ravel() for g in step.values()])) for step in GRADIENTS])
    assert norms.min() < 2 < norms.max()
    for taken, step in enumerate(steps("adam", max_norm), 1):
        for name in SHAPES:
            history = [g[name] * min(1, max_norm / norm) for g, norm in zip(GRADIENTS, norms, strict=True)]
            assert_allclose(step[name], adam(history[:taken]), atol=1e-4)


def test_amsgrad_divides_by_the_largest_second_moment_so_far():
    for taken, step in enumerate(steps("amsgrad"), 1):
        for name in SHAPES:
            history = [gradients[name] for gradients in GRADIENTS[:taken]]
            largest = np.max([moving_mean(np.square(history[:n]), 0.999) for n in range(1, taken + 1)], axis=0)
            assert_allclose(step[name], moving_mean(history, 0.9) / (np.sqrt(largest) + EPSILON), atol=1e-4)


@pytest.mark.parametrize("shape", [(16, 16), (8, 64), (700, 32), (20, 30)])
@pytest.mark.parametrize("rank", [2, 16])
def test_orthogonalizing_agrees_with_optax(shape, rank):
    rng = np.random.default_rng(0)
    matrix = (rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))).astype(np.float32)
    muon = scale_by_muon(beta=0, nesterov=False)
    assert_allclose(optimizers.orthogonalize(matrix), muon.update(matrix, muon.init(matrix))[0], atol=5e-3)


def test_muon_evens_out_the_singular_values_of_hidden_momentum_and_leaves_the_rest_to_adam():
    for taken, step in enumerate(steps("muon"), 1):
        history = {name: [gradients[name] for gradients in GRADIENTS[:taken]] for name in SHAPES}
        left, singular, right = np.linalg.svd(moving_mean(history[MATRIX], 0.9), full_matrices=False)
        singular /= np.linalg.norm(singular)
        for _ in range(5):  # what a Newton–Schulz iteration does to each singular value
            singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
        assert_allclose(step[MATRIX], 0.2 * np.sqrt(8) * (left * singular) @ right, atol=1e-4)
        assert np.sqrt(np.mean(np.square(step[MATRIX]))) == pytest.approx(0.2, rel=0.3)
        for name in (BIAS, OUTPUT):
            assert_allclose(step[name], adam(history[name]), atol=1e-4)


@pytest.mark.parametrize("optimizer", ["adam", "amsgrad", "muon"])
def test_a_zero_gradient_moves_nothing(optimizer):
    zeros = jax.tree.map(np.zeros_like, GRADIENTS[0])
    step, _ = directions(optimizer, zeros, optimizers.initial_state(optimizer, zeros), 0.5, EPSILON)
    assert not any(np.any(np.asarray(array)) for array in step.values())


def test_each_epoch_uses_every_valid_sample_once_in_a_new_order():
    valid = np.arange(100) % 5 != 0
    order, count = minibatches(np.random.default_rng(0), valid, size=16, epochs=3)
    assert count == 15
    epochs = order[:count].reshape(3, 5, 16)
    for epoch in epochs:
        assert sorted(epoch.ravel()) == np.flatnonzero(valid).tolist()
    assert len({frozenset(batch) for batch in order[:count]}) == 15


def test_65_samples_in_minibatches_of_64_make_two_even_steps():
    order, count = minibatches(np.random.default_rng(0), np.ones(65, bool), size=64, epochs=1)
    assert (order >= 0).sum(axis=1).tolist() == [33, 32]
    assert count == 2
    assert sorted(order[order >= 0]) == list(range(65))


def test_the_shape_of_the_order_does_not_depend_on_which_samples_are_valid():
    results = [minibatches(np.random.default_rng(0), np.arange(65) < n, size=16, epochs=2) for n in (0, 1, 17, 65)]
    assert {order.shape for order, _ in results} == {(10, 16)}
    assert [count for _, count in results] == [0, 2, 4, 10]


def test_a_large_tall_matrix_is_orthogonalized_block_by_block():
    matrix = np.random.default_rng(0).standard_normal((1400, 200), np.float32)
    result = np.asarray(optimizers.in_blocks(matrix))
    for block in (slice(100), slice(100, None)):
        left, _, right = np.linalg.svd(matrix[:, block], full_matrices=False)
        along = left.T @ result[:, block] @ right.T
        assert np.abs(along - np.eye(100)).max() < 0.35
        np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-3)
