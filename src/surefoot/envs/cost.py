"""What a step of an environment costs."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.envs.copies import Copies
from surefoot.envs.probe import Facts
from surefoot.machine import queued_seconds


class StepCost(NamedTuple):
    """The seconds that one step takes on the clock, less any wait for a free core; and of this process's CPU."""

    seconds: float
    cpu_seconds: float


class _Stopwatch(gym.Wrapper[Any, Any, Any, Any]):
    """Times the environment alone. Advancing a batch has a cost of its own, which no number of workers lowers."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.steps: list[StepCost] = []
        self.resets: list[StepCost] = []

    def reset(self, **kwargs: Any) -> Any:
        return self._timed(self.resets, self.env.reset, **kwargs)  # not every environment takes Wrapper's `options`

    def step(self, action: Any) -> Any:
        return self._timed(self.steps, self.env.step, action)

    @staticmethod
    def _timed(costs: list[StepCost], method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        queued, cpu_start, start = queued_seconds(), time.process_time(), time.perf_counter()
        result = method(*args, **kwargs)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        costs.append(StepCost(max(seconds - (queued_seconds() - queued), 0), cpu_seconds))
        return result


def usual_length(facts: Facts) -> int:
    """A guess at the steps in an episode, before any has been seen to end."""
    return facts.time_limit or 1000


def time_steps(env: gym.Env, facts: Facts, steps: int = 100, seconds: float = 0.05) -> StepCost:
    """The mean cost of a step under random actions, with its share of a reset, from about so many steps or seconds.

    The slowest step and the slowest reset are left out: a first one often loads something, and a machine may pause.
    """
    watch = _Stopwatch(env)
    for _ in Copies([watch], facts).random_walk(seed=0):
        stepping, resetting = (sorted(costs)[:-1] for costs in (watch.steps, watch.resets))
        spent = sum(cost.seconds for cost in stepping + resetting)
        if len(stepping) >= steps or (len(stepping) >= 2 and spent >= seconds):
            break
    resets_a_step = len(resetting) / len(watch.steps) or 1 / usual_length(facts)
    duration, cpu = np.mean(stepping, axis=0) + resets_a_step * np.mean(resetting or watch.resets, axis=0)
    return StepCost(max(float(duration), 1e-9), float(min(cpu, duration)))  # reading the CPU clock takes CPU time too
