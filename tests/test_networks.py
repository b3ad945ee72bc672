"""Networks, against forward passes written out in NumPy."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import plain_settings
from scipy import special

from surefoot.config.settings import Config
from surefoot.envs.probe import Facts
from surefoot.policy.layers import Layers
from surefoot.policy.memory import gru
from surefoot.policy.network import Inputs, Network

FACTS = Facts(spaces.Box(-1, 1, (5,)), spaces.Box(-1, 1, (2,)))
X = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)


def build(**settings):
    network = Network.create(Config(**plain_settings() | settings), FACTS)
    return network, network.initialize(np.random.default_rng(0), -0.5)


def scrambled(weights):
    """So that no bias is 0, no scale is 1 and no two slopes are the same."""
    rng = np.random.default_rng(1)
    return {name: w + rng.normal(0, 0.3, w.shape).astype(np.float32) for name, w in weights.items()}


def run(network, weights):
    outputs = jax.jit(lambda weights: network(weights, Inputs({"numbers": X[None]}, {}), network.roles))(weights)
    return np.asarray(outputs.actor)[0], np.asarray(outputs.value)[0]


def run_layers(function):
    """The result of `function(layers)` with new, scrambled weights; and those weights."""
    style = build(activation="tanh", initialization="orthogonal")[0].style
    new = Layers({}, style, np.random.default_rng(0))
    jax.eval_shape(lambda: function(new))
    weights = scrambled(new.weights)
    return jax.jit(lambda weights: function(Layers(weights, style)))(weights), weights


def dense(weights, name, x):
    return x @ weights[f"{name}.matrix"] + weights[f"{name}.bias"]


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("tanh", np.tanh),
        ("leaky_relu", lambda x: np.maximum(x, 0.01 * x)),
        ("elu", lambda x: np.where(x > 0, x, np.expm1(x))),
        ("gelu", lambda x: x * special.ndtr(x)),
        ("silu", lambda x: x * special.expit(x)),
    ],
)
def test_activations(activation, function):
    layers = Layers({}, build(activation=activation)[0].style)
    assert_allclose(jax.jit(lambda x: layers.activate("layer", x))(X), function(X), atol=5e-4)


@pytest.mark.parametrize("layer_norm", ["none", "rms", "layer"])
def test_separate_towers_normalize_each_layer_before_their_own_activation(layer_norm):
    network, weights = build(hidden=(6, 4), layer_norm=layer_norm, activation="relu", critic_activation="tanh")
    weights = scrambled(weights)

    def tower(role, x=X):
        for name in (f"{role}.trunk.0", f"{role}.trunk.1"):
            x = dense(weights, name, x)
            if layer_norm == "rms":
                x = x / np.sqrt(np.mean(x**2, axis=1, keepdims=True))
            if layer_norm == "layer":
                x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
                x = x * weights[f"{name}.scale"] + weights[f"{name}.shift"]
            x = np.maximum(x, 0) if role == "actor" else np.tanh(x)
        return dense(weights, f"{role}.output", x)

    means, values = run(network, weights)
    assert_allclose(means, tower("actor"), atol=1e-4)
    assert_allclose(values, tower("critic")[:, 0], atol=1e-4)


def test_a_shared_cascade_splits_each_layer_and_each_prelu_has_its_own_slope():
    network, weights = build(
        shared=True, trunk="cascade", hidden=(8, 4, 2), actor_head=(3,), critic_head=(6,), activation="prelu"
    )
    assert [w.tolist() for name, w in weights.items() if name.endswith(".slope")] == [[0.25]] * 5
    weights = scrambled(weights)

    def layer(name, x):
        x = dense(weights, name, x)
        return np.maximum(x, 0) + weights[f"{name}.slope"] * np.minimum(x, 0)

    first = layer("shared.trunk.0", X)
    second = layer("shared.trunk.1", first[:, 4:])
    features = np.hstack([first[:, :4], second[:, :2], layer("shared.trunk.2", second[:, 2:])])
    means, values = run(network, weights)
    assert_allclose(means, dense(weights, "actor.output", layer("actor.head.0", features)), atol=1e-5)
    assert_allclose(values, dense(weights, "critic.output", layer("critic.head.0", features))[:, 0], atol=1e-5)


def test_a_very_tall_matrix_is_orthogonal_too():
    matrix = Layers({}, build(initialization="orthogonal")[0].style, np.random.default_rng(0)).matrix(
        "tall", 1000, 8, gain=2
    )
    assert_allclose(np.linalg.svdvals(matrix), 2, rtol=1e-5)


def test_orthogonal_matrices_have_the_gain_of_their_place():
    _, weights = build(hidden=(16, 8), initialization="orthogonal")
    gains = {f"{role}.trunk.{depth}": np.sqrt(2) for role in ("actor", "critic") for depth in (0, 1)}
    for name, gain in (gains | {"actor.output": 0.01, "critic.output": 1}).items():
        assert_allclose(np.linalg.svdvals(weights[f"{name}.matrix"]), gain, rtol=1e-5)
        assert not weights[f"{name}.bias"].any()
    assert not np.allclose(weights["actor.trunk.0.matrix"], weights["critic.trunk.0.matrix"])
    assert weights["actor.log_std"].tolist() == [-0.5, -0.5]


def test_uniform_matrices_fill_the_range_of_one_over_root_inputs():
    matrix = build(hidden=(16, 64), initialization="uniform")[1]["actor.trunk.1.matrix"]
    assert_allclose([matrix.min(), matrix.max()], [-0.25, 0.25], atol=0.005)


def test_bfloat16_rounds_the_products_and_keeps_weights_outputs_and_gradients_in_float32():
    exact, _ = build(hidden=(6, 4))
    network, weights = build(hidden=(6, 4), precision="bfloat16")
    (means, values), (_, exact_values) = run(network, weights), run(exact, weights)
    assert 1e-5 < np.abs(values - exact_values).max() < 0.02
    total = jax.grad(lambda weights: network(weights, Inputs({"numbers": X[None]}, {}), ("critic",)).value.sum())
    arrays = [means, values, *weights.values(), *jax.eval_shape(total, weights).values()]
    assert {array.dtype.name for array in arrays} == {"float32"}


def test_the_gru_follows_its_equations_and_is_cleared_when_an_episode_begins():
    """Rows 0 to 2 end an episode, row 3 holds its final observation, and row 5 is idle."""
    first, valid = np.array([0, 0, 0, 0, 1, 0, 0], bool), np.array([1, 1, 1, 0, 1, 0, 1], bool)
    start = np.float32([0.5, -0.2, 0.9])
    (outputs, before), weights = run_layers(
        lambda layers: gru(layers, "gru", X, start[None], first[:, None], valid[:, None])
    )

    def cell(state, x):
        reset, keep, new = np.split(dense(weights, "gru.input", x), 3)
        own_reset, own_keep, own_new = np.split(state @ weights["gru.state.matrix"], 3)
        keep = special.expit(keep + own_keep)
        return keep * state + (1 - keep) * np.tanh(new + special.expit(reset + own_reset) * own_new)

    expected = [start]
    for x in X[:4]:
        expected.append(cell(expected[-1], x))
    fresh = cell(np.zeros(3), X[4])
    assert_allclose(np.asarray(outputs)[:, 0], [*expected[1:], fresh, cell(fresh, X[5]), cell(fresh, X[6])], atol=1e-5)
    assert_array_equal(np.asarray(before)[0, 0], start)
    assert_allclose(np.asarray(before)[5:, 0], [fresh, fresh], atol=1e-5)
