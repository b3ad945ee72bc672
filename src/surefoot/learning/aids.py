"""Aids to early learning. Each bends the objective a little, so they fade, and a long run learns the true task."""

import math

import numpy as np

from surefoot.policy.statistics import Moments


def aid_strength(steps: int, aid_steps: int | None) -> float:
    """1 up to `aid_steps`, and then (aid_steps / steps)²."""
    return 1.0 if aid_steps is None or steps <= aid_steps else (aid_steps / steps) ** 2


def floor_rewards(rewards: np.ndarray, seen: Moments, deviations: float) -> np.ndarray:
    """Raise rewards to `deviations` below their mean, so that a rare, huge penalty does not teach standing still."""
    return np.maximum(rewards, seen.mean - deviations * seen.deviation)


def least_log_std(noise_floor: float, steps: int, aid_steps: int | None) -> float:
    """A floor under log σ, without which updates grow jumpy as σ shrinks. σ's floor fades slowly, as 1 / √steps."""
    return math.log(noise_floor * aid_strength(steps, aid_steps) ** 0.25)
