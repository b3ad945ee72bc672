"""JAX environments whose right answers are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class Params(NamedTuple):
    max_steps_in_episode: int = 5
    fatal_step: int = 0  # at which the episode terminates
    bad_step: int = 0  # at which the reward is NaN


class Clock:
    """Shows the step's number and pays 1. As in gymnax before 1.0, `done` is also true when time is up."""

    def __init__(self, **params):
        self.default_params = Params(**params)

    def observation_space(self, params):
        return spaces.Box(0, 100, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset_env(self, key, params):
        return jnp.zeros(1), 0

    def step_env(self, key, time, action, params):
        time += 1
        done = (time == params.fatal_step) | self.is_late(time, params)
        return jnp.full(1, time, float), time, jnp.where(time == params.bad_step, jnp.nan, 1.0), done, {}

    def is_late(self, time, params):
        return time >= params.max_steps_in_episode


class NewClock(Clock):
    """As in gymnax 1.0, the time limit is left to the caller."""

    def is_late(self, time, params):
        return False


class Cue:
    """Pays 1 for the action that it shows. Its state holds a key, and a number that starts whole."""

    default_params = Params(max_steps_in_episode=7)

    def observation_space(self, params):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset_env(self, key, params):
        state = {"key": key, "cue": self.cue(key), "tiredness": 0}
        return state["cue"][None], state

    def step_env(self, key, state, action, params):
        right = action == (state["cue"] > 0)
        state = {"key": key, "cue": self.cue(key), "tiredness": state["tiredness"] + 0.25}
        done = (state["tiredness"] >= 1) & (state["cue"] > 0.5)
        return state["cue"][None], state, right * 1.0, done, {"right": right}

    def cue(self, key):
        return jax.random.key_data(key)[0] / 2.0**31 - 1


class Mixed:
    """Nested spaces with an image and a mask. It pays NaN for an action that is forbidden or out of bounds."""

    default_params = Params(max_steps_in_episode=6)
    observation_space = spaces.Dict(
        action_mask=spaces.MultiBinary(3),
        image=spaces.Box(0, 255, (16, 16), np.uint8),
        time=spaces.Discrete(9, start=1),
    )
    action_space = spaces.Dict(pick=spaces.Discrete(3, start=-1), push=spaces.Box(300, 500, (2,)))

    def reset_env(self, key, params):
        return self.show(jnp.int32(1)), 1

    def step_env(self, key, time, action, params):
        allowed = self.show(time)["action_mask"][action["pick"] + 1] & (abs(action["push"] - 400) <= 100).all()
        return self.show(time + 1), time + 1, jnp.where(allowed, action["push"][0] / 500, jnp.nan), False, {}

    def show(self, time):
        return {"action_mask": jnp.arange(3) != time % 3, "image": jnp.full((16, 16), time, np.uint8), "time": time}
