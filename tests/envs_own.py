"""Small environments of the kinds that users bring. Worker processes import this, so it must not import JAX."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """Observes [step, a random number, whether the episode is over, last action]; pays 1 a step for 3 to 6 steps.

    Its spaces are the size of CartPole's, so that tests share compiled programs.
    """

    def __init__(self, pay=1.0, length=None, index=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = spaces.Discrete(2)
        self.pay, self.fixed_length, self.index = pay, length, index
        self.steps, self.closed = 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, self.fixed_length or int(self.np_random.integers(3, 7))
        return self.observe(0), {}

    def step(self, action):
        assert self.t < self.length, "stepped after the end"
        assert not self.closed
        self.t, self.steps = self.t + 1, self.steps + 1
        over = self.t == self.length
        info = {"is_success": np.True_, "distance": 2.5, "label": "end"} if over else {}
        return self.observe(action), self.pay, over and self.t % 2 == 0, over and self.t % 2 == 1, info

    def observe(self, action):
        return np.array([self.t, self.np_random.random(), self.t == self.length, action], np.float32)

    def set_pay(self, pay):
        self.pay = pay

    def report(self):
        return {"index": self.index, "pid": os.getpid(), "jax": "jax" in sys.modules}

    def close(self):
        self.closed = True


class InPlace(Walk):
    """Returns one array again and again."""

    def __init__(self):
        super().__init__()
        self.array = np.zeros(4, np.float32)

    def observe(self, action):
        self.array[:] = super().observe(action)
        return self.array


class Faulty(Walk):
    """Copy 1 fails in the second step of an episode, once it has taken `after` steps. With `once`, one copy ever does.

    The episode that breaks pays 100 a step, so that it shows wherever it ends up.
    """

    def __init__(self, fault, after=0, once=None, index=1):
        super().__init__(index=index)
        self.fault, self.after, self.once = fault, after, once and Path(once)

    def reset(self, *, seed=None, options=None):
        self.doomed = self.index == 1 and self.steps >= self.after and not (self.once and self.once.exists())
        self.pay = 100.0 if self.doomed else 1.0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.doomed and self.t == 2:
            if self.once:
                self.once.touch()
            match self.fault:
                case "raise":
                    raise RuntimeError("the gearbox broke")
                case "die":
                    os._exit(7)
                case "hang":
                    time.sleep(120)
                case "observation":
                    observation[1] = np.nan
                case "reward":
                    reward = -np.inf
        return observation, reward, *rest


class Launcher(Faulty):
    """Starts a program of its own, and never ends it."""

    def __init__(self, fault, once=None, index=1):
        super().__init__(fault, once=once, index=index)
        self.program = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"])


class Sampler(gym.Env):
    """Observes samples of any space, and refuses any action that is not exactly of its own."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert_in_space(action, self.action_space)
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t == 5, False, {}


def assert_in_space(value, space):
    """Stricter than `contains`, which forgives types and shapes."""
    if isinstance(space, spaces.Dict):
        assert isinstance(value, dict) and value.keys() == space.keys()
        for key in value:
            assert_in_space(value[key], space[key])
    elif isinstance(space, spaces.Tuple):
        assert isinstance(value, tuple)
        for part, subspace in zip(value, space.spaces, strict=True):
            assert_in_space(part, subspace)
    else:
        assert (value.dtype, value.shape) == (space.dtype, space.shape)
        assert space.contains(value), (value, space)


class Gates(gym.Env):
    """Mixed actions, of which a new random few are allowed at each step. A forbidden one is an error."""

    def __init__(self, source="info", nested=True):
        self.source, self.nested = source, nested
        self.action_space = spaces.Dict(
            gate=spaces.Discrete(3, start=-1), rest=spaces.Tuple([spaces.Box(2, 3, (1,)), spaces.MultiDiscrete([2, 4])])
        )
        parts = {
            "noise": spaces.Box(0, 1, (2,)),
            "action_mask" if source == "observation" else "a": spaces.MultiBinary(9),
        }
        self.observation_space = spaces.Dict(parts)
        if source == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, self.np_random.integers(3, 7)
        return self.observe()

    def step(self, action):
        assert_in_space(action, self.action_space)
        chosen = [action["gate"] + 1, *action["rest"][1]]
        assert all(allowed[option] for allowed, option in zip(self.allowed, chosen, strict=True)), "forbidden"
        self.t += 1
        observation, info = self.observe()
        over = bool(self.t == self.length)
        return observation, float(chosen[0]), over, False, {} if over else info

    def observe(self):
        self.allowed = [(np.arange(size) == self.np_random.integers(size)).astype(np.int8) for size in (3, 2, 4)]
        self.allowed[2][self.np_random.integers(4)] = 1
        observation = {"noise": self.np_random.random(2, np.float32)}
        if self.source == "observation":
            return observation | {"action_mask": np.concatenate(self.allowed)}, {}
        return observation | {"a": np.zeros(9, np.int8)}, {"action_mask": self.mask()} if self.source == "info" else {}

    def mask(self):
        if self.nested:
            return {"gate": self.allowed[0], "rest": (None, tuple(self.allowed[1:]))}
        return np.concatenate(self.allowed)


class Spot(gym.Env):
    """One step: say which quarter of a noisy picture holds the bright square."""

    observation_space = spaces.Box(0, 255, (3, 16, 16), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(4))
        self.picture = self.np_random.integers(60, size=(3, 16, 16), dtype=np.uint8)
        top, left = 8 * np.array(divmod(self.answer, 2)) + self.np_random.integers(4, size=2)
        self.picture[1, top : top + 5, left : left + 5] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.answer), True, False, {}


def altered(change, env=Walk):
    """A factory of `env`, with each step's result passed through `change`."""

    class Altered(gym.Wrapper):
        def step(self, action):
            return change(*self.env.step(action))

    return lambda: Altered(env())


gym.register("OwnWalk-v0", Walk)
