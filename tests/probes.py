"""Environments whose values and best policies are known, and the parts of training without a run folder."""

import contextlib
import importlib.resources

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from helpers import TINY, UNSCORED

from surefoot.config.files import read_settings
from surefoot.config.layers import Request
from surefoot.learning.samples import estimate
from surefoot.machine import prepare_jax
from surefoot.policy.network import Network
from surefoot.policy.player import Normalizer
from surefoot.training.collect import Collector
from surefoot.training.learner import Learner
from surefoot.training.setup import prepare
from surefoot.training.view import choose_view


class Probe(gym.Env):
    """Two numbers in and one of two actions out, so that all probes share their compiled programs."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        outcome = self.outcome(action)
        return self.observe(), *outcome, {}


class Steady(Probe):
    """Pays 1 a step for `length` steps, and then is truncated or terminates. It may show the time."""

    def __init__(self, length=5, terminates=False, clock=False):
        self.length, self.terminates, self.clock = length, terminates, clock

    def observe(self):
        return np.array([self.time if self.clock else 1.0, 1.0])

    def outcome(self, action):
        over = self.time == self.length
        return 1.0, over and self.terminates, over and not self.terminates


class Cue(Probe):
    """Shows a coin, and pays `reward` for naming it, four times an episode. The second number is constant."""

    def __init__(self, reward=1.0, offset=0.0):
        self.reward, self.offset = reward, offset

    def observe(self):
        self.coin = self.np_random.integers(2)
        return self.offset + np.array([self.coin, 0.1])

    def outcome(self, action):
        return self.reward * (action == self.coin), self.time == 4, False


class Steering(Cue):
    """Pays more, the nearer both numbers of the action are to the coin's side, −½ or ½."""

    action_space = spaces.Box(-1, 1, (2,))

    def outcome(self, action):
        return -np.square(action - (self.coin - 0.5)).sum(), self.time == 4, False


def plain_settings():
    """Every learning setting at its textbook value, so that a test does not follow the defaults."""
    return read_settings(importlib.resources.files("surefoot.config.presets") / "_plain.yaml")


class Bench(contextlib.ExitStack):
    """A collector and a learner, with the plain settings and a tiny network unless `settings` say otherwise."""

    def __init__(self, env, **settings):
        super().__init__()
        base = plain_settings() | TINY | UNSCORED | {"env": env, "steps": 10**6, "minibatch_size": None, "epochs": 4}
        del base["eval_num_envs"]
        setup = self.enter_context(prepare(Request(base | settings, []), choose_view(quiet=True), None, 0.0))
        prepare_jax()
        self.config, self.batch = setup.config, setup.training
        self.network = Network.create(setup.config, setup.facts)
        self.learner = Learner(self.config, self.network)
        self.collector = Collector(self.batch, self.network, self.config)
        self.state = self.learner.initial_state()

    @property
    def numbers(self):
        return self.learner._numbers(self.state)

    def collect(self):
        state = self.state
        return self.collector.collect(state.behavior, state.iterations, state.steps, np.inf)[0]

    def samples(self, rollout):
        policy = self.state.behavior
        inputs = Normalizer(policy.observations)(rollout.observation)
        rollout = rollout._replace(observation=inputs, reward=rollout.reward.astype(np.float32))
        return estimate(self.learner.estimator, policy.weights, policy.values, rollout, self.numbers)[0]

    def learn(self, rollout=None):
        """One iteration, on `rollout` or a new one. Returns its metrics."""
        rollout = rollout or self.collect()
        self.state, metrics = self.learner.learn(self.state, rollout, int(rollout.valid.sum()))
        return metrics
