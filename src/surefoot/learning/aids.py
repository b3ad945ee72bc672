"""Aids to early learning. Each bends the objective a little, so they fade, and a long run learns the true task."""

import math
from typing import Any

from surefoot.policy.statistics import Moments


def aid_strength(steps: int, aid_steps: int | None) -> float:
    """1 up to `aid_steps`, and then (aid_steps / steps)²."""
    return 1.0 if aid_steps is None or steps <= aid_steps else (aid_steps / steps) ** 2


def floor_rewards(rewards: Any, seen: Moments, deviations: Any) -> Any:
    """Raise rewards to `deviations` below their mean, so that a rare, huge penalty does not teach standing still."""
    return rewards.__array_namespace__().maximum(rewards, seen.mean - deviations * seen.deviation)


def least_log_std(noise_floor: float, steps: int, aid_steps: int | None) -> float:
    """A floor under log σ, without which updates grow jumpy as σ shrinks. σ's floor fades slowly, as 1 / √steps."""
    return math.log(noise_floor * aid_strength(steps, aid_steps) ** 0.25)
