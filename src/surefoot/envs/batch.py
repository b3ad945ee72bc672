"""The one interface to many copies of an environment, whatever steps them.

The caller writes a command and an action for each copy, calls `advance`, and reads the results from the same arrays.
Nothing resets by itself, so the observation after an episode's last step is always its true final one.
"""

import abc
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from surefoot.envs.probe import Facts
from surefoot.errors import EnvError

# Commands. `advance` leaves in their place what really happened, which may be IDLE (ask again) or LOST (the episode
# broke: forget it and reset).
IDLE, STEP, RESET, LOST = range(4)
NO_SEED = -1
CHECK_HINT = " `surefoot check` helps to find such faults."

EndInfo = list[tuple[int, dict[str, float]]]  # copies whose episode ended, each with the numbers in its `info`


class Buffers:
    """The arrays that a batch reads and writes, one row a copy, laid out in one block of memory."""

    def __init__(self, facts: Facts, size: int, memory: Any = None, rows: slice | None = None) -> None:
        """With `rows`, these are a worker's share of arrays that the parent has filled in and may be writing."""
        memory = bytearray(self.bytes_needed(facts, size)) if memory is None else memory
        arrays = {
            name: np.ndarray((size, *shape), dtype, memory, offset)[rows or slice(None)]
            for name, shape, dtype, offset in _plan(facts, size)[0]
        }
        self.command, self.seed = arrays["command"], arrays["seed"]
        self.continuous, self.choices = arrays["continuous"], arrays["choices"]
        self.reward, self.terminated, self.truncated = arrays["reward"], arrays["terminated"], arrays["truncated"]
        self.lives, self.mask = arrays["lives"], arrays.get("mask")
        self.observation = {name: arrays[name] for name in facts.observations.arrays}
        if rows is not None:
            return
        self.seed[:] = NO_SEED
        if self.mask is not None:
            self.mask[:] = True
        if "categories" in arrays:
            arrays["categories"][:] = facts.observations.starts

    def part(self, rows: slice) -> "Buffers":
        """Views of some rows."""
        part = copy.copy(self)
        vars(part).update({name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray)})
        part.observation = {name: array[rows] for name, array in self.observation.items()}
        return part

    @staticmethod
    def bytes_needed(facts: Facts, size: int) -> int:
        return _plan(facts, size)[1]


def _plan(facts: Facts, size: int) -> tuple[list[tuple[str, tuple[int, ...], Any, int]], int]:
    arrays: dict[str, tuple[tuple[int, ...], Any]] = {
        "command": ((), np.int8),
        "seed": ((), np.int64),
        "continuous": ((len(facts.actions.bounded),), np.float32),
        "choices": ((len(facts.actions.sizes),), np.int32),
        "reward": ((), np.float64),
        "terminated": ((), bool),
        "truncated": ((), bool),
        "lives": ((), np.int64),  # 0 where the environment counts none
        **({"mask": ((sum(facts.actions.sizes),), bool)} if facts.mask_source else {}),
        **facts.observations.arrays,
    }
    plan, offset = [], 0
    for name, (shape, dtype) in arrays.items():
        plan.append((name, shape, dtype, offset))
        offset += 64 * math.ceil(size * math.prod(shape) * np.dtype(dtype).itemsize / 64)
    return plan, offset


def fault_in(
    facts: Facts, observation: Any, reward: np.ndarray, mask: Any, lengths: np.ndarray, indices: range | None = None
) -> EnvError | None:
    """The error for the first copy whose results would poison learning, if there is one."""
    fault = facts.observations.fault(observation)
    if not math.isfinite(reward.sum()):
        row = int(np.argmin(np.isfinite(reward)))
        fault = row, f"the reward is {reward[row]}"
    if fault is None and mask is not None:
        fault = facts.actions.mask_fault(mask)
    if fault is None:
        return None
    row, problem = fault
    return EnvError(
        f"Environment copy {indices[row] if indices else row}, step {lengths[row]} of its episode: {problem}."
        f" Fix the environment.{CHECK_HINT}"
    )


class Batch(abc.ABC):
    """Copies of one environment that advance together. Messages call them by their `indices`."""

    can_idle = True  # a copy can wait while others step, and keep its episode

    def __init__(self, facts: Facts, buffers: Buffers, indices: range | None = None) -> None:
        self.facts = facts
        self.buffers = buffers
        self.size = len(buffers.command)
        self.indices = indices or range(self.size)
        self.episode_steps = np.zeros(self.size, np.int64)

    @abc.abstractmethod
    def _advance(self) -> EndInfo:
        """Carry out the commands. Copies that do not step get reward 0 and neither flag."""

    @abc.abstractmethod
    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy."""

    def advance(self) -> EndInfo:
        """Carry out each copy's command, and refuse results that would poison learning."""
        ended = self._advance()
        buffers = self.buffers
        self.episode_steps += buffers.command == STEP
        self.episode_steps[buffers.command == RESET] = 0
        if buffers.mask is not None:
            buffers.mask[buffers.terminated | buffers.truncated] = True  # nothing is chosen in a final state
        results = buffers.observation, buffers.reward, buffers.mask
        if error := fault_in(self.facts, *results, self.episode_steps, self.indices):
            raise error
        return ended

    def random_walk(self, seed: int) -> Iterator[None]:
        """Reset every copy, then take uniformly random allowed actions for ever, yielding after each advance."""
        buffers, rng = self.buffers, np.random.default_rng(seed)
        actions, options = self.facts.actions, sum(self.facts.actions.sizes)
        buffers.command[:], buffers.seed[:] = RESET, seed + np.arange(self.size)
        restart = np.ones(self.size, bool)
        while True:
            self.advance()
            yield
            restart &= buffers.command != RESET
            restart |= buffers.terminated | buffers.truncated | (buffers.command == LOST)
            buffers.command[:], buffers.seed[:] = np.where(restart, RESET, STEP), NO_SEED
            buffers.continuous[:] = rng.uniform(-1, 1, buffers.continuous.shape)
            lots = rng.uniform(1, 2, (self.size, options))
            buffers.choices[:] = actions.best_options(lots if buffers.mask is None else lots * buffers.mask)


class FirstCopies(Batch):
    """The first few copies of a batch. The others idle, and its caller spends nothing on them."""

    def __init__(self, batch: Batch, count: int) -> None:
        super().__init__(batch.facts, batch.buffers.part(slice(count)), batch.indices[:count])
        self._batch, self.episode_steps = batch, batch.episode_steps[:count]
        batch.buffers.command[count:] = IDLE

    def _advance(self) -> EndInfo:
        return self._batch._advance()

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return self._batch.call(method, *args, **kwargs)[: self.size]
