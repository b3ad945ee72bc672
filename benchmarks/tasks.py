"""Environments for the benchmarks. They need only Gymnasium, so the peers' interpreter can import them too."""

import time

import gymnasium as gym
import numpy as np


class _Costly(gym.Wrapper):
    def __init__(self, env, spend):
        super().__init__(env)
        self.spend = spend

    def step(self, action):
        self.spend()
        return self.env.step(action)


def _compute_for_a_millisecond():
    end = time.thread_time() + 1e-3
    while time.thread_time() < end:
        sum(range(200))


def busy():
    """CartPole with 1 ms of pure-Python CPU work a step."""
    return _Costly(gym.make("CartPole-v1"), _compute_for_a_millisecond)


def waiting():
    """CartPole that waits 5 ms a step, as for a simulator elsewhere."""
    return _Costly(gym.make("CartPole-v1"), lambda: time.sleep(5e-3))


def hidden_velocities():
    """CartPole that shows only the position and the angle."""
    env = gym.make("CartPole-v1")
    space = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


class _MaskMethod(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


def taxi():
    """Taxi, with its mask both in `info` and from the method that sb3-contrib calls."""
    return _MaskMethod(gym.make(max(name for name in gym.registry if name.startswith("Taxi-v"))))


class Parts(gym.Env):
    """24 numbers in six named parts, or in one Box. A step costs next to nothing, so the form's own cost shows."""

    def __init__(self, as_dict):
        self.action_space = gym.spaces.Discrete(2)
        self.numbers = np.random.default_rng(0).standard_normal((200, 24), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (24,))
        self.observations = list(self.numbers)
        if as_dict:
            self.observation_space = gym.spaces.Dict({name: gym.spaces.Box(-np.inf, np.inf, (4,)) for name in "abcdef"})
            self.observations = [dict(zip("abcdef", row.reshape(6, 4), strict=True)) for row in self.numbers]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        reward = float(action == (self.numbers[self.time, 0] > 0))
        self.time += 1
        return self.observations[self.time], reward, False, self.time == 199, {}


def make(name):
    """One of these by its name, or a registered id."""
    return globals()[name]() if name in globals() else gym.make(name)
