"""What a step of an environment costs."""

import statistics
import time
from typing import Any, NamedTuple

import gymnasium as gym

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
        self.costs: list[StepCost] = []

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)  # Wrapper's own would add `options`, which not every environment takes

    def step(self, action: Any) -> Any:
        queued, cpu_start, start = queued_seconds(), time.process_time(), time.perf_counter()
        result = self.env.step(action)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        self.costs.append(StepCost(max(seconds - (queued_seconds() - queued), 0), cpu_seconds))
        return result


def time_steps(env: gym.Env, facts: Facts, steps: int = 100, seconds: float = 0.05) -> StepCost:
    """The cost of a step under random actions, from at most so many steps or seconds.

    The median keeps a busy machine's pauses from passing for a simulator that waits.
    """
    watch = _Stopwatch(env)
    for _ in Copies([watch], facts).random_walk(seed=0):
        costs = watch.costs[1:]  # a first step often loads or compiles something
        if len(costs) >= steps or (len(costs) >= 2 and sum(cost.seconds for cost in costs) >= seconds):
            break
    durations, cpu_times = zip(*costs, strict=True)
    cpu = min(statistics.fmean(cpu_times), statistics.fmean(durations))  # reading the CPU clock takes CPU time too
    return StepCost(max(statistics.median(durations), cpu, 1e-9), cpu)
