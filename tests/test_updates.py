"""The update as a whole: its samples, its loss, and the rules that brake it."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import tiny_run
from numpy.testing import assert_allclose, assert_array_equal
from probes import Bench, Cue, Steady, Steering
from scipy import special, stats

from surefoot.errors import DivergedError
from surefoot.learning import descent
from surefoot.learning.samples import sequences, with_replay
from surefoot.policy.distributions import ActionHead

loss = jax.jit(descent.loss, static_argnums=0)


def forward(weights, role, x):
    hidden = np.tanh(x @ weights[f"{role}.trunk.0.matrix"] + weights[f"{role}.trunk.0.bias"])
    return hidden @ weights[f"{role}.output.matrix"] + weights[f"{role}.output.bias"]


def largest_change(bench, prefix):
    """The most that one iteration moves any weight whose name starts with `prefix`."""
    before = bench.state.weights
    bench.learn()
    return max(np.abs(w - before[name]).max() for name, w in bench.state.weights.items() if name.startswith(prefix))


@pytest.mark.parametrize("terminates", [False, True])
def test_targets_bootstrap_from_the_final_observation_and_are_not_standardized(terminates):
    with Bench(lambda: Steady(terminates=terminates, clock=True), gamma=0.9, gae_lambda=1.0) as bench:
        samples = bench.samples(bench.collect())
        final = 0 if terminates else forward(bench.state.weights, "critic", np.array([5.0, 1.0]))[0]
    left = np.arange(5, 0, -1)
    assert_allclose(np.reshape(samples.target, (16, 4))[6:11, 0], 10 * (1 - 0.9**left) + 0.9**left * final, rtol=1e-5)
    advantages = np.asarray(samples.advantage)[np.asarray(samples.valid)]
    assert_allclose([advantages.mean(), advantages.std()], [0, 1], atol=1e-5)


def test_the_joint_loss_is_the_sum_of_its_terms_over_the_valid_samples():
    settings = {"update": "joint", "standardize": "minibatch", "clip": 0.1, "entropy": 0.3, "value_weight": 0.7}
    with Bench(Cue, **settings) as bench:
        samples, old = bench.samples(bench.collect()), bench.state.weights
        rng = np.random.default_rng(0)
        new = {name: w + 0.02 * rng.standard_normal(w.shape, np.float32) for name, w in old.items()}
        new["actor.trunk.0.matrix"][0] += 2 * (
            np.subtract(*old["actor.output.matrix"].T)
        )  # moves one coin's policy far
        total, terms = loss(bench.learner.plans["actor"], new, samples, bench.numbers)

    x, actions, advantages, targets = (
        np.asarray(array)[np.asarray(samples.valid)]
        for array in (samples.inputs.observation["numbers"], samples.choices, samples.advantage, samples.target)
    )
    before, after = (special.softmax(forward(weights, "actor", x), axis=1) for weights in (old, new))
    ratio, advantages = np.take_along_axis(after / before, actions, axis=1)[:, 0], stats.zscore(advantages)
    expected = {
        "actor_loss": -np.mean(np.where(advantages > 0, np.minimum(ratio, 1.1), np.maximum(ratio, 0.9)) * advantages),
        "critic_loss": np.mean((forward(new, "critic", x)[:, 0] - targets) ** 2),
        "entropy": stats.entropy(after, axis=1).mean(),
        "kl": stats.entropy(before, after, axis=1).mean(),
        "clip_fraction": np.mean(np.abs(ratio - 1) > 0.1),
    }
    assert 0 < expected["clip_fraction"] < 1
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, abs=1e-5)
    weighted = expected["actor_loss"] - 0.3 * expected["entropy"] + 0.7 * expected["critic_loss"]
    assert total == pytest.approx(weighted, abs=1e-5)


def test_the_action_penalty_is_the_mean_squared_length_of_the_mean_action_and_fades():
    with Bench(Steering, action_penalty=0.3, aid_steps=100) as bench:
        samples, weights = bench.samples(bench.collect()), bench.state.weights
        x = np.asarray(samples.inputs.observation["numbers"])[np.asarray(samples.valid)]
        for steps, weight in ((0, 0.3), (200, 0.3 / 4)):
            bench.state = bench.state._replace(steps=steps)
            total, terms = loss(bench.learner.plans["actor"], weights, samples, bench.numbers)
            expected = weight * np.square(forward(weights, "actor", x)).sum(axis=1).mean()
            assert total - terms["actor_loss"] == pytest.approx(expected, rel=1e-3)


def test_a_rollout_with_no_valid_row_changes_nothing_but_the_counters():
    with Bench(Cue, normalize_observations=True, normalize_values=True, average_weights=0.5) as bench:
        bench.learn()
        before, rollout = bench.state, bench.collect()
        after, metrics = bench.learner.learn(before, rollout._replace(valid=np.zeros_like(rollout.valid)), 3)
    progress = pytest.approx(before.progress + 3e-6)
    assert (after.iterations, after.steps, after.progress, metrics) == (2, before.steps + 3, progress, {})
    counters = {"iterations": 1, "steps": before.steps, "progress": before.progress}
    jax.tree.map(assert_array_equal, after._replace(**counters), before)


def test_a_run_whose_rollouts_are_sometimes_one_reset_keeps_finite_statistics():
    run = tiny_run(num_envs=1, rollout_steps=1, steps=60)
    assert any("loss" not in row for row in run.metrics)
    assert run.agent.policy.observations.samples == 60
    assert np.isfinite(run.agent.policy.observations.variance).all()


def test_statistics_that_overflow_end_the_run_though_the_weights_are_finite():
    with (
        Bench(lambda: Cue(reward=1e25), normalize_values=True) as bench,
        pytest.raises(DivergedError, match="statistics of the values"),
    ):
        bench.learn()


def test_a_replayed_rollout_gets_the_targets_that_it_would_get_if_it_were_new():
    with Bench(Cue) as bench:
        earlier = bench.collect()
        bench.learn(earlier)
        new, afresh = bench.samples(bench.collect()), bench.samples(earlier)
        both = with_replay(bench.learner.estimator, bench.state.weights, None, new, earlier, bench.numbers)
    for field in ("target", "old_value", "valid"):
        assert_allclose(getattr(both, field), np.hstack([getattr(new, field), getattr(afresh, field)]), atol=1e-6)


class Cockpit(Cue):
    """Several kinds of action at once, with masks, in episodes of random lengths."""

    action_space = spaces.Dict(
        {"gear": spaces.Discrete(3), "lever": spaces.Box(-2, 2, (2,)), "lights": spaces.MultiBinary(1)}
    )

    def action_masks(self):
        return np.arange(5) != self.time % 3

    def outcome(self, action):
        assert action["gear"] != (self.time - 1) % 3
        return action["lever"][0], self.np_random.random() < 0.1, self.time == 7


def test_the_update_sees_the_policy_that_acted_and_its_first_ratio_is_one(monkeypatch):
    """With memory, history, masks and a squashed part. The rollout begins and ends in the middle of episodes."""
    settings = {"memory": "gru", "memory_size": 8, "sequence_length": 4, "history": 2, "distribution": "squashed"}
    with Bench(Cockpit, shared=True, update="joint", clip=1e-5, **settings) as bench:
        bench.collect()
        rollout = bench.collect()
        samples = bench.samples(rollout)
        assert rollout.memory["shared"].any()
        assert rollout.terminated.any()
        assert rollout.truncated.any()
        _, terms = loss(bench.learner.plans["actor"], bench.state.weights, samples, bench.numbers)
        assert terms["clip_fraction"] == 0
        assert abs(terms["kl"]) < 1e-6

        # With no noise, the recorded action is the mode of the distribution that acted.
        monkeypatch.setattr(ActionHead, "noise", lambda head, rng, shape, *_: np.zeros((*shape, head.width)))
        rollout = bench.collect()
        old, valid = bench.samples(rollout).old_distribution, sequences(rollout.valid, 4)
    assert_allclose(np.asarray(old.mean)[valid], sequences(rollout.continuous, 4)[valid], atol=1e-6)
    assert_array_equal(np.asarray(old.log_probs).argmax(-1)[valid], sequences(rollout.choices, 4)[valid])


def test_actor_and_critic_have_their_own_rates_steps_and_gradient_clipping():
    """Adam's first step moves a weight by the rate, unless clipping has made the gradient small beside ε."""
    rates = {"learning_rate": 1e-3, "critic_learning_rate": 1e-2, "epochs": 1, "adam_epsilon": 1e-6}
    for clipping, actor, critic in [
        ({}, 1e-3, 1e-2),
        ({"max_grad_norm": 1e-12, "critic_max_grad_norm": 10}, 0, 1e-2),
        ({"critic_max_grad_norm": 1e-12}, 1e-3, 0),
    ]:
        for prefix, expected in (("actor.", actor), ("critic.", critic)):
            with Bench(Cue, **rates | clipping) as bench:
                assert largest_change(bench, prefix) == pytest.approx(expected, abs=1e-6)
    with Bench(Cue, epochs=3, critic_epochs=7) as bench:
        metrics = bench.learn()
    assert (metrics["actor_updates"], metrics["critic_updates"]) == (3, 7)


