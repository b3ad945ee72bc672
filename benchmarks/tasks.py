"""Environments for the benchmarks. They need only Gymnasium, so the peers' interpreter can import them too."""

import functools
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


def _compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def busy():
    """CartPole with 1 ms of pure-Python CPU work a step."""
    return _Costly(gym.make("CartPole-v1"), lambda: _compute(1e-3))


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


class Sized(gym.Env):
    """A task of any size: the sign of the first number says which action pays. By default a step takes about 1 µs.

    Each step takes `seconds` more, or one in `slow_every` at random a hundred times that; a reset, `reset_seconds`.
    """

    def __init__(
        self, shape=(2,), actions=2, kind="discrete", length=100, seconds=0, slow_every=0, reset_seconds=0, waits=False
    ):
        is_image = len(shape) == 3
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8) if is_image else gym.spaces.Box(-1, 1, shape)
        self.action_space = {
            "discrete": lambda: gym.spaces.Discrete(actions),
            "continuous": lambda: gym.spaces.Box(-1, 1, (actions,)),
            "switches": lambda: gym.spaces.MultiBinary(actions),
        }[kind]()
        self.scenes, self.length, self.is_discrete = _scenes(tuple(shape)), length, kind == "discrete"
        self.seconds, self.slow_every, self.reset_seconds = seconds, slow_every, reset_seconds
        self.spend = time.sleep if waits else _compute

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.reset_seconds:
            self.spend(self.reset_seconds)
        self.time, self.first = 0, int(self.np_random.random() * len(self.scenes))
        return self.scenes[self.first][0], {}

    def step(self, action):
        if self.seconds:
            is_slow = self.slow_every and self.np_random.random() * self.slow_every < 1
            self.spend(self.seconds * (100 if is_slow else 1))
        wanted = self.scenes[(self.first + self.time) % 64][1]
        reward = float(((action if self.is_discrete else action[0]) > 0) == wanted)
        self.time += 1
        return self.scenes[(self.first + self.time) % 64][0], reward, self.time == self.length, False, {}


@functools.cache
def _scenes(shape):
    numbers = np.random.default_rng(0).uniform(-1, 1, (64, *shape))
    observations = (128 * (numbers + 1)).astype(np.uint8) if len(shape) == 3 else numbers.astype(np.float32)
    return list(zip(observations, (numbers.reshape(64, -1)[:, 0] > 0).tolist(), strict=True))


def make(name):
    """One of these by its name, or a registered id."""
    return globals()[name]() if name in globals() else gym.make(name)
