"""`surefoot/Corridor-v0`: the smallest task on which policy-gradient methods can be told apart."""

from typing import Any

import gymnasium as gym
import numpy as np


class Corridor(gym.Env[np.ndarray, np.int64]):
    """Stay near the middle of a row of cells, moving left (0) or right (1) at every step.

    A step pays 1 − distance / center index; leaving either end pays −1 and ends the episode. With 9 cells and the
    registered limit of 40 steps, the best return is 35.
    """

    def __init__(self, cells: int = 9) -> None:
        if cells < 3 or cells % 2 == 0:
            raise ValueError(f"cells must be odd and at least 3, not {cells}")
        self.cells = cells
        self.center = self.position = cells // 2
        self.observation_space = gym.spaces.Box(0, 1, (cells,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = self.center + int(self.np_random.integers(-1, 2))
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position += 1 if action else -1
        left = not 0 <= self.position < self.cells
        reward = -1.0 if left else 1 - abs(self.position - self.center) / self.center
        return self._observe(), reward, left, False, {}

    def _observe(self) -> np.ndarray:
        return (np.arange(self.cells) == self.position).astype(np.float32)
