"""Copies of a Gymnasium environment, stepped one after another. This runs in-process and inside each worker."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.batch import IDLE, NO_SEED, RESET, STEP, Batch, Buffers, EndInfo
from surefoot.envs.probe import MISSING_MASK, OLD_API, Facts, read_mask
from surefoot.envs.source import user_traceback
from surefoot.errors import EnvError, SurefootError

_PLAIN_NUMBERS = (float, int, np.floating, np.integer)


class Copies(Batch):
    """A batch over plain `gymnasium.Env` objects."""

    def __init__(
        self, envs: Sequence[Any], facts: Facts, buffers: Buffers | None = None, indices: range | None = None
    ) -> None:
        super().__init__(facts, buffers or Buffers(facts, len(envs)), indices)
        self.envs = envs
        self._views = facts.observations.views(self.buffers.observation)

    def _advance(self) -> EndInfo:
        buffers, facts, nest = self.buffers, self.facts, self.facts.actions.nest
        commands = buffers.command.tobytes().rstrip(bytes([IDLE]))  # an evaluation may use eight copies of thousands
        actions = facts.actions.decode(buffers.continuous[: len(commands)], buffers.choices[: len(commands)])
        rewards: list[Any] = [0.0] * len(commands)
        buffers.terminated[:] = buffers.truncated[:] = False
        ended = []
        for row, command in enumerate(commands):
            env = self.envs[row]
            try:
                if command == STEP:
                    result = env.step(nest(actions, row))
                    if len(result) != 5:
                        raise EnvError(OLD_API)
                    observation, reward, terminated, truncated, info = result
                    rewards[row] = reward if isinstance(reward, _PLAIN_NUMBERS) else _scalar(reward)
                    if over := terminated or truncated:
                        buffers.terminated[row], buffers.truncated[row] = bool(terminated), bool(truncated)
                        ended.append((row, info_numbers(info)))
                elif command == RESET:
                    seed, over = int(buffers.seed[row]), False
                    observation, info = env.reset(seed=None if seed == NO_SEED else seed)
                else:
                    continue
                self._store(row, observation)
                if facts.has_lives:
                    buffers.lives[row] = info.get("lives", buffers.lives[row])
                if buffers.mask is not None and not over:
                    assert facts.mask_source is not None
                    if (mask := read_mask(facts.mask_source, env, observation, info)) is None:
                        raise EnvError(MISSING_MASK)
                    flat = isinstance(mask, np.ndarray) and mask.shape == buffers.mask.shape[1:]
                    buffers.mask[row] = mask if flat else facts.actions.flatten_mask(mask)
            except Exception as error:
                raise self._failure(row, "step" if command == STEP else "reset", error) from error
        buffers.reward[: len(commands)], buffers.reward[len(commands) :] = rewards, 0
        return ended

    def _store(self, row: int, observation: Any) -> None:
        try:
            for address, view in self._views:
                part = observation
                for key in address:
                    part = part[key]
                if view.ndim > 1 and len(part) != view.shape[1]:
                    raise ValueError  # NumPy would repeat a lone number over the whole row
                view[row] = part
        except KeyError, IndexError, TypeError, ValueError:  # the slow way forgives spare axes, and explains the rest
            for name, array in self.facts.observations.flatten(observation).items():
                self.buffers.observation[name][row] = array[0]

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        results = []
        for row, env in enumerate(self.envs):
            try:
                results.append(env.get_wrapper_attr(method)(*args, **kwargs))
            except Exception as error:
                raise self._failure(row, method, error) from error
        return results

    def _failure(self, row: int, method: str, error: Exception) -> EnvError:
        return failure(f"Environment copy {self.indices[row]} failed in {method}()", error)


def failure(what: str, error: Exception) -> EnvError:
    """The error to raise for one in an environment: with the user's traceback, unless we can name the cause."""
    if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):  # raised by Gymnasium's wrappers
        error = EnvError(OLD_API)
    return EnvError(f"{what}: {error}" if isinstance(error, SurefootError) else f"{what}:\n{user_traceback(error)}")


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn whatever the block raises into a `failure`."""
    try:
        yield
    except Exception as error:
        raise failure(what, error) from error


def _scalar(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise EnvError(f"The reward is {reward!r:.80}. Return one number.") from error


def info_numbers(info: Mapping[Any, Any]) -> dict[str, float]:
    """The finite single numbers in an `info`, such as `is_success`."""
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
    }