def test_the_actor_stops_at_the_first_step_past_target_kl_and_the_critic_goes_on():
    with Bench(Cue, learning_rate=3e-3, epochs=80, target_kl=0.002) as stopped:
        metrics = stopped.learn()
    taken = metrics["actor_updates"]
    assert 1 < taken < metrics["critic_updates"] == 80
    assert metrics["kl"] > 0.002
    with Bench(Cue, learning_rate=3e-3, epochs=taken - 1) as shorter:
        assert shorter.learn()["kl"] <= 0.002
    with Bench(Cue, learning_rate=3e-3, epochs=taken) as same:
        same.learn()
    for name in (name for name in same.state.weights if name.startswith("actor.")):
        assert_allclose(stopped.state.weights[name], same.state.weights[name], atol=1e-6)
    assert stopped.state.optimizers["actor"]["count"] == taken


def test_the_agent_is_an_average_of_the_actor_that_leaves_out_its_first_weights():
    with Bench(Cue, learning_rate=0.01, average_weights=0.5) as bench:
        history = []
        for _ in range(3):
            bench.learn()
            history.append(bench.state.weights)
    for name, weight in bench.state.policy.weights.items():
        shares = [1, 2, 4] if name.startswith("actor.") else [0, 0, 1]
        assert_allclose(weight, np.average([weights[name] for weights in history], axis=0, weights=shares), atol=1e-6)


