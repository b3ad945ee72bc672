"""EnvPool's C++ versions of some Gymnasium tasks. They speed up training; scores never come from them."""

import importlib
import importlib.util
import sys
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs.batch import IDLE, RESET, STEP, Batch, Buffers, EndInfo
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, install_command
from surefoot.machine import first_core_for

# Ids on which a policy trained in EnvPool scores within 5% in Gymnasium (benchmarks/envpool_match.py), each with
# the EnvPool family that holds it.
EQUIVALENT = {
    "Acrobot-v1": "classic_control",
    "BipedalWalker-v3": "box2d",
    "BipedalWalkerHardcore-v3": "box2d",
    "CartPole-v1": "classic_control",
    "HalfCheetah-v5": "mujoco.gym",
    "Hopper-v5": "mujoco.gym",
    "LunarLander-v3": "box2d",
    "LunarLanderContinuous-v3": "box2d",
    "Pendulum-v1": "classic_control",
    "Walker2d-v5": "mujoco.gym",
}


def obstacle(source: Source, insist: bool = False) -> str | None:
    """Why EnvPool cannot stand in for `source`, or None. `insist` admits ids that are not known to be equivalent."""
    spec = gym.registry.get(source.env) if isinstance(source.env, str) else None
    if spec is None or not str(spec.entry_point).startswith("gymnasium.envs."):
        return "EnvPool has only Gymnasium's own tasks"
    if source.kwargs or source.wrappers:
        return "EnvPool would drop env_kwargs and wrappers"
    if not insist and spec.id not in EQUIVALENT:
        return "EnvPool's version is not known to be equivalent"
    if importlib.util.find_spec("envpool") is None:
        return f"EnvPool, the `fast` extra, is not installed ({install_command('fast')})"
    return None


def _registry(env_id: str) -> Any:
    """EnvPool's registry. Importing the package takes a second, to register families that we do not need.

    So where the family is known, the package's own start-up is put off until someone asks it for a name.
    """
    if "envpool" not in sys.modules and env_id in EQUIVALENT and sys.platform != "win32":
        spec = importlib.util.find_spec("envpool")
        assert spec is not None and spec.loader is not None
        package, loader = importlib.util.module_from_spec(spec), spec.loader

        def finish_import(name: str) -> Any:
            del package.__getattr__
            loader.exec_module(package)
            return getattr(package, name)

        package.__getattr__ = finish_import  # type: ignore[method-assign]
        sys.modules["envpool"] = package
    if env_id not in EQUIVALENT:
        importlib.import_module("envpool.entry")
    else:
        importlib.import_module(f"envpool.{EQUIVALENT[env_id]}.registration")
    return importlib.import_module("envpool.registration")


class EnvPoolBatch(Batch):
    """EnvPool takes its seeds once, when it is made, and resets a finished copy in place of its next step."""

    def __init__(self, env_id: str, facts: Facts, seeds: np.ndarray, threads: int) -> None:
        super().__init__(facts, Buffers(facts, len(seeds)))
        registry = _registry(env_id)
        if env_id not in registry.list_all_envs():
            raise ConfigError(f"EnvPool has no {env_id}. Use backend=gymnasium.")
        options = {"max_episode_steps": facts.time_limit} if facts.time_limit else {}
        if (core := first_core_for(threads)) is not None:  # else Linux often wakes two threads on one core
            options["thread_affinity_offset"] = core
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the precision of its own bounds
            self._pool = registry.make_gymnasium(
                env_id, num_envs=self.size, num_threads=threads, seed=seeds.tolist(), **options
            )
            shape = self._pool.observation_space.shape
        if shape != facts.observation_space.shape or facts.mask_source:
            raise ConfigError(f"EnvPool's {env_id} has other observations than Gymnasium's. Use backend=gymnasium.")
        ((_, self._observation),) = facts.observations.views(self.buffers.observation)
        self._over = np.zeros(self.size, bool)

    def _advance(self) -> EndInfo:
        buffers = self.buffers
        buffers.reward[:] = 0
        buffers.terminated[:] = buffers.truncated[:] = False
        moving = buffers.command != IDLE
        abandoned = (buffers.command == RESET) & ~self._over
        if abandoned.any():
            observation, info = self._pool.reset(np.flatnonzero(abandoned))
            self._observation[info["env_id"]] = observation
            moving &= ~abandoned
        rows = moving.nonzero()[0]
        if len(rows):
            actions = self.facts.actions.decode(buffers.continuous, buffers.choices)[()]
            observation, reward, terminated, truncated, info = self._pool.step(actions[rows], rows)
            rows = info["env_id"]
            self._observation[rows] = observation
            buffers.reward[rows], buffers.terminated[rows], buffers.truncated[rows] = reward, terminated, truncated
            buffers.reward *= buffers.command == STEP
            self._over[rows] = terminated | truncated
        return []

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise ConfigError(f"EnvPool's environments have no method {method!r}. Use backend=gymnasium.")
