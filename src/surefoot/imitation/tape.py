"""Writing down what a batch of copies plays, as the arrays of demonstrations."""

from collections import defaultdict

import numpy as np

from surefoot.envs.batch import RESET, STEP, Buffers
from surefoot.envs.probe import Facts
from surefoot.envs.spaces import leaves
from surefoot.imitation.files import Arrays, field


class Tape:
    """A `watch` for `play`. It has a row for each reset and each step: what led to an observation, and that."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._content: dict[str, bytearray] = defaultdict(bytearray)  # a list of small arrays would be mostly headers
        self._examples: Arrays = {}

    def __call__(self, buffers: Buffers, episode: np.ndarray, over: np.ndarray) -> None:
        rows = ((buffers.command == STEP) | (buffers.command == RESET)).nonzero()[0]
        self._examples = buffers.observation | {"episode": episode, "over": over}
        for name in ("command", "continuous", "choices", "reward", "terminated", "truncated", "mask"):
            if (array := getattr(buffers, name)) is not None:
                self._examples[name] = array
        for name, array in self._examples.items():
            self._content[name] += array.take(rows, axis=0).tobytes()

    def arrays(self) -> Arrays:
        """The episodes, one after another. The tape is emptied on the way, so that the data is not held twice."""
        facts, count = self._facts, len(self._content["command"])

        def column(name: str) -> np.ndarray:
            example = self._examples[name]
            return np.frombuffer(self._content.pop(name), example.dtype).reshape(count, *example.shape[1:])

        order, over = np.argsort(column("episode"), kind="stable"), column("over")
        before, after, finals = order[~over[order]], order[(column("command") == STEP)[order]], order[over[order]]
        terminated = column("terminated")[after]
        truncated = column("truncated")[after] | (over[after] & ~terminated)
        arrays = {"rewards": column("reward")[after], "terminated": terminated, "truncated": truncated}
        if facts.mask_source:
            arrays["masks"] = column("mask")[before]
        actions = facts.actions.decode(column("continuous")[after], column("choices")[after])
        arrays |= {field("actions", address): part for address, part in actions.items()}
        views = dict(facts.observations.views({name: column(name) for name in facts.observations.arrays}))
        for address, leaf in leaves(facts.observation_space, "observation"):
            part = views[address] if address in views else np.empty((count, *(leaf.shape or ())))  # it holds no numbers
            for name, rows in (("observations", before), ("final_observations", finals)):
                arrays[field(name, address)] = part[rows].astype(leaf.dtype, order="C", copy=False)
        return arrays