def test_adaptive_kl_brakes_the_actor_alone():
    with Bench(Cue, learning_rate=0.01, adaptive_kl=1e-9) as bench:
        assert_allclose([bench.learn()["learning_rate"] for _ in range(3)], [0.01, 0.009, 0.0081], rtol=1e-6)
        assert bench.numbers["critic_learning_rate"] == pytest.approx(0.01)


def test_adaptive_kl_falls_with_the_rate():
    """Or a rate that the brake holds down would rise again as fast as its schedule lowers it."""

    def late_step(**settings):
        with Bench(Cue, **settings) as bench:
            bench.state = bench.state._replace(progress=1.0)
            return bench.learn()["kl"], bench.state.rate_factor

    kl, _ = late_step(learning_rate=0.01)
    assert late_step(learning_rate=0.01, adaptive_kl=2 * kl)[1] == 1
    assert late_step(learning_rate=0.1, learning_rate_schedule="linear", schedule_end=0.1, adaptive_kl=2 * kl)[1] == 0.9


def test_the_kl_penalty_adapts_its_coefficient_and_holds_the_policy_back():
    settings = {"objective": "kl_penalty", "learning_rate": 0.01, "epochs": 30}
    with Bench(Cue, kl_coefficient=0.1, penalty_kl=1e-6, **settings) as bench:
        loose = [bench.learn() for _ in range(3)]
    with Bench(Cue, kl_coefficient=40, penalty_kl=10, **settings) as bench:
        tight = [bench.learn() for _ in range(3)]
    assert_allclose([row["kl_coefficient"] for row in loose + tight], [0.1, 0.2, 0.4, 40, 20, 10], rtol=1e-6)
    assert tight[0]["kl"] < loose[0]["kl"] / 20


@pytest.mark.parametrize("settings", [{"objective": "kl_penalty", "critic_warmup": 10**5}, {}], ids=str)
def test_the_kl_coefficient_stands_still_while_no_penalty_acts(settings):
    with Bench(Cue, learning_rate=1e-6, **settings) as bench:
        bench.learn()
    assert bench.state.kl_coefficient == 1


def test_schedules_advance_with_the_steps_of_the_environment():
    schedules = {"learning_rate_schedule": "linear", "clip_schedule": "cosine", "entropy_schedule": "linear"}
    starts = {"learning_rate": 1e-3, "critic_learning_rate": 1e-2, "clip": 0.2, "entropy": 0.1}
    with Bench(Cue, steps=156, **schedules | starts) as bench:
        bench.learn()
        assert bench.state.steps == 52  # a third of the budget: 3 of each copy's 16 rows are resets
        found = [bench.numbers[name] / start for name, start in starts.items()]
    assert_allclose(found, [2 / 3, 2 / 3, 0.75, 2 / 3], rtol=1e-6)


@pytest.fixture
def compilations():
    """A list that grows whenever a program is prepared, on any thread and whether or not the cache has it."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_changing_numbers_the_seed_or_the_budget_compiles_nothing(compilations):
    first = {"learning_rate": 1e-3, "critic_learning_rate": 1e-3, "gamma": 0.9, "gae_lambda": 0.8, "clip": 0.1}
    first |= {"critic_lambda": 0.7, "entropy": 0.02, "max_grad_norm": 0.4, "value_weight": 0.3}
    tiny_run(seed=1, steps=200, **first)
    jax.jit(lambda x: x + 1)(0)
    assert compilations
    compilations.clear()
    tiny_run(seed=2, steps=333, learning_rate_schedule="cosine", **{name: x * 1.1 for name, x in first.items()})
    assert compilations == []
