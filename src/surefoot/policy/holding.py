"""Holding each action for `action_repeat` steps. A hold ends early with its episode, or once a mask forbids it."""

from typing import Any

import numpy as np

from surefoot.envs.observations import Observation
from surefoot.policy.distributions import ActionHead
from surefoot.policy.network import Network
from surefoot.policy.player import Player


def goes_on(head: ActionHead, left: Any, choices: Any, mask: Any) -> Any:
    """Which holds last into the next step: those that have steps `left`, and whose `choices` the mask all allows."""
    if mask is None:
        return left > 0
    owners = np.repeat(np.arange(len(head.sizes)), head.sizes)
    options = np.concatenate([np.arange(size, dtype=np.int32) for size in head.sizes])
    return (left > 0) & ~((choices[:, owners] == options) & ~mask).any(axis=1)


class Holder(Player):
    """A Player that is shown every step. Its history and memory take in only the observations that it decides on."""

    def __init__(self, network: Network, size: int, appraises: bool = False) -> None:
        super().__init__(network, size, appraises)
        self.left = np.zeros(size, np.int32)  # steps of each copy's hold; 0 where a decision is due
        self._continuous = np.zeros((size, len(network.head.squashed)), np.float32)
        self._choices = np.zeros((size, len(network.head.sizes)), np.int32)

    def follow(
        self, observation: Observation, mask: Any, stepped: np.ndarray, started: np.ndarray, over: Any = False
    ) -> None:
        """As `observe`, after any step or reset. It also takes in the final observations of copies that are `over`."""
        if self.network.action_repeat > 1:
            left = self.left - stepped
            released = stepped & (over | ~goes_on(self.network.head, left, self._choices, mask))
            self.left, stepped = np.where(released | started, 0, left), released
            if not (released.any() or started.any()):
                return
        self.observe(observation, stepped, started)

    def decide(self, mask: np.ndarray | None, noise: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """New actions for the copies whose holds have ended, and the held ones for the others."""
        if self.network.action_repeat == 1:
            return super().decide(mask, noise)
        if not self.left.all():
            due, held_memory = self.left[:, None] == 0, self._next_memory
            continuous, choices = super().decide(mask, noise)
            self._continuous = np.where(due, continuous, self._continuous)
            self._choices = np.where(due, choices, self._choices)
            self._next_memory = {tower: np.where(due, self._next_memory[tower], m) for tower, m in held_memory.items()}
            self.left = np.where(self.left, self.left, self.network.action_repeat)
        return self._continuous, self._choices
