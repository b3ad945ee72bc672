"""A ready `gymnasium.vector.VectorEnv`, in any of its reset modes, behind the batch interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from surefoot.envs.batch import IDLE, LOST, NO_SEED, RESET, STEP, Batch, Buffers, EndInfo
from surefoot.envs.copies import Copies, failure, info_numbers
from surefoot.envs.probe import MISSING_MASK, Facts, read_mask
from surefoot.envs.spaces import leaves
from surefoot.errors import EnvError


def vector_batch(env: gym.vector.VectorEnv, facts: Facts) -> Batch:
    """The batch for a vector environment. Gymnasium's plain loop is only a list of copies, which we step directly."""
    return Copies(env.envs, facts) if type(env) is gym.vector.SyncVectorEnv else VectorBatch(env, facts)


class VectorBatch(Batch):
    """A vector environment steps all of its copies or none, so it cannot always do as asked.

    Where a reset is not a step of its own, the other copies stay IDLE for that advance. A copy that was asked to be
    idle but had to step, or that was caught in a reset of the whole vector, reports its episode as LOST.
    """

    can_idle = False

    def __init__(self, env: gym.vector.VectorEnv, facts: Facts) -> None:
        super().__init__(facts, Buffers(facts, env.num_envs))
        self.env = env
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._over = np.zeros(self.size, bool)  # ended, and not yet reset
        self._fresh = np.zeros(self.size, bool)  # reset, with a first observation that the caller has not seen
        self._strayed = np.zeros(self.size, bool)  # no longer in the episode that the caller knows
        self._latest = Buffers(facts, self.size)  # what the environment last showed
        parts = leaves(facts.observation_space, "observation")
        self._may_overwrite = any(not isinstance(leaf, gym.spaces.Discrete) for _, leaf in parts)

    def _advance(self) -> EndInfo:
        buffers, command = self.buffers, self.buffers.command
        buffers.reward[:] = 0
        buffers.terminated[:] = buffers.truncated[:] = False
        resetting = command == RESET
        try:
            if (resetting & ~self._over & ~self._fresh).any():
                self._reset_all(resetting)
            elif self._mode is AutoresetMode.DISABLED and resetting.any():
                self._reset_some(resetting & self._over)
            lost = (command == STEP) & self._strayed
            # Stepping now would spoil the fresh episodes that lost copies are about to ask for.
            if not (resetting & self._fresh).any() and not lost.any():
                return self._step()
        except Exception as error:
            raise failure("The vector environment failed", error) from error
        command[command == STEP] = IDLE
        command[lost] = LOST
        command[resetting & ~self._fresh] = IDLE
        self._show(command == RESET)
        return []

    def _reset_all(self, asked: np.ndarray) -> None:
        """The only way to abandon an episode."""
        seed = int(self.buffers.seed[asked][0])
        self._read(*self.env.reset(seed=None if seed == NO_SEED else seed), np.ones(self.size, bool))
        self._over[:], self._fresh[:], self._strayed[:] = False, True, True

    def _reset_some(self, rows: np.ndarray) -> None:
        if rows.any():
            self._read(*self.env.reset(options={"reset_mask": rows.copy()}), rows)
            self._over[rows], self._fresh[rows] = False, True

    def _step(self) -> EndInfo:
        buffers, command, layout = self.buffers, self.buffers.command, self.facts.actions
        if self._mode is AutoresetMode.DISABLED:
            self._reset_some(self._over)
        self._strayed |= command == IDLE
        self._pick_allowed(command != STEP)
        action = layout.nest(layout.decode(buffers.continuous, buffers.choices), slice(None))
        observation, reward, terminated, truncated, info = self.env.step(action)
        stepped, over = command == STEP, np.logical_or(terminated, truncated)
        buffers.reward[stepped] = np.reshape(reward, self.size)[stepped]
        buffers.terminated[:], buffers.truncated[:] = stepped & terminated, stepped & truncated
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._read(observation, info, ~over | same_step)
        self._show((stepped & ~(over & same_step)) | (command == RESET))
        self._over, self._fresh = over & (not same_step), over & same_step
        if same_step:
            for row in np.flatnonzero(stepped & over).tolist():
                self._show_final(row, info["final_obs"][row])
            info = info.get("final_info", {})
        return [(row, _numbers_of(row, self.size, info)) for row in np.flatnonzero(stepped & over).tolist()]

    def _pick_allowed(self, rows: np.ndarray) -> None:
        """Copies that step against their command still need an action that their mask allows."""
        if self._latest.mask is not None and rows.any():
            self.buffers.choices[rows] = self.facts.actions.best_options(self._latest.mask[rows])

    def _read(self, observation: Any, info: dict[str, Any], masked_rows: np.ndarray) -> None:
        self._store(observation)
        if self.facts.has_lives and "lives" in info:
            np.copyto(self.buffers.lives, info["lives"], "unsafe", where=info.get("_lives", True))
        if self._latest.mask is not None and masked_rows.any():
            assert self.facts.mask_source is not None
            masks = read_mask(self.facts.mask_source, self.env, observation, info)
            if masks is None:
                raise EnvError(MISSING_MASK)
            if self.facts.mask_source == "method" or getattr(masks, "dtype", None) == np.dtype(object):
                for row in np.flatnonzero(masked_rows):
                    if masks[row] is None:
                        raise EnvError(MISSING_MASK)
                    self._latest.mask[row] = self.facts.actions.flatten_mask(masks[row])
            else:
                self._latest.mask[masked_rows] = self.facts.actions.flatten_mask(masks, self.size)[masked_rows]

    def _store(self, observation: Any) -> None:
        self._latest.observation = self.facts.observations.flatten(observation, self.size)

    def _show(self, rows: np.ndarray) -> None:
        shown = slice(None) if rows.all() else rows  # which copies once, where a mask copies twice
        for name, array in self._latest.observation.items():
            self.buffers.observation[name][shown] = array[shown]
        if self.buffers.mask is not None and self._latest.mask is not None:
            self.buffers.mask[rows] = self._latest.mask[rows]
        self._fresh[rows] = self._strayed[rows] = False

    def _show_final(self, row: int, observation: Any) -> None:
        """An environment that works in place has overwritten its final observation with the next episode's first.

        The observation before the final one, which is still in the buffer, is then the nearest that is left. One
        final observation that differs from the next first shows that the environment does no such thing.
        """
        final = self.facts.observations.flatten(observation)
        first = self._latest.observation
        self._may_overwrite &= all(np.array_equal(array[0], first[name][row]) for name, array in final.items())
        if not self._may_overwrite:
            for name, array in final.items():
                self.buffers.observation[name][row] = array[0]

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        try:
            if hasattr(self.env.unwrapped, "call"):
                return list(self.env.unwrapped.call(method, *args, **kwargs))
            return [getattr(self.env.unwrapped, method)(*args, **kwargs)]
        except Exception as error:
            raise failure(f"The vector environment failed in {method}()", error) from error


def _numbers_of(row: int, size: int, info: dict[str, Any]) -> dict[str, float]:
    """One copy's share of a vector's `info`, in which `_key` says which copies have `key`."""
    everyone = np.ones(size, bool)
    return info_numbers(
        {
            key: values[row]
            for key, values in info.items()
            if not str(key).startswith("_") and np.shape(values) == (size,) and info.get(f"_{key}", everyone)[row]
        }
    )
